"""A reply schema for hosted Anthropic's structured outputs, by its published rules and its SDK.

https://platform.claude.com/docs/en/build-with-claude/structured-outputs/schema-rules
"""

import json
import re

from ..keywords import CONSTRAINTS
from ..patterns import END, START, Assertion, Repeat, parse, walk
from ..values import SCALARS
from .walk import UNIONS, Path, Reducer, Schema, any_of, holds_reference, reduction, types_of, without

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_NOTES = ("title", "description", "default")
_IMPLIED_TYPES = (("properties", "object"), ("items", "array"), ("pattern", "string"))
_MOST_REPEATS = 100  # The rules say only that large ranges are refused.


def _cannot(what: str) -> ValueError:
    # Any stand-in would be answered with less than was asked for, and that would pass the check.
    return ValueError(f"Anthropic's structured outputs cannot express {what}")


def _takes_pattern(pattern: str) -> bool:
    try:
        nodes = list(walk(parse(pattern)))
    except ValueError:
        return False
    return not re.search(r"\(\?|\\[pPAzZcux]|[*+?}]\?", pattern) and not any(
        (isinstance(node, Assertion) and node not in (START, END))
        or (isinstance(node, Repeat) and max(node.least, node.most or 0) > _MOST_REPEATS)
        for node in nodes
    )


class _ReplyReducer(Reducer):
    keeps_references = True
    open_references: tuple[str, ...] = ()

    def outline(self, schema: Schema) -> Schema:
        raise _cannot("a schema that is recursive or this large")

    def refer(self, schema: Schema, path: Path) -> Schema:
        if schema["$ref"] in (before := self.open_references):
            raise _cannot("a recursive schema")
        self.open_references = (*before, schema["$ref"])
        written = super().refer(schema, path)
        self.open_references = before
        return {keyword: written[keyword] for keyword in ("$ref", "description") if keyword in written}

    def write(self, schema: Schema, path: Path) -> Schema | None:
        kept = {keyword: schema[keyword] for keyword in _NOTES if keyword in schema}
        if union := next((keyword for keyword in UNIONS if keyword in schema), None):
            branches = self.branches(schema, union, path)
            return {"anyOf": branches} | kept if branches else None
        if "const" in schema or "enum" in schema:
            choices = [schema["const"]] if "const" in schema else schema["enum"]
            if any(type(choice) not in SCALARS for choice in choices):
                raise _cannot("an array or object in enum or const")
            return (
                {k: v for k, v in schema.items() if k in ("type", "const", "enum")} | kept
                if choices
                else None
            )
        names = types_of(schema) or [name for keyword, name in _IMPLIED_TYPES if keyword in schema][:1]
        if not names:
            raise _cannot("a value of any type: give each value a type")
        kept = {"type": schema.get("type", names[0])} | kept
        if "object" in names:
            kept |= self.object_keywords(schema, path)
        if "array" in names:
            kept |= self.array_keywords(schema, path)
        if "string" in names and schema.get("format") in _FORMATS:
            kept["format"] = schema["format"]
        if "string" in names and "pattern" in schema and _takes_pattern(schema["pattern"]):
            kept["pattern"] = schema["pattern"]
        return _described(kept, schema)

    def object_keywords(self, schema: Schema, path: Path) -> Schema:
        members = self.members(schema, path)
        if not members and ("patternProperties" in schema or schema.get("additionalProperties") is not False):
            raise _cannot("an object with free keys, such as a dict field: use a list of key and value pairs")
        kept: Schema = {"properties": self.reduce_named(members, path), "additionalProperties": False}
        if "required" in schema:
            kept["required"] = [key for key in schema["required"] if key in kept["properties"]]
        return kept

    def array_keywords(self, schema: Schema, path: Path) -> Schema:
        prefix = schema.get("prefixItems", [])
        items = self.reduce_all([*prefix, schema.get("items", not prefix)], path)
        if not items:
            raise _cannot("an array that must be empty")
        least = {"minItems": min(int(schema["minItems"]), 1)} if "minItems" in schema else {}
        return {"items": any_of(items)} | least


def _described(kept: Schema, schema: Schema) -> Schema:
    """Put the constraints that were left out in the description, where the model may still heed them."""
    lost = {
        keyword: value
        for keyword, value in without(schema, "properties", "items", "additionalProperties").items()
        if keyword in (*CONSTRAINTS, "format") and kept.get(keyword) != value and not holds_reference(value)
    }
    if not lost:
        return kept
    note = f"Must also fit: {json.dumps(lost, ensure_ascii=False)}"
    return kept | {"description": f"{kept.get('description', '')}\n\n{note}".lstrip()}


_reduce = reduction(_ReplyReducer)


def for_anthropic(schema: Schema) -> Schema:
    """A reply schema within Anthropic's rules. Raises ValueError for free keys, `Any` and recursion."""
    return _reduce(schema)
