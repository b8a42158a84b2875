"""Text that came from elsewhere: read as JSON, made safe to show, and cleared of keys."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

REDACTED = "[redacted]"
# Shorter keys, such as the customary "ollama", are also ordinary words.
DISTINCTIVE_SECRET = 8
_CLIPPED_SECRET = 12
_SECRET_HEADER_WORDS = ("auth", "key", "token", "secret", "cookie", "password")
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"}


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


def printable(text: str) -> str:
    """Spell out the control characters that a terminal would obey, and what it cannot encode.

    Newlines and tabs stay.
    """
    return text.translate(_CONTROLS).encode("utf-8", "backslashreplace").decode()


def one_line(text: str, limit: int = 500) -> str:
    line = printable(" ".join(text[:limit].split()))
    return line + "..." if len(text) > limit else line


def secrets_in(headers: Iterable[tuple[str, str]]) -> list[str]:
    """The credentials among these headers, longest first, also as JSON or a URL would spell them."""
    from urllib.parse import quote

    found = set()
    for name, value in headers:
        if any(word in name.lower() for word in _SECRET_HEADER_WORDS):
            secret = value.split(" ", 1)[-1] if name.lower().endswith("authorization") else value
            escaped = dump_json(secret)[1:-1]
            as_go = re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escaped)
            found |= {secret, escaped, as_go, escaped.replace("/", "\\/"), quote(secret), quote(secret, "")}
    return sorted(found - {""}, key=len, reverse=True)


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= DISTINCTIVE_SECRET:
            text = text.replace(secret, REDACTED)
            if len(secret) > _CLIPPED_SECRET:  # a message may quote only its start
                text = re.sub(rf"{re.escape(secret[:_CLIPPED_SECRET])}[\w+/=-]*(?=\.\.\.)", REDACTED, text)
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", REDACTED, text)
    return text
