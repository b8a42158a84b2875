"""Which keywords there are, what each must hold, and how the older drafts spell them."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from .values import NUMBERS, TYPE_NAMES, clip, is_integer, quote

LATEST = 2020
_DIALECT = r"https?://json-schema\.org/(?:draft-0([4-7])/|draft/(?:2019-09|2020-12)/)?schema#?"
_SNOWPLOW = "http://iglucentral.com/schemas/com.snowplowanalytics.self-desc/schema/jsonschema/1-0-0#"

_HOLD_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAME_SCHEMAS = (
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
)
_HOLD_A_SCHEMA = (
    *("not", "if", "then", "else", "items", "additionalItems", "contains", "additionalProperties"),
    *("propertyNames", "unevaluatedItems", "unevaluatedProperties"),
)


def draft_of(dialect: object) -> int | None:
    """4, 6, 7 or LATEST. None for any other meta-schema, which could change what the keywords mean."""
    if dialect == _SNOWPLOW:  # Draft 4 with a `self` note.
        return 4
    if not isinstance(dialect, str) or not (match := re.fullmatch(_DIALECT, dialect)):
        return None
    return int(match[1].replace("5", "4")) if match[1] else LATEST


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_types(value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(name in TYPE_NAMES.values() for name in names)


_FORMS: tuple[tuple[str, Callable[[Any], object], str], ...] = (
    ("type", _is_types, "a JSON type name or a list of them"),
    ("const", lambda v: True, "a value"),
    ("enum", lambda v: type(v) is list, "a list"),
    (
        "minimum maximum exclusiveMinimum exclusiveMaximum ge le gt lt",
        lambda v: type(v) in NUMBERS,
        "a number",
    ),
    ("multipleOf", lambda v: type(v) in NUMBERS and v > 0, "a number above 0"),
    (
        "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains",
        lambda v: is_integer(v) and v >= 0,
        "an integer, 0 or more",
    ),
    ("uniqueItems nullable", lambda v: type(v) is bool, "true or false"),
    ("pattern $id $ref", lambda v: type(v) is str, "a string"),
    ("$anchor", lambda v: type(v) is str and re.fullmatch(r"[A-Za-z_][-\w.:]*", v), "a plain name"),
    ("$schema", draft_of, "a standard dialect"),
    ("required", _is_names, "a list of strings"),
    ("dependentRequired", lambda v: type(v) is dict and all(map(_is_names, v.values())), "lists of strings"),
    (" ".join(_HOLD_SCHEMAS), lambda v: type(v) is list and v, "a non-empty list of schemas"),
    (" ".join(_NAME_SCHEMAS), lambda v: type(v) is dict, "a dict"),
    (" ".join(_HOLD_A_SCHEMA), lambda v: type(v) in (dict, bool), "a schema"),
)
_KEYWORDS = MappingProxyType(
    {keyword: (is_valid, form) for keywords, is_valid, form in _FORMS for keyword in keywords.split()}
)
#: The keywords that say what fits. Any other is an annotation, or names or holds a schema.
CONSTRAINTS = frozenset(_KEYWORDS) - {"$id", "$anchor", "$schema", "$defs", "definitions"}
_UNENFORCEABLE = frozenset({"$dynamicRef", "$recursiveRef", "divisibleBy", "disallow", "extends"})
_COMMON_NOTES = frozenset({"title", "description", "default", "examples", "format"})
_STANDARD_NOTES = _COMMON_NOTES | {
    *("id", "definitions", "deprecated", "readOnly", "writeOnly"),
    *("contentEncoding", "contentMediaType", "contentSchema"),
}
_WRAPPED_AS = ("schema", "json_schema", "parameters", "input_schema")
_OTHER_SPELLINGS = MappingProxyType({"min": "minimum", "max": "maximum", "regex": "pattern"})


def refusal(keyword: str, place: str, reason: str) -> ValueError:
    return ValueError(f"schema keyword {quote(keyword)} at {clip(place, 200)} {reason}")


def is_well_formed(keyword: str, value: object) -> bool:
    return keyword not in _KEYWORDS or bool(_KEYWORDS[keyword][0](value))


def vet(schema: dict[str, Any], place: str) -> None:
    """Refuse what was meant as a constraint and would not be enforced."""
    for keyword, value in schema.items():
        if keyword in _KEYWORDS:
            if not is_well_formed(keyword, value):
                raise refusal(keyword, place, f"must be {_KEYWORDS[keyword][1]}, not {quote(value)}")
        elif keyword in _UNENFORCEABLE:
            raise refusal(keyword, place, "cannot be enforced")
        elif keyword not in _COMMON_NOTES and len(keyword) < 40 and (meant := _nearly(keyword)):
            raise refusal(keyword, place, f'is unknown: write "{meant}", or begin a note\'s name with "x-"')


def vet_root(schema: dict[str, Any]) -> None:
    """Refuse a dict that was taken for a schema, such as an example or a wrapper. Anything would fit it."""
    if not CONSTRAINTS.isdisjoint(schema):
        return
    for keyword, value in schema.items():
        is_note = keyword in _STANDARD_NOTES or str(keyword).startswith(("$", "x-"))
        if not is_note or (keyword in ("title", "description") and type(value) is dict):
            vet({str(keyword): None}, "#")  # A slip has a better message.
            inner = next((key for key in _WRAPPED_AS if type(schema.get(key)) is dict), None)
            advice = f'pass what is under "{inner}"' if inner else 'name the keys under "properties"'
            raise refusal(keyword, "#", f"is unknown, and nothing beside it says what fits; {advice}")


def _stem(word: str) -> str:
    return re.sub(r"[-_ $]", "", word.lower()).replace("ies", "y").removesuffix("s")


@lru_cache(1024)
def _nearly(word: str) -> str | None:
    """The constraint that `word` is a slip for. Short ones have too many real words one letter away."""
    if word.startswith("x-"):
        return None
    stem = _stem(word)
    for keyword in sorted(CONSTRAINTS):
        other = _stem(keyword)
        is_shuffled = len(other) > 3 and sorted(stem) == sorted(other) and stem != "time"
        if stem == other or is_shuffled or (len(other) > 5 and _shortened(stem) & _shortened(other)):
            return keyword
    return _OTHER_SPELLINGS.get(stem)


def _shortened(word: str) -> set[str]:
    return {word[:index] + word[index + 1 :] for index in range(len(word) + 1)}


def modern(schema: dict[str, Any], draft: int) -> dict[str, Any]:
    """One schema object in the words of 2020-12. An old form has one meaning, so any draft may use it."""
    if draft <= 7 and "$ref" in schema:  # These drafts ignore whatever stands beside a reference.
        return {k: v for k, v in schema.items() if k in ("$ref", "nullable") or k not in CONSTRAINTS}
    schema = dict(schema)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if type(schema.get(exclusive)) is bool and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    rest = schema.pop("additionalItems", None)
    if type(schema.get("items")) is list and "prefixItems" not in schema:
        if prefix := schema.pop("items"):
            schema["prefixItems"] = prefix
        if rest is not None:
            schema["items"] = rest
    if type(schema.get("dependencies")) is dict:
        needs = schema.pop("dependencies").items()
        if names := {key: need for key, need in needs if type(need) is list}:
            _add(schema, "dependentRequired", names)
        if schemas := {key: need for key, need in needs if type(need) is not list}:
            _add(schema, "dependentSchemas", schemas)
    return schema


def _add(schema: dict[str, Any], keyword: str, value: object) -> None:
    if keyword not in schema:
        schema[keyword] = value
    elif type(others := schema.get("allOf", [])) is list:
        schema["allOf"] = [*others, {keyword: value}]


def escaped(key: str | int) -> str:
    """A key as one step of a JSON pointer."""
    return str(key).replace("~", "~0").replace("/", "~1")


def subschemas(schema: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """What a schema of any draft holds where schemas belong, each with its relative pointer."""
    for keyword, value in schema.items():
        if keyword in _NAME_SCHEMAS and type(value) is dict:
            yield from ((f"{keyword}/{escaped(name)}", member) for name, member in value.items())
        elif keyword in (*_HOLD_SCHEMAS, "items") and type(value) is list:
            yield from ((f"{keyword}/{index}", member) for index, member in enumerate(value))
        elif keyword in _HOLD_A_SCHEMA:
            yield keyword, value
