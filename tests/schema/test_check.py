"""Checking values against JSON Schema."""

import json
import types
import unittest

from adapter_schema import checker


def nested(depth, leaf):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


class Verdicts(unittest.TestCase):
    def judge(self, schema, fitting, unfitting):
        problem = checker(schema)
        for value in fitting:
            self.assertIsNone(problem(value), (schema, value))
        for value in unfitting:
            self.assertIsInstance(problem(value), str, (schema, value))

    def test_booleans_are_not_numbers(self):
        self.judge({"type": "integer"}, [7, 7.0, 10**400], [True, 7.5, "7"])
        self.judge({"enum": [1, [0], {"on": True}]}, [1.0, [0.0], {"on": True}], [True, [False], {"on": 1}])
        self.judge({"uniqueItems": True}, [[1, True, "1", [1], ["number", "0x1"]]], [[[4], [4.0]]])

    def test_numbers_mean_their_decimal_text(self):
        self.judge({"multipleOf": 0.01}, [19.99, 0.07, 1e300, 10**400], [19.991, 1e-300])
        self.judge({"const": 10**23}, [1e23], [int(1e23)])
        self.judge({"minimum": 1e23}, [10**23, 10**400], [10**23 - 1])
        self.judge({"exclusiveMinimum": 0, "exclusiveMaximum": 9}, [0.1, "text"], [0, 9.0])

    def test_what_is_not_json_never_fits(self):
        for schema in (True, {"multipleOf": 3}, {"not": {"type": "number"}}):
            self.judge(schema, [], [json.loads("1e999"), [float("nan")], {1: 2}, {"at": b""}])

    def test_sizes(self):
        self.judge({"minLength": 2, "maxLength": 2}, ["🐈🐈"], ["🐈", "cat"])
        self.judge({"maxItems": 0, "minProperties": 1}, [[], {"k": 0}], [[0], {}])

    def test_objects(self):
        schema = {
            "properties": {"id": {"type": "integer"}},
            "patternProperties": {"^tag_": {"type": "string"}},
            "additionalProperties": {"type": "null"},
            "propertyNames": {"maxLength": 5},
            "dependentRequired": {"tag_a": ["id"]},
            "dependentSchemas": {"solo": {"maxProperties": 1}},
        }
        unfitting = [{"id": ""}, {"tag_b": 1}, {"x": 1}, {"lengthy": None}, {"tag_a": ""}]
        self.judge(schema, [{"id": 1, "tag_a": "", "x": None}], [*unfitting, {"solo": None, "id": 1}])

    def test_arrays(self):
        self.judge(
            {"prefixItems": [{"const": "sum"}], "items": {"minimum": 0}}, [[], ["sum", 4]], [["sum", -4]]
        )
        self.judge({"contains": {"const": "x"}, "maxContains": 2}, [["x", "y"]], [["y"], ["x"] * 3])

    def test_logic(self):
        self.judge({"oneOf": [{"minimum": 10}, {"multipleOf": 4}]}, [8, 11], [12, 9])
        self.judge({"if": {"minimum": 10}, "then": {"multipleOf": 5}, "else": {"const": 1}}, [15, 1], [11, 5])
        self.judge({"allOf": [{"minimum": 1}, {"not": {"const": 4}}]}, [3], [0, 4])

    def test_unevaluated_counts_only_passing_branches(self):
        schema = {
            "$defs": {"sized": {"properties": {"size": {"type": "integer"}}}},
            "anyOf": [{"$ref": "#/$defs/sized"}, {"properties": {"name": True}}],
            "unevaluatedProperties": False,
        }
        self.judge(schema, [{"size": 1, "name": ""}], [{"size": "big"}, {"other": 1}])
        schema = {"allOf": [{"prefixItems": [True]}], "contains": {"const": 9}, "unevaluatedItems": False}
        self.judge(schema, [["head", 9]], [["head", 9, 8]])

    def test_references(self):
        self.judge({"type": "array", "items": {"$ref": "#"}}, [nested(50, [])], [nested(50, 0)])
        self.judge({"definitions": {"a/b c": {"const": 1}}, "$ref": "#/definitions/a~1b%20c"}, [1], [2])
        self.judge({"$defs": {"a": {"$anchor": "one", "const": 1}}, "$ref": "#one"}, [1], [2])

    def test_patterns_follow_ecma(self):
        for pattern, fitting, unfitting in [
            (r"^\d+$", "42", "42\n"),
            (r"^\d+$", "42", "٤٢"),
            (r"^\w$", "_", "é"),
            (r"^\s$", "\ufeff", "\x1c"),
            (r"^[^\S]$", "\xa0", "\x85"),
            (r"^.$", "🐈", "\r"),
            (r"^[$.&&[]+$", "$.&[", "x"),
            (r"^[\w-.]+$", "a-b.c", ","),
            (r"^(?<cat>\ud83d\udc08)\u{1F408}\cJ$", "🐈🐈\n", "🐈"),
            (r"^[^]$|[]", "\n", "ab"),
            (r"^\B$", "", "a"),
        ]:
            self.judge({"pattern": pattern}, [fitting], [unfitting])

    def test_annotations_pass(self):
        schema = {"format": "email", "x-unit": {"typo": 1}, "default": {"$ref": 1}, "discriminator": {}}
        self.judge(schema | {"$schema": "http://json-schema.org/draft-07/schema#"}, ["no address"], [])

    def test_vendor_notes_pass(self):
        notes = "id self example markdownDescription strict note cost when time propertyOrdering enumNames"
        self.judge(dict.fromkeys(notes.split(), 1) | {"maximum": 1}, [1], [2])

    def test_nullable(self):
        self.judge({"type": "string", "nullable": True}, [None, ""], [1])
        self.judge({"$ref": "#/$defs/a", "nullable": True, "$defs": {"a": {"enum": [1]}}}, [None, 1], [2])
        self.judge({"type": "string", "nullable": False}, [""], [None])

    def test_old_forms(self):
        self.judge(
            {"minimum": 1, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False}, [2], [1, 3]
        )
        self.judge({"items": [{"const": 1}], "additionalItems": False}, [[], [1]], [[2], [1, 1]])
        self.judge({"items": {"const": 1}, "additionalItems": False}, [[1, 1]], [[2]])
        schema = {"dependencies": {"a": ["b"], "c": {"maxProperties": 1}}, "dependentRequired": {"b": ["a"]}}
        self.judge(schema, [{"a": 1, "b": 1}, {"c": 1}], [{"a": 1}, {"b": 1}, {"c": 1, "d": 1}])

    def test_a_declared_draft_has_its_own_rules(self):
        schema = {"$ref": "#/definitions/a", "maximum": 0, "definitions": {"a": {"type": "integer"}}}
        self.judge(schema, [0], [1])
        self.judge(schema | {"$schema": "http://json-schema.org/draft-07/schema#"}, [1, 1.0], [""])
        self.judge(schema | {"$schema": "http://json-schema.org/draft-04/schema#"}, [1], [1.0])

    def test_references_by_id_and_outside_the_keywords(self):
        inner = {"$id": "inner.json", "$ref": "#/$defs/n", "$defs": {"n": {"const": 1}}}
        schema = {"$id": "https://a.test/root.json", "$defs": {"inner": inner, "n": {"const": 2}}}
        self.judge(schema | {"$ref": "https://a.test/inner.json"}, [1], [2])
        schemas = {"A": {"items": {"$ref": "#/components/B"}}, "B": {"const": 1}}
        self.judge({"$ref": "#/components/A", "components": schemas}, [[1]], [[2]])


