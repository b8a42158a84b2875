"""JSON from elsewhere: parsed within bounds, and read without trusting its shape."""

from __future__ import annotations

import json
import sys
from typing import Any


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _finite_float(text: str) -> float:
    if abs(number := float(text)) > sys.float_info.max:
        raise ValueError("a number is too large for a float")
    return number


_decode_prefix = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_finite_float).raw_decode
_decode_prefix_leniently = json.JSONDecoder().raw_decode
dump_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def load_json(text: str, lenient: bool = False) -> Any:
    """Parse JSON. Anything else, however deep or dense, is a ValueError.

    `lenient` lets NaN and Infinity by, which servers put in fields that nobody reads, such as timings.
    """
    # Each value costs up to 50 times its text, so a small reply could otherwise fill the memory.
    if len(text) > 2_000_000 and (text.count("[") + text.count("{") > 1e6 or text.count(",") > 4e6):
        raise ValueError("it holds millions of values")
    text = text.strip()
    try:
        value, end = (_decode_prefix_leniently if lenient else _decode_prefix)(text)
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
