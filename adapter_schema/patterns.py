"""Parse an ECMA-262 pattern, as JSON Schema means it, into a tree."""

import itertools
import re
import sys
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType

from .values import clip

Ranges = tuple[tuple[int, int], ...]  # Of code points: inclusive, sorted and apart.


@dataclass(frozen=True)
class Characters:
    ranges: Ranges


@dataclass(frozen=True)
class Series:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    part: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Assertion:
    """A test of a position: `^`, `$`, `b` for a word boundary, or `part` lying `ahead` or `behind`."""

    kind: str
    is_negated: bool = False
    part: "Node" = Series(())


Node = Characters | Series | Choice | Repeat | Assertion
START, END = Assertion("^"), Assertion("$")


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    found: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if found and low <= found[-1][1] + 1:
            found[-1] = found[-1][0], max(high, found[-1][1])
        else:
            found.append((low, high))
    return tuple(found)


def inverse(ranges: Ranges) -> Ranges:
    gaps = itertools.pairwise(((-1, -1), *ranges, (sys.maxunicode + 1, 0)))
    return tuple((end + 1, start - 1) for (_, end), (start, _) in gaps if start - end > 1)


def common(first: Ranges, second: Ranges) -> Ranges:
    return inverse(merged(inverse(first) + inverse(second)))


def spans(*texts: str) -> Ranges:
    """Ranges from single characters, and from pairs of a first and a last."""
    return merged((ord(text[0]), ord(text[-1])) for text in texts)


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Series | Choice):
        for part in node.parts:
            yield from walk(part)
    elif isinstance(node, Repeat | Assertion):
        yield from walk(node.part)


ANYTHING = inverse(())
WORD = spans("09", "AZ", "_", "az")
_SPACE = spans("\t\r", "\u2000\u200a", *" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")
_DOT = inverse(spans(*"\n\r\u2028\u2029"))
_CONTROLS = MappingProxyType(dict(zip("tnvfrb0", "\t\n\v\f\r\b\0", strict=True)))
# \A, \z and \Z are not ECMA-262, but Python, Go and Rust programs write them.
_ASSERTIONS = MappingProxyType(
    {"^": START, r"\A": START, "$": END, r"\z": END, r"\Z": END}
    | {r"\b": Assertion("b"), r"\B": Assertion("b", is_negated=True)}
)
_LONG_CATEGORIES = MappingProxyType(
    {"Letter": "L", "Lowercase_Letter": "Ll", "Uppercase_Letter": "Lu", "Mark": "M", "Number": "N"}
    | {"Decimal_Number": "Nd", "digit": "Nd", "Punctuation": "P", "Symbol": "S", "Separator": "Z"}
)
_ATOM = (
    r"(?:\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[ux]\{[\da-fA-F]{1,6}\}|\\u[\da-fA-F]{4}|\\x[\da-fA-F]{2}"
    r"|\\[pP](?:\{[\w=]+\}|[A-Z])|\\c[a-zA-Z]|\\0\d|\\?.)"
)
_TOKEN = (
    r"(?sa)(?P<set>\[(?:\\.|[^\\\]])*\])|(?P<open>\((?:\?(?:[:=!]|<[=!]|P?<\w+>)|(?!\?)))"
    rf"|(?P<repeat>(?:[*+?]|\{{\d+,?\d*\}})\??)|(?P<unsupported>\(\?.?|\{{,\d*\}}|\[)|{_ATOM}"
)
_MOST_CHARACTERS = 20_000
_MOST_DEPTH = 40


def parse(pattern: str, word: Ranges = WORD) -> Node:
    r"""Raises ValueError for what is malformed or cannot be matched. `word` is what `\w` stands for."""
    if len(pattern) > _MOST_CHARACTERS:
        raise ValueError(f"it is longer than {_MOST_CHARACTERS} characters")
    flags = found[0] if (found := re.match(r"\(\?[isu]+\)", pattern)) else ""
    groups: list[tuple[str, list[list[Node]]]] = [("", [[]])]  # Each open group, and its alternatives.
    can_repeat = False
    for match in re.finditer(_TOKEN, pattern[len(flags) :]):
        token, kind, parts = match[0], match.lastgroup, groups[-1][1][-1]
        if kind == "unsupported" or (kind == "set" and re.search(r".\[:\^?\w+:\]", token)):
            raise ValueError(f"{clip(token)} is not supported")
        if kind == "repeat":
            if not can_repeat:
                raise ValueError(f"{clip(token)} has nothing to repeat")
            parts.append(_repeat(parts.pop(), token))
        elif kind == "open":
            groups.append((token, [[]]))
            if len(groups) > _MOST_DEPTH:
                raise ValueError("its groups are nested too deeply")
        elif token == "|":
            groups[-1][1].append([])
        elif token == ")":
            if len(groups) == 1:
                raise ValueError("a ) closes no group")
            group = _group(*groups.pop())
            groups[-1][1][-1].append(group)
        else:
            parts.append(_ASSERTIONS.get(token) or Characters(_characters(token, flags, word)))
        can_repeat = kind not in ("repeat", "open") and token != "|" and token not in _ASSERTIONS
    if len(groups) > 1:
        raise ValueError("a group is not closed")
    return _group(*groups[0])


