"""Text from elsewhere, made safe to show and cleared of keys."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import quote

from .json_text import dump_json

REDACTED = "[redacted]"
# Shorter keys, such as the customary "ollama", are also ordinary words.
DISTINCTIVE_SECRET = 8
_CLIPPED_SECRET = 12
_SECRET_HEADER_WORDS = ("auth", "key", "token", "secret", "cookie", "password")
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"}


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
    found = set()
    for name, value in headers:
        if any(word in name.lower() for word in _SECRET_HEADER_WORDS):
            secret = value.split(" ", 1)[-1] if name.lower().endswith("authorization") else value
            escaped = dump_json(secret)[1:-1]
            as_go = re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escaped)
            found |= {secret, escaped, as_go, escaped.replace("/", "\\/"), quote(secret), quote(secret, "")}
    return sorted(found - {""}, key=len, reverse=True)


def distinctive_keys(headers: Iterable[tuple[str, str]]) -> list[str]:
    """Keys that cannot be ordinary words, so that removing them from prompts and answers loses nothing."""
    return [secret for secret in secrets_in(headers) if len(secret) >= DISTINCTIVE_SECRET]


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= DISTINCTIVE_SECRET:
            text = text.replace(secret, REDACTED)
            if len(secret) > _CLIPPED_SECRET:  # a message may quote only its start
                text = re.sub(rf"{re.escape(secret[:_CLIPPED_SECRET])}[\w+/=-]*(?=\.\.\.)", REDACTED, text)
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", REDACTED, text)
    return text
