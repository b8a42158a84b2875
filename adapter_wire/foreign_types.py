"""What a `schema` may be besides a class or a dict, described for type checkers without importing it."""

from __future__ import annotations

from types import UnionType
from typing import Any, Protocol, TypeVar

Built = TypeVar("Built", covariant=True)


class TypeAdapter(Protocol[Built]):
    """pydantic's."""

    def validate_json(self, data: str, /) -> Built: ...


class SpecialForm(Protocol):
    """`Literal[...]`, `Optional[...]` and the like, as type checkers see them when they are values."""

    def __getitem__(self, parameters: object, /) -> object: ...

    def __or__(self, other: Any, /) -> SpecialForm: ...


TypeExpression = SpecialForm | UnionType