def _group(opening: str, alternatives: list[list[Node]]) -> Node:
    choices = tuple(parts[0] if len(parts) == 1 else Series(tuple(parts)) for parts in alternatives)
    node = choices[0] if len(choices) == 1 else Choice(choices)
    if opening.endswith(("=", "!")):
        return Assertion("behind" if "<" in opening else "ahead", opening.endswith("!"), node)
    return node


def _repeat(part: Node, token: str) -> Repeat:
    """Laziness is ignored: it changes where a match ends, but not whether there is one."""
    if token[0] != "{":
        return Repeat(part, int(token[0] == "+"), 1 if token[0] == "?" else None)
    counts = token.strip("{}?").split(",")
    least, most = int(counts[0]), int(counts[-1]) if counts[-1] else None
    if (most is not None and most < least) or max(least, most or 0) >= 2**31:
        raise ValueError(f"{clip(token)} is out of order or too large")
    return Repeat(part, least, most)


def _characters(token: str, flags: str, word: Ranges) -> Ranges:
    if token == ".":
        return ANYTHING if "s" in flags else _DOT
    is_negated = token.startswith("[^")
    ranges: list[tuple[int, int]] = []
    if token[0] != "[":
        ranges += _atom(token, word)
    else:
        for ends in re.findall(f"(?sa)({_ATOM})(?:-({_ATOM}))?", token[1 + is_negated : -1]):
            ranges += _range(*(_atom(end, WORD if is_negated else word) for end in ends if end))
    if "i" in flags:
        pairs = _case_pairs()
        for low, high in merged(ranges):
            ranges += [(b, b) for _, b in pairs[bisect_left(pairs, (low,)) : bisect_left(pairs, (high + 1,))]]
    return inverse(merged(ranges)) if is_negated else merged(ranges)


def _range(first: Ranges, last: Ranges | None = None) -> Ranges:
    if last is None:
        return first
    if any(end[0][0] != end[-1][1] for end in (first, last)):  # As in [\w-.], where the dash is itself.
        return first + spans("-") + last
    if first > last:
        raise ValueError("a range of characters is out of order")
    return ((first[0][0], last[0][0]),)


def _atom(atom: str, word: Ranges) -> Ranges:
    """One character or escape."""
    if atom != "\\" and (len(atom) == 1 or (len(atom) == 2 and not atom[1].isalnum())):
        return spans(atom[-1])
    letter, rest = atom[1:2], atom[2:].strip("{}")
    if letter in ("d", "s", "w"):
        return {"d": spans("09"), "s": _SPACE, "w": word}[letter]
    if letter in ("D", "S", "W", "P"):
        return inverse(_atom(f"\\{letter.lower()}{atom[2:]}", WORD))
    if letter in _CONTROLS and not rest:
        return spans(_CONTROLS[letter])
    if letter == "c" and rest:
        return spans(chr(ord(rest) % 32))
    if letter == "p" and rest:
        name = rest.removeprefix("General_Category=").removeprefix("gc=")
        if ranges := _categories().get(_LONG_CATEGORIES.get(name, name)):
            return ranges
    if letter in ("u", "x") and re.fullmatch(r"[0-9a-fA-F]+(\\u[0-9a-fA-F]+)?", rest):
        units = "".join(chr(int(code, 16)) for code in rest.split("\\u"))
        return spans(units.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))
    raise ValueError(f"{clip(atom)} is not supported")


@cache
def _categories() -> dict[str, Ranges]:
    found: dict[str, list[tuple[int, int]]] = {}
    low = 0
    for name, run in itertools.groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        high = low + len(list(run))
        for key in (name, name[0]):
            found.setdefault(key, []).append((low, high - 1))
        low = high
    return {name: merged(ranges) for name, ranges in found.items()}


@cache
def _case_pairs() -> list[tuple[int, int]]:
    """Each letter with its other case. No plane past the second has one."""
    pairs = ((letter, letter.swapcase()) for letter in map(chr, range(0x20000)))
    return [(ord(a), ord(b)) for a, b in pairs if a != b and b.swapcase() == a and len(b) == 1]
