"""Rewrite a pattern in the few forms that llama.cpp's grammar builder reads rightly.

It copies classes and escapes into the grammar unread, so `\\d` kills the runner. It also applies the
pattern to the JSON text and not to the string, so `.` would let a bare quote through.
"""

import re
import sys

from ..patterns import (
    ANYTHING,
    END,
    START,
    WORD,
    Assertion,
    Characters,
    Choice,
    Node,
    Ranges,
    Repeat,
    Series,
    common,
    inverse,
    merged,
    parse,
    spans,
    walk,
)

#: The grammar parser gives up at 2,000 repeats, and Ollama's runner then crashes.
MOST_REPEATS = 1500
_MOST_CHARACTERS = 4000
_ESCAPED = spans("\0\x1f", '"', "\\")
_SURROGATES = ((0xD800, 0xDFFF),)
_SHORT_ESCAPES = tuple(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))
# pydantic's \w takes the letters of every script. Held to ASCII, a model would write "Jos" for "José".
_WIDE_WORD = merged(WORD + spans("\xc0\u1fff", "\u3040\ud7ff", "\uf900\ufdff", "\U00020000\U0003ffff"))
_PLAIN = (
    r"(?a)\^(?:[\w ,:;/@#%&=<>!~'|)-]|\((?!\?)|\\\.(?![*+?{])|\[[\w ,.:;/@#%&=+*?!~'-]+\]"
    r"|(?:[*+?]|\{\d+,?\d*\})(?!\?))+\$"
)


class _Inexpressible(Exception):
    pass


def grammar_pattern(pattern: str) -> str | None:
    """A pattern that allows at least the same strings, or None if no useful one can be written."""
    try:
        node = parse(pattern, _WIDE_WORD)
    except ValueError:
        return None
    counted = sum(max(n.least, n.most or 1) - 1 for n in walk(node) if isinstance(n, Repeat))
    is_exact = counted < MOST_REPEATS
    try:
        choices = [_whole(part, is_exact) for part in (node.parts if isinstance(node, Choice) else [node])]
    except _Inexpressible:
        return None
    has_escapes = any(isinstance(n, Characters) and common(n.ranges, _ESCAPED) for n in walk(node))
    if is_exact and len(choices) == 1 and not has_escapes and re.fullmatch(_PLAIN, pattern):
        written = pattern
    else:
        written = f"^{choices[0]}$" if len(choices) == 1 else f"^({'|'.join(choices)})$"
    return written if len(written) <= _MOST_CHARACTERS else None


def literal_pattern(text: str) -> str | None:
    """A pattern for one string, as the builder mangles a constant that JSON writes with a backslash."""
    try:
        return f"^{''.join(_characters(spans(character)) for character in text)}$"
    except _Inexpressible:
        return None


def _whole(node: Node, is_exact: bool) -> str:
    padding = _characters(ANYTHING) + "*"
    before, after = ("" if _is_anchored(node, anchor) else padding for anchor in (START, END))
    return before + _write(node, is_exact) + after


def _is_anchored(node: Node, anchor: Assertion) -> bool:
    if isinstance(node, Choice):
        return all(_is_anchored(part, anchor) for part in node.parts)
    if isinstance(node, Series):
        return any(_is_anchored(part, anchor) for part in node.parts)
    return node == anchor


def _can_be_empty(node: Node) -> bool:
    if isinstance(node, Choice | Series):
        return (any if isinstance(node, Choice) else all)(map(_can_be_empty, node.parts))
    if isinstance(node, Repeat):
        return not node.least or _can_be_empty(node.part)
    return isinstance(node, Assertion)


def _write(node: Node, is_exact: bool) -> str:
    if isinstance(node, Assertion):  # Leaving one out only allows more.
        return ""
    if isinstance(node, Characters):
        return _characters(node.ranges)
    if isinstance(node, Series):
        return "".join(_write(part, is_exact) for part in node.parts)
    if isinstance(node, Choice):
        return f"({'|'.join(_write(part, is_exact) for part in node.parts)})"
    least, most = node.least, node.most
    if not is_exact and (most or least) > 1:
        least, most = min(least, 1), None
    if most == 0 or (most != 1 and _can_be_empty(node.part)):  # The grammar would be left-recursive.
        raise _Inexpressible
    part = _write(node.part, is_exact)
    short = {(0, 1): "?", (0, None): "*", (1, None): "+", (least, least): f"{{{least}}}"}
    count = short.get((least, most), f"{{{least},{most or ''}}}")
    return (part if isinstance(node.part, Characters | Choice) else f"({part})") + count


def _characters(ranges: Ranges) -> str:
    """One character of a string, as JSON writes it."""
    bare = common(ranges, inverse(_ESCAPED + _SURROGATES))
    letters = [letter for character, letter in _SHORT_ESCAPES if common(ranges, spans(character))]
    choices = [_class(bare)] if bare else []
    if letters:
        choices.append(_class(spans("\\")) + _class(spans(*letters)))
    if not choices:
        raise _Inexpressible
    return f"({'|'.join(choices)})" if letters else choices[0]


def _class(ranges: Ranges) -> str:
    is_negated = ranges[-1][1] == sys.maxunicode
    listed = common(inverse(ranges), inverse(_SURROGATES)) if is_negated else ranges
    members = "".join(_member(a) if a == b else f"{_member(a)}-{_member(b)}" for a, b in listed)
    if len(members) == 1 and members.isascii() and members.isalnum() and not is_negated:
        return members
    return f"[{'^' * is_negated}{members}]"


def _member(code: int) -> str:
    character = chr(code)
    if code > 0xFFFF or (" " <= character <= "~" and character not in '"\\[]^-'):
        return character
    return rf"\x{code:02x}" if code < 256 else rf"\u{code:04x}"
