"""Reports for people: wrapped lines, counts and a legend."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Collection, Iterable, Mapping

from adapter_wire.redaction import one_line

from .terminal import paint

_WIDEST = 100


def wrapped(text: str, indent: int = 0, colour: str | None = None, hang: int = 2) -> str:
    """No word is split, so a name can be copied. The first word gets the colour."""
    lines = textwrap.fill(
        one_line(text, len(text)),
        min(shutil.get_terminal_size().columns, _WIDEST),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
    first = "".join(lines.split()[:1])
    return lines.replace(first, paint(first, colour), 1)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def legend(meanings: Mapping[str, str], shown: Collection[str]) -> str:
    """What the terms in `shown` mean."""
    terms = [wrapped(f"{term}: {meaning}", 2) for term, meaning in meanings.items() if term in shown]
    return "\n".join(["Legend:", *terms]) if terms else ""


def paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
