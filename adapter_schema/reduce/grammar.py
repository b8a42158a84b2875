"""Schemas for llama.cpp's grammar builder (common/json-schema-to-grammar.cpp), which Ollama also uses.

It reads one family of keywords in each schema object and ignores the rest, which are left as they are.
What it cannot read is an error, a crash or no grammar at all, depending on the version.
"""

import json
import math
import re
from types import MappingProxyType

from ..keywords import CONSTRAINTS, subschemas
from ..values import TYPE_NAMES
from .grammar_patterns import MOST_REPEATS, grammar_pattern, literal_pattern
from .walk import (
    UNIONS,
    Path,
    Reducer,
    Schema,
    TooLarge,
    any_of,
    holds_reference,
    notes_of,
    reduction,
    types_of,
    without,
)

# To the builder, {} means an object, and a schema with only a description is an error.
_ALL_TYPES = ("string", "number", "boolean", "null", "array", "object")
_IMPLIED_TYPES = (
    *(("properties", "object"), ("additionalProperties", "object")),
    *(("items", "array"), ("prefixItems", "array"), ("pattern", "string")),
)
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
_NO_ARGUMENTS = MappingProxyType(
    {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
)
_RULE_MAKERS = ("properties", "$defs", "definitions", "items", "prefixItems", "additionalProperties", *UNIONS)
_MOST_INTEGER = 2**31 - 2  # Older builders read a bound as a C int.
# Ollama cuts the grammar off at four times the schema's length, within these limits (llama/llama.go).
_LEAST_BUFFER, _MOST_BUFFER = 2**15, 2**20


def _is_plain(value: object) -> bool:
    """Whether it can be a literal: the builder does not escape a backslash, and follows any `$ref` key."""
    text = json.dumps(value, ensure_ascii=False)
    return not re.search(r'[\\\ud800-\udfff]|"\$ref":', text)


class _ReplyReducer(Reducer):
    keeps_references = True

    def can_name(self, name: str) -> bool:
        # A definition shares its rule's name with the built-in rules and the root's properties.
        return bool(re.fullmatch(r"[A-Z][A-Za-z0-9]*", name)) and name not in self.root_keys

    def outline(self, schema: Schema) -> Schema:
        return {"type": list(_ALL_TYPES)} | super().outline(schema)

    def document(self) -> Schema:
        self.root_keys = self.members(self.flatten(self.source.root, Path())[0] or {}, Path()).keys()
        schema = super().document()
        size = _grammar_size(schema, 0)
        if size > _MOST_BUFFER and self.most_depth:
            raise TooLarge
        missing = size // 4 - len(json.dumps(schema, ensure_ascii=False, separators=(",", ":")))
        if size > _LEAST_BUFFER and missing > 0:
            schema["$comment"] = f"{schema.get('$comment', '')}{' ' * missing}"  # No model sees it.
        return schema

    def write(self, schema: Schema, path: Path) -> Schema | None:
        if union := next((keyword for keyword in UNIONS if keyword in schema), None):
            branches = self.branches(schema, union, path)
            return notes_of(schema) | {union: branches} if branches else None
        if "const" in schema or "enum" in schema:
            return self.choices(schema)
        names = types_of(schema) or [name for keyword, name in _IMPLIED_TYPES if keyword in schema][:1]
        if not names:
            names = ["object"] if "required" in schema else list(_ALL_TYPES)
        written: Schema = {}
        if "array" in names and "prefixItems" in schema and len(names) > 1:
            return {"anyOf": self.reduce_all([schema | {"type": name} for name in names], path)}
        if "array" in names and "prefixItems" in schema:
            return self.tuples(schema, path)
        if "object" in names:
            schema = self.with_keys_listed(schema, path)
            written |= self.object_keywords(schema, path)
        if "array" in names:
            written |= self.array_keywords(schema, path)
        if "string" in names:
            written |= _string_keywords(schema)
        if "integer" in names:
            written |= _integer_keywords(schema)
        dropped = [key for key, value in without(schema, *written).items() if holds_reference(value)]
        reduced = {k: v for k, v in (without(schema, *dropped) | written).items() if v is not None}
        if "type" not in reduced and not ("properties" in schema and "properties" in reduced):
            reduced["type"] = names[0] if len(names) == 1 else names
        return reduced

    def choices(self, schema: Schema) -> Schema | None:
        values = [schema["const"]] if "const" in schema else schema["enum"]
        if not values:
            return None
        if _is_plain(values):
            return {key: value for key, value in schema.items() if not holds_reference(value)}
        plain = list(filter(_is_plain, values))
        branches: list[Schema] = [{"enum": plain}] if plain else []
        for value in values:
            if not _is_plain(value):
                pattern = literal_pattern(value) if isinstance(value, str) else None
                name = TYPE_NAMES[type(value)]
                branches.append({"type": name, "pattern": pattern} if pattern else {"type": name})
        return notes_of(schema) | {"anyOf": branches}

    def with_keys_listed(self, schema: Schema, path: Path) -> Schema:
        """pydantic writes a dict's Enum keys as `propertyNames`, which the builder ignores."""
        if "propertyNames" not in schema or schema.keys() & {"properties", "patternProperties"}:
            return schema
        keys = (self.flatten(schema["propertyNames"], path)[0] or {}).get("enum")
        if not keys or not all(isinstance(key, str) for key in keys):
            return schema
        properties = dict.fromkeys(keys, schema.get("additionalProperties", True))
        return without(schema, "propertyNames") | {"properties": properties, "additionalProperties": False}

    def object_keywords(self, schema: Schema, path: Path) -> Schema:
        """Like each of these methods, the keywords to set, with None for one to remove."""
        declared = schema.get("properties", {})
        members = self.members(
            schema if declared else without(schema, "then", "else", "dependentSchemas"), path
        )
        # The builder writes no other keys unless told to. That suits a schema that lists its keys.
        other = schema.get(
            "additionalProperties", not declared or schema.get("minProperties", 0) > len(members)
        )
        if patterns := schema.get("patternProperties"):
            other = any_of([*patterns.values(), schema.get("additionalProperties", False)])
        rest = True if other is True else self.reduce(other, path)
        # Beside other keys, each name goes into character classes byte by byte, unescaped.
        form = r".+" if rest is None else r"(?a)[\w $@.:/-]+"
        if not all(re.fullmatch(form, key) and _is_plain({key: 0}) and key != "*" for key in members):
            return {"properties": None, "additionalProperties": None}
        written: Schema = {}
        if members or "properties" in schema:
            written["properties"] = self.reduce_named(members, path)
        if "additionalProperties" in schema or (rest is not None and (written or patterns)):
            written["additionalProperties"] = rest or False
        return written

    def array_keywords(self, schema: Schema, path: Path) -> Schema:
        written = _counts(schema, "Items")
        if "items" in schema or any(written.values()) or written.get("maxItems") == 0:
            written["items"] = self.reduce(schema.get("items", True), path)
            if written["items"] is None:
                return {"items": {"type": "null"}, "minItems": None, "maxItems": 0}
        return written

    def tuples(self, schema: Schema, path: Path) -> Schema | None:
        """The builder writes every position and no more, and ignores them all if there is an `items`."""
        prefix = []
        for item in schema["prefixItems"][: int(schema.get("maxItems", MOST_REPEATS))]:
            if (reduced := self.reduce(item, path)) is None:
                break
            prefix.append(reduced)
        least = int(schema.get("minItems", 0))
        has_rest = len(prefix) == len(schema["prefixItems"]) < schema.get("maxItems", math.inf)
        if has_rest and (rest := schema.get("items", least > len(prefix))) is not False:
            return self.write(
                without(schema, "prefixItems") | {"items": any_of([*schema["prefixItems"], rest])}, path
            )
        if least == len(prefix) > 0:
            kept = {
                key: value for key, value in without(schema, "items").items() if not holds_reference(value)
            }
            return kept | {"prefixItems": prefix}
        self.bytes_left -= len(prefix) * len(str(prefix)) // 2
        if self.bytes_left < 0:
            raise TooLarge
        empty = {"items": {"type": "null"}, "maxItems": 0}
        lengths = range(least, len(prefix) + 1)
        branches = [{"type": "array"} | ({"prefixItems": prefix[:n]} if n else empty) for n in lengths]
        return notes_of(schema) | {"anyOf": branches} if branches else None


class _ToolReducer(_ReplyReducer):
    # All the tools of a request share one grammar, where their definitions' names would collide.
    keeps_references = False

    def document(self) -> Schema:
        root, path = self.flatten(self.source.root, Path())
        parameters = self.as_parameters(root or {}, path)
        said = {key: value for key, value in parameters.items() if key in CONSTRAINTS}
        if not parameters or ("type" in said and said.items() <= _NO_ARGUMENTS.items()):
            return parameters
        return self.reduce(parameters, path) or {"type": "object"}


def _counts(schema: Schema, suffix: str) -> Schema:
    counts = {key: int(schema[key]) for key in (f"min{suffix}", f"max{suffix}") if key in schema}
    if counts.get(f"min{suffix}", 0) > counts.get(f"max{suffix}", math.inf):
        return dict.fromkeys(counts)
    return {key: count if count <= MOST_REPEATS else None for key, count in counts.items()}


def _string_keywords(schema: Schema) -> Schema:
    pattern = {"pattern": grammar_pattern(schema["pattern"])} if "pattern" in schema else {}
    return _counts(schema, "Length") | pattern


def _integer_keywords(schema: Schema) -> Schema:
    """Bounds as whole numbers, one to a side."""
    given = {keyword: schema[keyword] for keyword in _BOUNDS if keyword in schema}
    lows = [math.ceil(v) if k == "minimum" else math.floor(v) + 1 for k, v in given.items() if "inim" in k]
    highs = [math.floor(v) if k == "maximum" else math.ceil(v) - 1 for k, v in given.items() if "axim" in k]
    bounds = {"minimum": max(lows, default=None), "maximum": min(highs, default=None)}
    usable = {key: bound for key, bound in bounds.items() if bound is not None and abs(bound) < _MOST_INTEGER}
    if "number" in types_of(schema) or usable.get("minimum", -math.inf) > usable.get("maximum", math.inf):
        usable = {}
    is_as_given = len(usable) == len(given) and all(map(float.is_integer, map(float, given.values())))
    return {} if is_as_given else dict.fromkeys(given) | usable


def _grammar_size(schema: object, name_length: int) -> int:
    """More bytes than the grammar will have. Each rule is named after the whole path to it."""
    if not isinstance(schema, dict):
        return 0
    keys = schema.get("properties", {})
    literals = [schema.get("enum"), schema.get("const"), schema.get("pattern"), [*keys]]
    size: int = 60 + 8 * name_length + 3 * len(json.dumps(literals, ensure_ascii=False).encode())
    size += 2500 * (not name_length)  # The built-in rules.
    size += 2 * name_length * str(schema.get("pattern")).count("{")
    size += len(schema["type"]) * (2 * name_length + 40) if isinstance(schema.get("type"), list) else 0
    if "integer" in types_of(schema):
        size += sum(16 * len(str(schema[keyword])) ** 2 + 40 for keyword in _BOUNDS if keyword in schema)
    if schema.get("additionalProperties"):
        size += 30 * sum(map(len, keys))
    for step, member in subschemas(schema):
        keyword, _, key = step.partition("/")
        if keyword in _RULE_MAKERS:
            size += _grammar_size(member, name_length + 2 + len(key if keyword == "properties" else step))
    return size


_reduce_reply, _reduce_tool = reduction(_ReplyReducer), reduction(_ToolReducer)


def for_grammar(schema: Schema) -> Schema:
    """A reply schema that Ollama and llama-server can turn into a grammar."""
    return _reduce_reply(schema)


def for_llama_tool(parameters: Schema) -> Schema:
    """Tool parameters for llama-server, which both shows them to the model and makes a grammar of them."""
    return _reduce_tool(parameters)
