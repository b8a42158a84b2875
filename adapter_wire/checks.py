"""Checks of a caller's values that several parts of a request share. Each names the field at fault."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .json_text import dump_json


def check_number(name: str, value: Any, kinds: Any, least: float, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, kinds) or not least <= value <= most:
        what = "a whole number" if kinds is int else "a number"
        raise ValueError(f"{name}: expected {what} from {least} to {most}, not {value!r}")


def check_text(name: str, text: Any) -> None:
    if not isinstance(text, str):
        raise ValueError(f"{name}: expected a string, not {type(text).__name__}")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:  # servers replace a lone surrogate, or fail on it
            raise ValueError(f"{name}: character {error.start} is not valid Unicode") from None


def check_sequence(name: str, items: Any) -> None:
    if not isinstance(items, (tuple, list, Sequence)) or isinstance(items, (str, bytes)):
        raise ValueError(f"{name}: expected a list or tuple, not {type(items).__name__}")


def check_object(name: str, value: Any) -> None:
    try:
        if not isinstance(value, (dict, Mapping)):
            raise TypeError(f"it is a {type(value).__name__}")
        dump_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{name}: expected a JSON object ({error})") from None


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name}: expected True or False, not {value!r}")