class Messages(unittest.TestCase):
    def test_says_where_and_why(self):
        pets = [
            {"properties": {"age": {"type": "integer"}, "kind": {"const": kind}}, "required": [key]}
            for kind, key in (("cat", "lives"), ("dog", "tricks"))
        ]
        for schema, value, message in [
            (pets[0], {"age": "old"}, '$.age: "old" is not an integer'),
            (
                {"items": {"additionalProperties": {"maximum": 3}}},
                [{"a b": 4}],
                '$[0]["a b"]: 4 is greater than 3',
            ),
            ({"anyOf": [{"type": "string"}, {"type": "null"}]}, 1, "$: 1 is not a string or null"),
            ({"oneOf": pets}, {"kind": "dog"}, '$: the object lacks the required key "tricks"'),
            ({"oneOf": pets}, {"kind": "eel"}, '$.kind: "eel" is not "cat" or "dog"'),
            ({"additionalProperties": False}, {"x": 1}, '$: the object has the unexpected key "x"'),
        ]:
            self.assertEqual(checker(schema)(value), message)

    def test_is_bounded_and_printable(self):
        tree = {"$ref": "#"}
        choices = [{"enum": [f"choice {n}" for n in range(500)]}, {"type": ["array", "object"]}]
        problem = checker({"items": tree, "additionalProperties": tree, "anyOf": choices})
        for value in ("x" * 10**5, 10**5000, {"k" * 10**5: "\ud800\x1b\x9b"}, nested(100, 0)):
            message = problem(value)
            self.assertLess(len(message), 400)
            self.assertTrue(message.isprintable())


