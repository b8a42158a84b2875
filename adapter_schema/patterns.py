"""ECMA-262 patterns, as JSON Schema means them."""

import json
import re
import types

from .values import clip

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACE = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
_CLASS_ESCAPES = types.MappingProxyType(
    {r"\s": _SPACE, r"\S": _NOT_SPACE, r"\d": r"\d", r"\D": r"\D", r"\w": r"\w", r"\W": r"\W"}
)
_PATTERN_SYNTAX = types.MappingProxyType(
    {token: token for token in ("^", "|", "(", ")", "(?:", "(?=", "(?!", "(?<=", "(?<!", r"\b")}
    | {"$": r"\Z", ".": r"[^\n\r\u2028\u2029]", r"\B": r"(?!\b)", "[]": r"[^\d\D]", "[^]": r"[\d\D]"}
)
_ATOM = (
    r"(?:\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\{[\da-fA-F]{1,6}\}|\\u[\da-fA-F]{4}|\\x[\da-fA-F]{2}"
    r"|\\c[a-zA-Z]|\\0\d|\\?.)"
)
_PATTERN_TOKEN = (
    r"(?P<set>\[(?:\\.|[^\\\]])*\])|(?P<named>\(\?P?<\w+>)|(?P<repeat>(?:[*+?]|\{\d+,?\d*\})[?+]?)"
    rf"|(?P<unsupported>\(\?(?![:=!]|<[=!]).?|\{{,\d*\}}|\[)|\(\?<?.|{_ATOM}"
)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile an ECMA-262 pattern so that Python matches the same strings, or raise re.error."""
    return re.compile(re.sub(_PATTERN_TOKEN, _translate_token, pattern, flags=re.ASCII | re.DOTALL), re.ASCII)


def _translate_token(match: re.Match[str]) -> str:
    token, kind = match[0], match.lastgroup
    if token in _PATTERN_SYNTAX:
        return _PATTERN_SYNTAX[token]
    is_possessive = kind == "repeat" and token[1:].endswith("+")
    is_posix_class = kind == "set" and re.search(r".\[:\w+:\]", token)
    if kind == "unsupported" or is_possessive or is_posix_class:
        raise re.error(f"{clip(token)} is not supported")
    if kind == "named":
        return "("
    if kind == "repeat":
        return token
    if kind == "set":
        opening = "[^" if token[1] == "^" else "["
        ranges = re.findall(f"({_ATOM})(?:-({_ATOM}))?", token[len(opening) : -1], re.ASCII | re.DOTALL)
        return f"{opening}{''.join(_translate_range(*ends) for ends in ranges)}]"
    return f"[{_translate_atom(token)}]"


def _translate_range(low: str, high: str) -> str:
    if not high:
        return _translate_atom(low)
    dash = r"\-" if low in _CLASS_ESCAPES or high in _CLASS_ESCAPES else "-"
    return _translate_atom(low) + dash + _translate_atom(high)


def _translate_atom(atom: str) -> str:
    """One character or escape, as it is written inside a Python character class."""
    if atom in _CLASS_ESCAPES:
        return _CLASS_ESCAPES[atom]
    if atom in (r"\t", r"\n", r"\v", r"\f", r"\r", r"\b", r"\0"):
        return r"\x00" if atom == r"\0" else atom
    if atom != "\\" and (len(atom) == 1 or (len(atom) == 2 and not atom[1].isalnum())):
        return re.escape(atom[-1])
    if re.fullmatch(r"\\c.", atom):
        return rf"\x{ord(atom[2]) % 32:02x}"
    if re.fullmatch(r"(\\u[0-9a-fA-F]{4}){2}", atom):
        return re.escape(str(json.loads(f'"{atom}"')))  # JSON joins a surrogate pair the same way.
    if code := re.fullmatch(r"\\[ux]\{?([0-9a-fA-F]+)\}?", atom):
        return rf"\U{int(code[1], 16):08x}"
    raise re.error(f"{atom} is not supported")
