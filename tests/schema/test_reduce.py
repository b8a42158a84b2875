"""Schemas reduced for a server. tests/live/test_schemas.py sends the same forms to real ones."""

import copy
import json
import re
import unittest

from adapter_schema import checker, for_anthropic, for_grammar, for_llama_tool, for_ollama_tool
from tests.support.schemas import ACCEPTED, BIT, DOCUMENTS, ENFORCED, FLAG, LARGE, doubling, record, text

REDUCTIONS = (for_grammar, for_llama_tool, for_ollama_tool, for_anthropic)
CLOSED = {"additionalProperties": False}
ANY = {"type": ["string", "number", "boolean", "null", "array", "object"]}


class Every(unittest.TestCase):
    def check(self, reduce, rows):
        for schema, expected in rows:
            with self.subTest(schema):
                self.assertEqual(reduce(record(v=schema))["properties"]["v"], expected)

    def test_what_needs_no_change_is_returned_as_it_is(self):
        plain = record(b={"title": "B", "enum": ["x"], "type": "string"}, a=text("^[0-9]{4}$")) | CLOSED
        for reduce in REDUCTIONS:
            self.assertIs(reduce(plain), plain)
        shared = {"$defs": {"Flag": FLAG}} | record(a={"$ref": "#/$defs/Flag"}) | CLOSED
        self.assertIs(for_grammar(shared), shared)
        self.assertIs(for_anthropic(shared), shared)
        for empty in ({}, {"type": "object", "properties": {}}):
            self.assertIs(for_llama_tool(empty), empty)
            self.assertIs(for_ollama_tool(empty), empty)

    def test_each_form_gives_a_schema_and_is_left_alone(self):
        forms = {name: record(v=each) for name, each in (ENFORCED | ACCEPTED).items()} | DOCUMENTS | LARGE
        for name, schema in forms.items():
            before = copy.deepcopy(schema)
            for reduce in REDUCTIONS[:3]:
                with self.subTest(name, reduce=reduce.__name__):
                    checker(schema), checker(reduce(schema))
                    self.assertEqual(schema, before)

    def test_editing_a_result_does_not_edit_the_cache(self):
        for_ollama_tool(record(v=True))["properties"].clear()
        self.assertEqual(for_ollama_tool(record(v=True)), record(v={}))

    def test_nested_references_stay_small(self):
        for keyword in ("", "allOf", "anyOf"):
            schema = doubling(60)
            for name, member in schema["$defs"].items():
                if keyword and "properties" in member:
                    schema["$defs"][name] = {keyword: list(member["properties"].values())}
            for reduce in REDUCTIONS[:3]:
                for root in (schema, {"$defs": schema["$defs"], "$ref": "#/$defs/D0"}):
                    self.assertLess(len(json.dumps(reduce(root))), 100_000)

    def test_a_grammar_is_given_the_keys_that_property_names_allows(self):
        keys = {"type": "object", "propertyNames": {"$ref": "#/$defs/Key"}, "additionalProperties": FLAG}
        reduced = for_grammar(keys | {"$defs": {"Key": {"enum": ["a", "b"]}}})
        self.assertEqual(reduced, {"type": "object", "properties": {"a": FLAG, "b": FLAG}} | CLOSED)

    def test_grammar_keywords(self):
        self.check(
            for_grammar,
            [
                (True, ANY),
                (
                    {"type": "integer", "exclusiveMinimum": 0.5, "maximum": 2**53},
                    {"type": "integer", "minimum": 1},
                ),
                ({"type": "string", "maxLength": 2000, "minLength": 1}, {"type": "string", "minLength": 1}),
                (FLAG | {"nullable": True}, {"type": ["boolean", "null"]}),
                ({"allOf": [record(a=BIT), record(b=FLAG)]}, record(a=BIT, b=FLAG)),
                (record(a=BIT) | {"required": ["a", "b"]}, record(a=BIT, b=ANY)),
                (BIT | {"anyOf": [{"minimum": 1}, FLAG]}, {"anyOf": [BIT | {"minimum": 1}]}),
                (text(r"^\d{4}$"), text("^[0-9]{4}$")),
                (text(r"^(a)\1$"), {"type": "string"}),
            ],
        )

    def test_a_grammars_pattern_is_for_the_json_text(self):
        for pattern, fitting, unfitting in [
            (r"^.+$", ['say "hi"', "a\\b", "🐈"], ["a\nb", ""]),
            (r"^\w+$", ["José", "a_1"], ["a b"]),
            (r"\d", ["a1\n"], ["a"]),
            (r"^a|b$", ["ax", "xb"], ["ba"]),
            (r"^ab\.?$", ["ab", "ab."], [""]),
            (r"^(?!b)[a-c]{2,9999}$", ["aa"], ["d"]),
        ]:
            written = for_grammar(text(pattern))["pattern"]
            encoded = {each: json.dumps(each, ensure_ascii=False)[1:-1] for each in fitting + unfitting}
            with self.subTest(pattern):
                self.assertEqual([each for each in encoded if re.fullmatch(written, encoded[each])], fitting)
                self.assertIsNone(re.fullmatch(written, 'a1"b'))

    def test_ollama_tool_keywords(self):
        self.check(
            for_ollama_tool,
            [
                ({"oneOf": [{"const": 1}, True, False]}, {"anyOf": [{"enum": [1]}, {}]}),
                ({"allOf": [BIT], "description": "One."}, BIT | {"description": "One."}),
                (FLAG | {"description": 1}, FLAG),
            ],
        )
        self.assertEqual(for_ollama_tool(DOCUMENTS["root reference"]), record(a=BIT))
        either = {"type": "object", "properties": {"a": BIT, "b": FLAG}}
        self.assertEqual(for_ollama_tool({"anyOf": [record(a=BIT), record(b=FLAG)]}), either)
        self.assertNotIn("$ref", json.dumps(for_ollama_tool(LARGE["recursive"])))

    def test_anthropic_keywords(self):
        def described(kind, lost):
            return {"type": kind, "description": f"Must also fit: {json.dumps(lost)}"}

        self.check(
            for_anthropic,
            [
                (record(a=FLAG), record(a=FLAG) | CLOSED),
                (BIT, described("integer", {"minimum": 0, "maximum": 1})),
                (text("(?=a)"), described("string", {"pattern": "(?=a)"})),
                ({"type": "string", "format": "path"}, described("string", {"format": "path"})),
                (
                    {"items": FLAG, "minItems": 2},
                    described("array", {"minItems": 2}) | {"items": FLAG, "minItems": 1},
                ),
                (FLAG | {"oneOf": [{"const": True}]}, {"anyOf": [FLAG | {"const": True}]}),
            ],
        )

    def test_what_anthropic_would_answer_with_less_is_refused(self):
        for schema, cause in [
            (record(v={"type": "object", "additionalProperties": FLAG}), "free keys"),
            (record(v={}), "any type"),
            (LARGE["recursive"], "recursive"),
        ]:
            self.assertRaisesRegex(ValueError, cause, for_anthropic, schema)
