"""What every reduction does: follow references, merge `allOf`, and stay within a size."""

import json
import marshal
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

from ..cache import SchemaCache
from ..keywords import CONSTRAINTS, is_well_formed, modern
from ..references import References
from ..values import identity

Schema = dict[str, Any]

UNIONS = ("oneOf", "anyOf")
_DEPTHS = (100, 12, 8, 6, 4, 3, 2, 1, 0)
_MOST_UNROLLED = 2
_SPARE_BYTES = 30_000
_NAMING = ("$defs", "definitions", "$id", "$anchor", "$dynamicAnchor")
_SHORT_BOUNDS = (("ge", "minimum"), ("le", "maximum"), ("gt", "exclusiveMinimum"), ("lt", "exclusiveMaximum"))


class TooLarge(Exception):
    """The reduction is tried again, less deep."""


class Path(NamedTuple):
    """How a subschema was reached: how far down, and through which inlined references."""

    depth: int = 0
    inlined: tuple[str, ...] = ()


def holds_reference(value: object) -> bool:
    return isinstance(value, dict | list) and '"$ref":' in json.dumps(value)


def types_of(schema: Schema) -> list[str]:
    names = schema.get("type", [])
    return names if isinstance(names, list) else [names]


def notes_of(schema: Schema) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword not in CONSTRAINTS}


def without(schema: Schema, *keywords: str) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def any_of(schemas: list[Any]) -> Any:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


class Reducer:
    """Walks one schema. A subclass writes each part in its server's terms. None means that nothing fits."""

    keeps_references = False

    def __init__(self, source: References, most_depth: int, most_bytes: int) -> None:
        self.source, self.most_depth, self.bytes_left = source, most_depth, most_bytes
        self.pointers: dict[str, str] = {}
        self.definitions: dict[str, Schema] = {}
        self.taken_names: set[str] = set()

    def write(self, schema: Schema, path: Path) -> Schema | None:
        """Reduce a schema that has no `$ref`, `allOf` or `nullable` of its own."""
        raise NotImplementedError

    def outline(self, schema: Schema) -> Schema:
        """What stands for a schema that is too deep, or that would repeat itself for ever."""
        return {keyword: schema[keyword] for keyword in ("type", "description") if keyword in schema}

    def can_name(self, name: str) -> bool:
        return name.isascii() and name.isidentifier()

    def document(self) -> Schema:
        return (self.reduce(self.source.root, Path()) or self.outline({})) | self.definitions

    def reduce(self, schema: object, path: Path) -> Schema | None:
        flat, path = self.flatten(schema, path, keep_reference=self.keeps_references and path.depth > 0)
        if flat is None:
            return None
        if path.depth >= self.most_depth:
            return self.outline(flat)
        path = Path(path.depth + 1, path.inlined)
        return self.refer(flat, path) if "$ref" in flat else self.write(flat, path)

    def reduce_all(self, schemas: Iterable[object], path: Path) -> list[Schema]:
        return [reduced for schema in schemas if (reduced := self.reduce(schema, path)) is not None]

    def reduce_named(self, schemas: Schema, path: Path) -> Schema:
        return {key: r for key, schema in schemas.items() if (r := self.reduce(schema, path)) is not None}

    def refer(self, schema: Schema, path: Path) -> Schema:
        place = schema["$ref"]
        if place not in self.pointers:
            folder, _, name = place.removeprefix("#/").partition("/")
            taken = self.taken_names
            if folder not in ("$defs", "definitions") or name in taken or not self.can_name(name):
                folder, name = "$defs", f"Part{len(taken)}"
                while name in taken or not self.can_name(name):
                    name += "x"
            taken.add(name)
            self.pointers[place] = f"#/{folder}/{name}"
            members = self.definitions.setdefault(folder, {})
            members[name] = {}
            members[name] = self.reduce(self.source.targets[place], Path(path.depth)) or self.outline({})
        return schema | {"$ref": self.pointers[place]}

    def flatten(self, raw: object, path: Path, keep_reference: bool = False) -> tuple[Schema | None, Path]:
        if not isinstance(raw, dict):
            return None if raw is False else {}, path
        schema = self.own_keywords(raw)
        if schema.pop("nullable", False):
            schema = _or_null(schema)
        parts = schema.pop("allOf", [])
        if (place := schema.pop("$ref", None)) in self.source.targets:
            is_endless = path.inlined.count(place) >= _MOST_UNROLLED
            if keep_reference and (is_endless or not (parts or CONSTRAINTS & schema.keys())):
                return {"$ref": place} | notes_of(schema), path
            target = self.source.targets[place]
            parts = [self.outline(target) if is_endless else target, *parts]
            path = Path(path.depth, (*path.inlined, place))
        inlined = path.inlined
        for part in parts:
            flat, below = self.flatten(part, path)
            inlined += below.inlined[len(path.inlined) :]
            if flat is None or (both := _merge(schema, flat)) is None:
                return None, path
            schema = both
        return schema, Path(path.depth, inlined)

    def own_keywords(self, raw: Schema) -> Schema:
        schema = {
            keyword: value
            for keyword, value in modern(raw, self.source.draft).items()
            if is_well_formed(keyword, value)
            and (keyword not in _NAMING or (keyword == "$id" and raw is self.source.root))
            and (keyword in CONSTRAINTS or not holds_reference(value))
            and (keyword not in ("description", "title", "format") or isinstance(value, str))
        }
        for short, keyword in _SHORT_BOUNDS:
            if short in schema:
                schema.setdefault(keyword, schema.pop(short))
        self.bytes_left -= 10 + len(str(without(schema, "properties", "items", "allOf", *UNIONS)))
        self.bytes_left -= sum(len(key) + 4 for key in schema.get("properties", ()))
        if self.bytes_left >= 0:
            return schema
        if self.most_depth:
            raise TooLarge
        return {}  # The last try must end in something.

    def branches(self, schema: Schema, keyword: str, path: Path) -> list[Schema]:
        """A union's members, each with the constraints that stand beside the union."""
        beside = {key: value for key, value in schema.items() if key in CONSTRAINTS and key != keyword}
        return self.reduce_all([{"allOf": [beside, b]} if beside else b for b in schema[keyword]], path)

    def members(self, schema: Schema, path: Path) -> Schema:
        """An object's properties, with each key that only a condition or `required` names."""
        properties = dict(schema.get("properties", {}))
        needed = [*schema.get("required", ()), *chain(*schema.get("dependentRequired", {}).values())]
        optional = [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()]
        optional += [branch for keyword in UNIONS for branch in schema.get(keyword, ())]
        found: dict[str, list[Any]] = {}
        for flat, below in (self.flatten(part, path) for part in optional if part):
            for key, member in self.members(flat or {}, below).items():
                if member not in found.setdefault(key, []):
                    found[key].append(member)
        other = "patternProperties" in schema or schema.get("additionalProperties", True)
        for key in (*found, *needed):
            typed = [member for member in found.get(key, ()) if member is not True]
            properties.setdefault(key, any_of(typed) if typed and other is not False else other)
        return properties

    def as_parameters(self, schema: Schema, path: Path) -> Schema:
        """A tool's parameters as one object, since chat templates look no further than its properties."""
        if any(keyword in schema for keyword in UNIONS):
            schema = without(schema, *UNIONS) | {"type": "object", "properties": self.members(schema, path)}
        return schema | {"type": "object"} if isinstance(schema.get("type"), list) else schema


