"""A reply's schema, given as a dict or as a type: its JSON Schema, and the value that fits it."""

import json
from functools import lru_cache
from typing import Any

from .check import checker
from .derive import Model, derive
from .keywords import vet_root
from .values import clip


def schema_of(source: object) -> dict[str, Any]:
    """The JSON Schema of a dict (itself), of a type that can be derived, or of a pydantic TypeAdapter."""
    if isinstance(source, dict):
        vet_root(source)
        return source
    # Types are cached as text, so that a caller who edits the result does not edit the cache.
    schema: dict[str, Any] = json.loads(_model_of(source).schema_text)
    return schema


def build(source: object, value: object) -> Any:
    """Turn a value that fits `schema_of(source)` into the caller's type, or raise ValueError."""
    return value if isinstance(source, dict) else _model_of(source).build(value)


def fit(source: object, value: object) -> Any:
    """Check a parsed JSON value and build it, or raise ValueError saying where and why it does not fit."""
    if not isinstance(source, dict):
        return _model_of(source).fit(value)
    if problem := checker(source)(value):
        raise ValueError(problem)
    return value


def _model_of(source: object) -> Model:
    if source is None or isinstance(source, str | bytes | list | tuple | int | float):
        raise ValueError(f"a schema must be a dict or a type, not {clip(repr(source))}")
    name = source.__name__ if isinstance(source, type) else repr(source)
    try:
        hash(source)
    except TypeError:  # Annotated may hold anything.
        return _cached_model.__wrapped__(source, name)
    return _cached_model(source, name)


# The name is part of the key: `A | B` equals `B | A`, yet builds differently.
@lru_cache(1024)
def _cached_model(source: object, name: str) -> Model:
    name = clip(name, 100)
    return derive(name, lambda deriver: deriver.shape(source, name))
