"""What `Annotated` and pydantic's `Field` say about a type. A constraint is enforced or refused."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from types import MappingProxyType
from typing import Any, NamedTuple

from .foreign import comes_from
from .values import NUMBERS, clip, is_multiple, not_json


class _Kind(NamedTuple):
    attribute: str
    holds: Callable[[Any, Any], object]
    reason: str
    keywords: Mapping[str, str]  # By the JSON type that has one.


def _on_numbers(keyword: str) -> dict[str, str]:
    return {"integer": keyword, "number": keyword}


def _on_sizes(prefix: str) -> dict[str, str]:
    return {"string": f"{prefix}Length", "array": f"{prefix}Items", "object": f"{prefix}Properties"}


# The classes of the annotated-types package, in which Field keeps its commonest constraints too.
_KINDS = MappingProxyType(
    {
        "Gt": _Kind("gt", operator.gt, "is not greater than", _on_numbers("exclusiveMinimum")),
        "Ge": _Kind("ge", operator.ge, "is less than", _on_numbers("minimum")),
        "Lt": _Kind("lt", operator.lt, "is not less than", _on_numbers("exclusiveMaximum")),
        "Le": _Kind("le", operator.le, "is greater than", _on_numbers("maximum")),
        "MultipleOf": _Kind("multiple_of", is_multiple, "is not a multiple of", _on_numbers("multipleOf")),
        "MinLen": _Kind("min_length", lambda v, n: len(v) >= n, "is shorter than", _on_sizes("min")),
        "MaxLen": _Kind("max_length", lambda v, n: len(v) <= n, "is longer than", _on_sizes("max")),
        "Predicate": _Kind("func", lambda v, holds: holds(v), "does not satisfy", {}),
    }
)


class Limit(NamedTuple):
    """One constraint. It is tested on the built value, since no keyword bounds a date or a Decimal."""

    kind: _Kind
    bound: Any

    def problem(self, built: object) -> str | None:
        bound = self.bound
        if isinstance(built, Decimal) and type(bound) is float:
            bound = Decimal(repr(bound))
        if built is None or self.kind.holds(built, bound):
            return None
        return f"{self.kind.reason} {getattr(bound, '__name__', bound)}"

    def shown_in(self, schema: dict[str, Any]) -> dict[str, Any]:
        if "anyOf" in schema:
            return schema | {"anyOf": [self.shown_in(branch) for branch in schema["anyOf"]]}
        keyword = self.kind.keywords.get(str(schema.get("type")))
        return schema | {keyword: self.bound} if keyword and type(self.bound) in NUMBERS else schema


class Notes(NamedTuple):
    """The metadata of one `Annotated`, sorted."""

    keywords: dict[str, Any]
    limits: list[Limit]
    #: All the constraints in their order, if any of them is one that only pydantic can enforce.
    for_pydantic: list[object]


def is_field(note: object) -> bool:
    return comes_from("pydantic", note) and hasattr(note, "default_factory")


def read_notes(metadata: Iterable[object], where: str) -> Notes:
    keywords: dict[str, Any] = {}
    limits, constraints = [], []
    for note in _flattened(metadata):
        name = type(note).__name__
        if isinstance(note, str):
            keywords["description"] = note
        elif is_field(note):
            given = {key: getattr(note, key) for key in ("title", "description", "examples")}
            keywords |= {key: value for key, value in given.items() if value and not not_json(value)}
            if isinstance(note.json_schema_extra, dict):
                keywords |= note.json_schema_extra
        elif isinstance(getattr(note, "documentation", None), str):
            keywords["description"] = note.documentation
        elif comes_from("pydantic", note) or hasattr(note, "__get_pydantic_core_schema__"):
            constraints.append(note)
        elif comes_from("annotated_types", note) and name in _KINDS:
            constraints.append(note)
            limits.append(Limit(_KINDS[name], getattr(note, _KINDS[name].attribute)))
        elif (comes_from("annotated_types", note) and name != "Unit") or comes_from("msgspec", note):
            raise ValueError(f"{where}: {clip(repr(note))} cannot be enforced")
    return Notes(keywords, [], constraints) if len(constraints) > len(limits) else Notes(keywords, limits, [])


def _flattened(metadata: Iterable[Any]) -> Iterator[Any]:
    for note in metadata:
        if is_field(note):
            yield note
            yield from _flattened(note.metadata)
            if (tag := note.discriminator) is not None:
                yield sys.modules["pydantic"].Discriminator(tag) if isinstance(tag, str) else tag
        elif hasattr(note, "__is_annotated_types_grouped_metadata__") and not comes_from("pydantic", note):
            yield from _flattened(note)
        else:
            yield note


def key_of(name: str, fields: Iterable[Any], where: str) -> str:
    """The JSON key of a parameter: its alias, if a Field gives it one."""
    for field in fields:
        if (alias := field.validation_alias or field.alias) is not None:
            if not isinstance(alias, str):
                raise ValueError(f"{where}: an alias must be a string, outside a pydantic model")
            name = alias
    return name


def default_of(field: Any, others: dict[str, Any]) -> object:
    if getattr(field, "default_factory_takes_validated_data", False):
        return field.default_factory(others)
    return field.get_default(call_default_factory=True)