def _or_null(schema: Schema) -> Schema:
    if "type" in schema and not schema.keys() & {"enum", "const", "$ref", "allOf", *UNIONS}:
        return schema | {"type": list(dict.fromkeys([*types_of(schema), "null"]))}
    constraints = {key: value for key, value in schema.items() if key in CONSTRAINTS or key == "format"}
    return {"anyOf": [constraints, {"type": "null"}]} | without(schema, *constraints)


def _merge(first: Schema, second: Schema) -> Schema | None:
    """One schema that allows all that both do. Where two keywords cannot be joined, the first stands."""
    both = second | first
    if first.keys() & CONSTRAINTS and second.keys() & CONSTRAINTS:  # What these see would change.
        both = without(both, "unevaluatedProperties", "unevaluatedItems")
    for keyword in first.keys() & second.keys() & CONSTRAINTS:
        one, other = first[keyword], second[keyword]
        if keyword == "type":
            mine, theirs = (_with_integer(types_of(schema)) for schema in (first, second))
            names = [name for name in mine if name in theirs]
            names = [name for name in names if name != "integer" or "number" not in names]
            if not names:
                return None
            both[keyword] = names[0] if len(names) == 1 else names
        elif keyword == "enum":
            allowed = set(map(identity, other))
            both[keyword] = [value for value in one if identity(value) in allowed]
        elif keyword == "required":
            both[keyword] = list(dict.fromkeys(one + other))
        elif keyword in ("properties", "patternProperties"):
            both[keyword] = one | {k: {"allOf": [one[k], v]} if k in one else v for k, v in other.items()}
        elif keyword == "prefixItems":
            both[keyword] = max(one, other, key=len)
        elif keyword in ("items", "additionalProperties"):
            both[keyword] = {"allOf": [one, other]} if one is not False and other is not False else False
        elif keyword.startswith(("min", "exclusiveMin")):
            both[keyword] = max(one, other)
        elif keyword.startswith(("max", "exclusiveMax")):
            both[keyword] = min(one, other)
    return both


def _with_integer(names: list[str]) -> list[str]:
    return list(dict.fromkeys([*names, "integer"])) if "number" in names else names


def reduction(kind: type[Reducer]) -> Callable[[Schema], Schema]:
    """A cached function that reduces a schema, and returns the very same dict if it needs no change."""

    def reduce_text(text: str) -> bytes:
        source = References(json.loads(text))
        for depth in _DEPTHS:
            try:
                reduced = kind(source, depth, _SPARE_BYTES + 4 * len(text)).document()
            except (TooLarge, RecursionError):
                continue
            return b"" if reduced == json.loads(text) else marshal.dumps(json.loads(json.dumps(reduced)))
        raise ValueError("the schema is nested too deeply")

    cache = SchemaCache(reduce_text)
    # Kept as bytes, so that a caller who edits the result does not edit the cache.
    return lambda schema: marshal.loads(changed) if (changed := cache.get(schema)) else schema
