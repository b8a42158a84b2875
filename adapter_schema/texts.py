"""The standard library's types that JSON writes as a string: each one's schema, and how it is read."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from .values import show

# Years and months have no fixed length, so a timedelta cannot hold them.
_COUNT = "[0-9]{1,9}"
_DURATION = rf"^(-)?P({_COUNT}W)?({_COUNT}D)?(?:T({_COUNT}H)?({_COUNT}M)?({_COUNT}(?:\.{_COUNT})?S)?)?$"
_SECONDS = (7 * 86400, 86400, 3600, 60, 1)


def _iso(cls: Any, text: str) -> object:
    return cls.fromisoformat(text)


def _moment(cls: Any, text: str) -> object:
    # fromisoformat takes any character for the T, so the zone in "2031-05-06-05:00" would be five o'clock.
    if not re.match(r"[0-9]{4}-?(?:[0-9]{2}-?[0-9]{2}|W[0-9]{2}(?:-?[0-9])?)(?:[Tt _]|$)", text):
        raise ValueError
    return cls.fromisoformat(text.upper())


def _duration(cls: Any, text: str) -> object:
    match = re.match(_DURATION, text)
    if match is None or text.endswith(("P", "T")):
        raise ValueError
    sign, *parts = match.groups()
    seconds = sum(Decimal(part[:-1]) * size for part, size in zip(parts, _SECONDS, strict=True) if part)
    return cls(microseconds=round(seconds * (-(10**6) if sign else 10**6)))


def _constructed(cls: Any, text: str) -> object:
    return cls(text)


# By name, so that importing this module does not import theirs.
_TYPES: dict[str, tuple[dict[str, str], Callable[[Any, str], object], str]] = {
    "datetime.date": ({"format": "date"}, _iso, "a date, as YYYY-MM-DD"),
    "datetime.datetime": ({"format": "date-time"}, _moment, "a date and time, as YYYY-MM-DDThh:mm:ss"),
    "datetime.time": ({"format": "time"}, _iso, "a time, as hh:mm:ss"),
    "datetime.timedelta": ({"format": "duration", "pattern": _DURATION}, _duration, "a duration like PT90M"),
    "uuid.UUID": ({"format": "uuid"}, _constructed, "a UUID"),
    "ipaddress.IPv4Address": ({"format": "ipv4"}, _constructed, "an IPv4 address"),
    "ipaddress.IPv6Address": ({"format": "ipv6"}, _constructed, "an IPv6 address"),
}


def text_type(cls: type) -> tuple[dict[str, Any], Callable[[str], object]] | None:
    if any(base.__name__ == "PurePath" for base in cls.__mro__):
        return {"type": "string", "format": "path"}, partial(_constructed, cls)
    if (known := _TYPES.get(full_name(cls))) is None:
        return None
    keywords, parse, wanted = known

    def read(text: str) -> object:
        try:
            return parse(cls, text)
        except (ValueError, ArithmeticError):  # The model reads this, and Python's words do not help it.
            raise ValueError(f"{show(text)} is not {wanted}") from None

    return {"type": "string", **keywords}, read


def full_name(hint: object) -> str:
    return f"{hint.__module__}.{hint.__name__}" if isinstance(hint, type) else ""
