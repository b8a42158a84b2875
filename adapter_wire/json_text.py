"""JSON from elsewhere: parsed within bounds, and read without trusting its shape."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Callable
from json.scanner import make_scanner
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


def _scanner(**hooks: Any) -> Callable[[str, int], tuple[Any, int]]:
    """What `raw_decode` wraps. The wrapper alone is a tenth of what a streamed token costs."""
    return make_scanner(json.JSONDecoder(**hooks))  # type: ignore[arg-type]


_scan_uniquely = _scanner(
    parse_constant=_refuse_constant, parse_float=_finite_float, object_pairs_hook=_unique_keys
)
_scan = _scanner(parse_constant=_refuse_constant, parse_float=_finite_float)
_scan_leniently = _scanner()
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
        value, end = (_scan_leniently if lenient else _scan_uniquely if unique else _scan)(text, 0)
    except StopIteration as stop:
        raise json.JSONDecodeError("Expecting value", text, stop.value) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if end != len(text):
        raise ValueError(f"there is more after the value, at character {end}")
    return value


def dig(document: Any, *keys: str | int) -> Any:
    """The value under `keys`, or None where the document has another shape."""
    try:
        for key in keys:
            if document is None:  # most of what is looked for is absent, and an exception is slow
                return None
            document = document.get(key) if type(document) is dict else document[key]
    except (LookupError, TypeError):
        return None
    return document


def positive(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def text_of(value: object) -> str | None:
    return value if type(value) is str and value else None


def items_of(value: object) -> list[Any]:
    return value if type(value) is list else []
