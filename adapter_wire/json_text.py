"""JSON from elsewhere: parsed within bounds, and read without trusting its shape."""

from __future__ import annotations

import json
import sys
from collections import Counter
from typing import Any


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _finite_float(text: str) -> float:
    if abs(number := float(text)) > sys.float_info.max:
        raise ValueError("a number is too large for a float")
    return number


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated!r} is repeated")
    return members


_decode_prefix_uniquely = json.JSONDecoder(
    parse_constant=_refuse_constant, parse_float=_finite_float, object_pairs_hook=_unique_keys
).raw_decode
_decode_prefix = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_finite_float).raw_decode
_decode_prefix_leniently = json.JSONDecoder().raw_decode
dump_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def load_json(text: str, lenient: bool = False, *, unique: bool = False) -> Any:
    """Parse JSON. Anything else, however deep or dense, is a ValueError.

    `lenient` lets NaN and Infinity by, which servers put in fields that nobody reads, such as timings.
    `unique` refuses a repeated key, whose first value would be dropped unseen.
    """
    # Each value costs up to 50 times its text, so a small reply could otherwise fill the memory.
    if len(text) > 2_000_000 and (text.count("[") + text.count("{") > 1e6 or text.count(",") > 4e6):
        raise ValueError("it holds millions of values")
    text = text.strip()
    try:
        decode = (
            _decode_prefix_leniently if lenient else _decode_prefix_uniquely if unique else _decode_prefix
        )
        value, end = decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if end != len(text):
        raise ValueError(f"there is more after the value, at character {end}")
    return value


def dig(document: Any, *keys: str | int) -> Any:
    """The value under `keys`, or None where the document has another shape."""
    try:
        for key in keys:
            document = document[key]
    except (LookupError, TypeError):
        return None
    return document


def positive(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def text_of(value: object) -> str | None:
    return value if type(value) is str and value else None


def items_of(value: object) -> list[Any]:
    return value if type(value) is list else []
