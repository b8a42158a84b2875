"""Every keyword and pattern form that the checker accepts, as the schema of one value."""

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
BIT = {"type": "integer", "minimum": 0, "maximum": 1}
FLAG = {"type": "boolean"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def text(pattern):
    return {"type": "string", "pattern": pattern}


def doubling(levels):
    """Definitions that would be 2**levels long if inlined."""
    names = [{"$ref": f"#/$defs/D{level}"} for level in range(levels + 1)]
    definitions = {f"D{level}": record(a=names[level + 1], b=names[level + 1]) for level in range(levels)}
    return {"$defs": definitions | {f"D{levels}": FLAG}} | record(a=names[0])


#: A grammar can enforce all of each, and what fits is short.
ENFORCED = {
    "shorthand": text(r"^\d{2}\s\D\d$"),
    "escapes": text(r"^\x41\u00e9\/\-\.?\t\u{1F408}\cJ$"),
    "quote and backslash": text(r'^"\\[\]^-]$'),
    "groups": text(r"^(?:a|b)(?<n>c|)(d{1,2}?e){2}$"),
    "alternatives": text(r"^a$|^b$"),
    "dot and negation": text(r"^.[^a]\S\W$"),
    "accent repeated": text("^é{2}$"),
    "flags": text(r"(?i)\Aab\z"),
    "plain": text(r"^[a-c]{2}-(x|y)\.z$"),
    "empty": text("^$"),
    "lengths": {"type": "string", "minLength": 1, "maxLength": 2.0},
    "escaped constants": {"enum": ['a"b', "c\\d", "e\nf"]},
    "constant": {"const": {"a": [1, None]}},
    "fractional bounds": {"type": "integer", "exclusiveMinimum": 6.5, "maximum": 7.5},
    "negative bounds": {"type": "integer", "minimum": -12, "exclusiveMaximum": -10},
    "pydantic bounds": {"type": "integer", "gt": 6, "le": 7},
    "draft 4 bounds": {"type": "integer", "minimum": 6, "exclusiveMinimum": True, "maximum": 7},
    "nullable": {"enum": [1], "nullable": True},
    "type list": {"type": ["boolean", "null"]},
    "allOf": {"allOf": [{"type": "integer", "minimum": 7}, {"maximum": 7}]},
    "allOf objects": {"allOf": [record(a=BIT), record(b=FLAG)]},
    "oneOf beside properties": {"properties": {"a": BIT}, "oneOf": [{"required": ["a"]}, False]},
    "false property": {"type": "object", "properties": {"a": False, "b": BIT}, "required": ["b"]},
    "tuple": {"type": "array", "prefixItems": [BIT, FLAG], "items": False, "minItems": 2},
    "short tuple": {"type": "array", "items": [BIT, FLAG], "additionalItems": False},
    "no items": {"type": "array", "items": False},
    "counted items": {"type": "array", "items": BIT, "minItems": 2, "maxItems": 2},
    "odd keys": record(**{"é": BIT, "root": BIT, "a]": BIT, "space": BIT}),
    "notes": BIT | {"id": 1, "format": 3, "description": 4, "example": {"$ref": 1}, "self": {}},
}
#: These must give a grammar, which may allow more than they do, or a long value.
ACCEPTED = {
    "true": True,
    "empty": {},
    "only notes": {"description": "Anything.", "format": "uri"},
    "unanchored": text(r"\d"),
    "half anchored": text("^a|b$"),
    "words": text(r"^(\w+\s?)*$"),
    "empty repeated": text("^(a*)*(b?){3}$"),
    "lookaround": text(r"^(?=.*\d)(?!a)\b[a-z0-9]+(?<!z)$"),
    "categories": text(r"^\p{Zs}\p{Lu}$"),
    "letters": text(r"^\p{L}+$"),
    "no character": text(r"^[]\0$"),
    "any character": text("^[^]$"),
    "long repeat": text("^[a-z]{1,5000}$"),
    "longest repeat": text("^(a{1,700}b{0,790})?$"),
    "nested repeat": text("^(a{1,60}b){1,60}$"),
    "long string": {"type": "string", "minLength": 2500, "maxLength": 100_000},
    "longest string": {"type": "string", "maxLength": 1500},
    "long array": {"type": "array", "items": BIT, "maxItems": 5000},
    "longest array": {"type": "array", "items": BIT, "maxItems": 1500},
    "crossed counts": {
        "type": ["string", "array"],
        "minLength": 2,
        "maxLength": 1,
        "minItems": 2,
        "maxItems": 1,
    },
    "wide integer": {"type": "integer", "minimum": -(2**53) + 1, "maximum": 1e300},
    "crossed bounds": {"type": "integer", "minimum": 2, "maximum": 1},
    "number": {"type": "number", "minimum": 0.5, "multipleOf": 0.5},
    "formats": {
        "anyOf": [{"type": "string", "format": f} for f in ("date", "time", "date-time", "uuid", "uri")]
    },
    "logic": {"not": {"const": 1}, "if": FLAG, "then": True, "else": {"minimum": 1}},
    "contains": {"type": "array", "contains": BIT, "minContains": 1, "maxContains": 2, "uniqueItems": True},
    "open tuple": {"prefixItems": [BIT], "items": FLAG, "unevaluatedItems": False},
    "patternProperties": {"patternProperties": {r"^\d$": BIT}, "additionalProperties": False},
    "key rules": {"type": "object", "propertyNames": text(r"\w"), "minProperties": 1, "maxProperties": 2},
    "dependencies": record(a=BIT) | {"dependencies": {"a": ["b"], "b": record(c=BIT)}},
    "unevaluated": record(a=BIT) | {"unevaluatedProperties": False},
    "open with odd keys": record(**{"é^": BIT}) | {"additionalProperties": True},
    "open with dashes": record(**{"a-b": BIT, "-": BIT, "a": BIT}) | {"additionalProperties": BIT},
    "awkward keys": record(**{"$ref": BIT, 'a"b': BIT, "": BIT}),
    "awkward constants": {"enum": [{"$ref": 1}, ["\\"], "\x01", 1]},
    "empty enum": {"type": "array", "items": {"enum": []}},
}
#: Whole documents, enforced in full.
DOCUMENTS = {
    "root reference": {"$ref": "#/$defs/A", "$defs": {"A": record(a={"$ref": "#/$defs/B"}), "B": BIT}},
    "clashing names": record(a=FLAG, b={"$ref": "#/$defs/a"}, c={"$ref": "#/$defs/string"})
    | {"$defs": {"a": BIT, "string": BIT}},
    "anchors and ids": record(a={"$ref": "#bit"}, b={"$ref": "flag.json"}, c={"$ref": "#/properties/a"})
    | {"$defs": {"a b": BIT | {"$anchor": "bit"}, "c": FLAG | {"$id": "flag.json"}}},
    "draft 4": record(a={"$ref": "#/definitions/a_b", "type": "string"})
    | {"$schema": DRAFT_4, "id": "urn:a", "definitions": {"a_b": BIT}},
    "beside a reference": record(a={"$ref": "#/$defs/A", "minimum": 1}) | {"$defs": {"A": BIT}},
}
#: Whole documents whose values may be long.
LARGE = {
    "recursive": record(a={"type": "array", "items": {"$ref": "#"}}),
    "doubling": doubling(30),
    "many wide ranges": record(
        **{f"k{n}": BIT | {"minimum": -1234567891, "maximum": 1987654321} for n in range(30)}
    ),
    "long grammar": {"type": "object", "required": ["a"]}
    | {"properties": {"a": BIT} | {f"a_rather_long_name_{n}": record(b=FLAG) for n in range(150)}},
}
