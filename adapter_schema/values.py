"""JSON values: their kinds, when two are equal, and how one is shown in a message."""

import json
import math
import types
import typing
from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

NULL = type(None)
NUMBERS = (int, float)
SCALARS = (NULL, bool, int, float, str)
KINDS = (*SCALARS, list, dict)
TYPE_NAMES: Mapping[type, str] = types.MappingProxyType(
    dict(zip(KINDS, ("null", "boolean", "integer", "number", "string", "array", "object"), strict=True))
)


class Failure(NamedTuple):
    """Why a value does not fit. It is worded only at the end, since a union discards most failures."""

    value: object
    reason: str = ""
    expected: tuple[str, ...] = ()  # In place of a reason: what would fit, which a union can merge.
    is_constant: bool = False
    path: tuple[str | int, ...] = ()

    def under(self, key: str | int) -> "Failure":
        return Failure(self.value, self.reason, self.expected, self.is_constant, (key, *self.path))

    def __str__(self) -> str:
        reason = self.reason or f"is not {' or '.join(self.expected)}"
        return f"{show_path(self.path)}: {show(self.value)} {clip(reason, 200)}"


def show_path(keys: Iterable[str | int]) -> str:
    path = "".join(f".{clip(key)}" if _is_name(key) else f"[{show(key)}]" for key in keys)
    return f"${path}" if len(path) <= 120 else f"${path[:40]}...{path[-77:]}"


def _is_name(key: object) -> typing.TypeGuard[str]:
    return isinstance(key, str) and key.isidentifier()


def clip(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quote(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return clip(text if text.isprintable() else json.dumps(value))


def show(value: object) -> str:
    if type(value) not in SCALARS:
        return f"the {TYPE_NAMES.get(type(value), type(value).__name__)}"
    if isinstance(value, int) and value.bit_length() > 1000:  # Python refuses to print very long integers.
        return "a huge integer"
    return quote(value[:100] if isinstance(value, str) else value)


def not_json(value: Any) -> Failure | None:
    """Find what no keyword could judge. `1e999` is among it: parsing it as inf has lost the number."""
    kind = type(value)
    if kind is list or kind is dict:
        for key, item in enumerate(value) if kind is list else value.items():
            if kind is dict and type(key) is not str:
                return Failure(value, "has a key that is not a string")
            if type(item) is not str and (failure := not_json(item)):
                return failure.under(key)
    elif kind is float and not math.isfinite(value):
        return Failure(value, "is not a finite number")
    elif kind not in SCALARS:
        return Failure(value, "is not a JSON value")
    return None


def exact(number: float) -> float:
    """The number that the JSON text meant: 1e23 is 10**23, which the nearest float is not."""
    return int(Decimal(repr(number))) if type(number) is float and abs(number) >= 2**53 else number


def _ratio(number: float) -> tuple[int, int]:
    return (Decimal(repr(number)) if type(number) is float else number).as_integer_ratio()


def is_multiple(number: float, step: float) -> bool:
    (numerator, denominator), (step_numerator, step_denominator) = _ratio(number), _ratio(step)
    return numerator * step_denominator % (denominator * step_numerator) == 0


def is_integer(value: object) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def identity(value: Any) -> Hashable:
    """A key that is equal exactly when JSON values are: 1 is 1.0 but not true."""
    kind = type(value)
    if kind in NUMBERS:
        # As text, because integers that share a hash are easy to list and would make a set quadratic.
        return "number", hex(int(exact(value))) if is_integer(value) else value.hex()
    if kind is list:
        return "array", *map(identity, value)
    if kind is dict:
        return frozenset(zip(value, map(identity, value.values()), strict=True))
    return typing.cast(Hashable, value)


def encode_schema(schema: object) -> str:
    def as_dict(value: object) -> dict[Any, Any]:
        if not isinstance(value, Mapping):
            raise TypeError(f"it holds a {type(value).__name__}")
        return dict(value)

    try:
        return json.dumps(schema, allow_nan=False, default=as_dict)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
