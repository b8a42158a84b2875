"""What a tool returns, as the JSON text that the model reads."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Awaitable, KeysView, Mapping, Set, ValuesView
from dataclasses import fields, is_dataclass
from enum import Enum
from os import PathLike
from typing import Any

from .shapes import is_shaped

_SCALARS = (str, int, float, type(None))
# By name, so that importing this module does not import theirs.
_WRITTEN_AS_TEXT = {"decimal.Decimal", "uuid.UUID", "datetime.timedelta", "ipaddress._IPAddressBase"}


def result_text(value: object) -> str:
    """Raises a ValueError that says what has no JSON form."""
    try:
        return json.dumps(_plain(value), ensure_ascii=False, allow_nan=False)
    except RecursionError:
        raise ValueError("it holds itself, or is nested too deeply") from None


def _plain(value: Any) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Mapping):
        written = {_key(key): _plain(item) for key, item in value.items()}
        if len(written) < len(value):
            raise ValueError("two keys of a dict are the same in JSON")
        return written
    if type(value) is list:
        return [_plain(item) for item in value]
    if isinstance(value, type):
        raise ValueError(f"it holds the class {value.__name__}")
    if isinstance(value, Enum):
        return _plain(value.value)
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "_asdict"):  # as an array, a named tuple would lose what its numbers mean
        return _plain(value._asdict())
    if is_shaped(value):
        return value.model_dump(mode="json")
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Set) and not isinstance(value, KeysView):
        return sorted(map(_plain, value), key=repr)  # the same in every run, so that a recording replays
    if isinstance(value, (list, tuple, deque, range, KeysView, ValuesView)):
        return [_plain(item) for item in value]
    names = {f"{cls.__module__}.{cls.__name__}" for cls in type(value).__mro__}
    if isinstance(value, PathLike) or names & _WRITTEN_AS_TEXT:
        return str(value)
    advice = "; await it first" if isinstance(value, Awaitable) else ""
    raise ValueError(f"it holds a {type(value).__name__}{advice}")


def _key(key: object) -> str:
    if isinstance(written := _plain(key), str):
        return written
    if not isinstance(written, _SCALARS):
        raise ValueError(f"a dict has a {type(key).__name__} as a key")
    return json.dumps(written)
