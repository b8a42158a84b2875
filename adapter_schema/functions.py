"""A typed function as a tool: its declaration, and its arguments from a call."""

import inspect
import json
import types
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .derive import Model, derive, resolve_hints
from .docstrings import read_docstring
from .values import clip


class _Bound(NamedTuple):
    """The arguments that a partial or a method already has. The model neither sees nor sets them."""

    positions: int
    names: frozenset[str]


# Weak, and by the plain function, so that no closure, `self` or bound argument is kept alive.
_MODELS: WeakKeyDictionary[Callable[..., object], dict[_Bound, Model]] = WeakKeyDictionary()


def describe_function(function: Callable[..., object]) -> tuple[str, str, dict[str, Any]]:
    """The name, description and parameters schema of a typed function, for declaring it as a tool."""
    schema = json.loads(_model_of(function).schema_text)
    description, notes = read_docstring(inspect.getdoc(_owner_of("__doc__", function)) or "")
    for key, member in schema["properties"].items():
        if notes.get(key):
            member.setdefault("description", notes[key])
    return _name_of(function), description, schema


def arguments_for(function: Callable[..., object], arguments: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, checked and built to the function's types, or ValueError saying where and why."""
    built: dict[str, Any] = _model_of(function).fit(arguments)
    return built


def _owner_of(attribute: str, function: object) -> object:
    while isinstance(function, partial) and attribute not in vars(function):
        function = function.func
    return function


def _name_of(function: object) -> str:
    return getattr(_owner_of("__name__", function), "__name__", "")


def _unbound(function: Any) -> tuple[Any, _Bound]:
    positions, names = 0, frozenset[str]()
    while isinstance(function, partial | types.MethodType):
        if isinstance(function, partial):
            positions, names = positions + len(function.args), names.union(function.keywords)
            function = function.func
        else:
            positions, function = positions + 1, function.__func__
    return function, _Bound(positions, names)


def _model_of(function: object) -> Model:
    plain, bound = _unbound(function)
    name = _name_of(function)
    if not callable(plain) or isinstance(plain, type) or not name.isidentifier():
        advice = f"; write one that takes a {name}" if isinstance(plain, type) else ""
        raise ValueError(f"a tool needs a named function or method, not {clip(repr(function))}{advice}")
    try:
        models = _MODELS.setdefault(plain, {})
    except TypeError:  # A callable object need not be hashable.
        models = {}
    if bound not in models:
        models[bound] = _derive_parameters(plain, bound, name)
    return models[bound]


def _derive_parameters(function: Callable[..., object], bound: _Bound, name: str) -> Model:
    signature = inspect.signature(partial(function, *[None] * bound.positions, **dict.fromkeys(bound.names)))
    parameters = [p for p in signature.parameters.values() if p.name not in bound.names]
    # Only the parameters are resolved: the return type may exist for type checkers alone.
    annotations = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    nested = _types_beside(function, namespace)
    hints = resolve_hints(types.SimpleNamespace(__annotations__=annotations), name, namespace, nested)
    return derive(name, lambda deriver: deriver.call(dict, parameters, hints, name))


def _types_beside(function: object, namespace: dict[str, Any]) -> dict[str, Any]:
    """The classes in the body of a method's class, which its annotations may name."""
    members: Mapping[str, Any] = namespace
    for name in getattr(function, "__qualname__", "").split(".")[:-1]:
        members = vars(owner) if isinstance(owner := members.get(name), type) else {}
    return {} if members is namespace else {k: v for k, v in members.items() if isinstance(v, type)}
