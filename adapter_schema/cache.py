"""Remember what was made from a schema, by its content, since a caller may edit a dict between calls."""

import marshal
from collections.abc import Callable
from typing import Generic, TypeVar

from .values import encode_schema

Made = TypeVar("Made")

# By size and not by count, so that no likely number of tools makes each request start afresh.
_MOST_BYTES = 16 * 2**20
_ENTRY_BYTES = 400


class SchemaCache(Generic[Made]):
    """Calls `make` with a schema's JSON text, once for each content."""

    def __init__(self, make: Callable[[str], Made]) -> None:
        self._make = make
        self._made: dict[bytes | str, Made] = {}
        self._size = 0

    def get(self, schema: object) -> Made:
        key: bytes | None
        try:
            # Several times faster than JSON, and unlike == it tells 1 from true.
            key = marshal.dumps(schema)  # type: ignore[arg-type]
            return self._made[key]
        except ValueError:  # It holds more than the built-in types.
            key = None
        except KeyError:  # New, or marshalled another way: the bytes also show which parts are shared.
            pass
        try:
            text = encode_schema(schema)
            if (made := self._made.get(text)) is None:
                made = self._keep(text, self._make(text))
        except RecursionError:
            raise ValueError("the schema is nested too deeply") from None
        return made if key is None else self._keep(key, made)

    def _keep(self, key: bytes | str, made: Made) -> Made:
        if self._size > _MOST_BYTES:
            self._made, self._size = {}, 0
        self._size += len(key) + _ENTRY_BYTES
        self._made[key] = made
        return made