class Refusals(unittest.TestCase):
    def test_names_the_keyword_and_its_place(self):
        for keyword, value in [
            *[(slip, 1) for slip in ("maxlength", "minLenght", "min_items", "tpye", "item", "ref", "max")],
            ("divisibleBy", 2),
            ("nullable", "yes"),
            ("$dynamicRef", "#node"),
            ("$id", 1),
            ("$schema", "urn:custom"),
            ("$ref", "other.json"),
            ("$ref", "#/$defs/missing"),
            ("$ref", "#/properties/p"),
            ("type", "int"),
            ("type", [{}]),
            ("required", True),
            ("minimum", True),
            ("minItems", -1),
            ("multipleOf", 0),
            ("items", 1),
            ("anyOf", []),
            *[
                ("pattern", p)
                for p in (r"\p{Han}", r"(a)\1", "a(?i)", "a++", "a{,2}", "(a{999}){999}", "[[:alpha:]]", "(")
            ],
        ]:
            with self.subTest(keyword=keyword, value=value), self.assertRaises(ValueError) as caught:
                checker({"properties": {"p": {keyword: value}}})
            self.assertIn(f'"{keyword}" at #/properties/p ', str(caught.exception))

    def test_indirect_loop(self):
        with self.assertRaisesRegex(ValueError, "loops"):
            checker({"$defs": {"a": {"not": {"$ref": "#"}}}, "anyOf": [{"$ref": "#/$defs/a"}]})

    def test_what_is_not_a_schema(self):
        circular, deep = {}, {}
        circular["not"] = circular
        for _ in range(5000):
            deep = {"not": deep}
        for schema in (None, [], {"enum": {1}}, {"maximum": float("inf")}, {"allOf": [1]}, circular, deep):
            self.assertRaises(ValueError, checker, schema)


class Cost(unittest.TestCase):
    """The large inputs here would take minutes, or for ever, if the cost were not linear."""

    def test_cache_follows_the_content(self):
        schema = {"maximum": 5}
        before = checker(schema)
        self.assertIs(checker(types.MappingProxyType(schema)), before)
        schema["maximum"] = 1
        self.assertIsNone(before(3))
        self.assertIsNotNone(checker(schema)(3))

    def test_cache_tells_true_from_one_and_holds_many(self):
        self.assertIsNotNone(checker({"const": 1})(True))
        self.assertIsNone(checker({"const": True})(True))
        first = [checker({"maximum": n}) for n in range(2000)]
        self.assertEqual([checker({"maximum": n}) for n in range(2000)], first)

    def test_recursive_union(self):
        branch = {"type": "array", "items": {"$ref": "#"}}
        for extra in ({}, {"unevaluatedItems": False}):
            self.assertIn("is not an array", checker({"anyOf": [branch, branch], **extra})(nested(60, 0)))

    def test_unique_items_and_enum(self):
        same_hash = [n * (2**61 - 1) for n in range(20_000)]
        self.assertIsNone(checker({"uniqueItems": True, "items": {"enum": same_hash}})(same_hash))

    def test_too_deep_is_a_message(self):
        self.assertIn("too deeply", checker({"items": {"$ref": "#"}})(nested(5000, 0)))
