"""Derive a schema from a Python type or function, and build that type from a value."""

import dataclasses
import enum
import inspect
import json
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .check import Check, Memo, compile_places
from .docstrings import read_docstring
from .values import (
    NULL,
    NUMBERS,
    SCALARS,
    TYPE_NAMES,
    clip,
    encode_schema,
    exact,
    identity,
    not_json,
)

_CACHE_SIZE = 256
_Convert = Callable[[Any, Memo], Any]

_COLLECTIONS: Mapping[object, type] = types.MappingProxyType(
    {list: list, Sequence: list, tuple: tuple, set: set, frozenset: frozenset}
)
# By name, so that importing this module does not import theirs.
_FORMATS = types.MappingProxyType(
    {"datetime.date": "date", "datetime.datetime": "date-time", "datetime.time": "time", "uuid.UUID": "uuid"}
)
_KEY_QUALIFIERS = (typing.Required, typing.NotRequired, getattr(typing, "ReadOnly", typing.Required))


def schema_of(source: object) -> dict[str, Any]:
    """The JSON Schema of a dict (itself), a dataclass, or a class with `model_json_schema`."""
    if isinstance(source, dict):
        return source
    # Classes are cached as text, so that a caller who edits the result does not edit the cache.
    schema: dict[str, Any] = json.loads(_model_of(source).schema_text)
    return schema


def build(source: object, value: object) -> Any:
    """Turn a value that fits `schema_of(source)` into the caller's type, or raise ValueError."""
    if isinstance(source, dict):
        return value
    model = _model_of(source)
    try:
        return model.convert(value, {})
    except Exception as error:  # Validators and __post_init__ may raise anything.
        raise ValueError(f"{model.name} rejected the value: {_cause(error)}") from error


def describe_function(function: Callable[..., object]) -> tuple[str, str, dict[str, Any]]:
    """The name, description and parameters schema of a typed function, for declaring it as a tool."""
    name = getattr(function, "__name__", "")
    if not callable(function) or isinstance(function, type) or not name.isidentifier():
        raise ValueError(f"a tool needs a named function or method, not {clip(repr(function))}")
    parameters = inspect.signature(function).parameters
    # Only the parameters are resolved: the return type may exist for type checkers alone.
    annotations = {key: p.annotation for key, p in parameters.items() if p.annotation is not p.empty}
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    hints = _resolve(types.SimpleNamespace(__annotations__=annotations), name, namespace, {})
    deriver = _Deriver()
    schema = deriver.document(deriver.call(function, hints, name))
    description, notes = read_docstring(inspect.getdoc(function) or "")
    for key, member in schema["properties"].items():
        if notes.get(key):
            member.setdefault("description", notes[key])
    return name, description, schema


class _Shape(NamedTuple):
    """A Python type as its schema, and the conversion of a value that fits that schema."""

    schema: dict[str, Any]
    convert: _Convert = lambda value, memo: value


class _Model(NamedTuple):
    name: str
    schema_text: str
    convert: _Convert


def _model_of(source: object) -> _Model:
    if isinstance(source, type) and (
        hasattr(source, "model_json_schema") or dataclasses.is_dataclass(source)
    ):
        return _model_of_class(source)
    what = f"the class {source.__name__}" if isinstance(source, type) else clip(repr(source))
    raise ValueError(f"a schema must be a dict, a dataclass or a class with model_json_schema, not {what}")


@lru_cache(_CACHE_SIZE)
def _model_of_class(cls: Any) -> _Model:
    if not hasattr(cls, "model_json_schema"):
        deriver = _Deriver()
        shape = deriver.shape(cls, cls.__name__)
        return _Model(cls.__name__, encode_schema(deriver.document(shape)), shape.convert)
    try:
        schema = cls.model_json_schema()
    except Exception as error:
        raise ValueError(f"{cls.__name__} has no JSON Schema: {_cause(error)}") from error

    def validate(value: object, memo: Memo) -> object:
        # In JSON mode a strict model takes a string for a date, and an array for a tuple.
        if hasattr(cls, "model_validate_json"):
            return cls.model_validate_json(json.dumps(value))
        return cls.model_validate(value)

    return _Model(cls.__name__, encode_schema(schema), validate)


def _cause(error: Any) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    text = str(error) or type(error).__name__
    if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
        # Its own text runs to three lines and a link for each problem.
        text = "; ".join(f"{'.'.join(map(str, ('$', *e['loc'])))}: {e['msg']}" for e in error.errors()[:10])
    return clip(text, 400)


def _resolve(
    owner: object, where: str, module: dict[str, Any] | None, local: dict[str, Any]
) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, module, local, include_extras=True)
    except Exception as error:  # A string annotation is an arbitrary expression.
        raise ValueError(f"{where}: cannot resolve a type annotation: {_cause(error)}") from error


def _class_hints(cls: type, where: str) -> dict[str, Any]:
    # A class defined inside a function is not in its module, yet may refer to itself.
    nested = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
    return _resolve(cls, where, None, {**nested, cls.__name__: cls})


def _is_required(hint: object, default: bool) -> bool:
    """Read Required and NotRequired, which TypedDict itself misses in string annotations."""
    origin = typing.get_origin(hint)
    if origin in (typing.Required, typing.NotRequired):
        return origin is typing.Required
    if origin in (typing.Annotated, *_KEY_QUALIFIERS):
        return _is_required(typing.get_args(hint)[0], default)
    return default


def _choice_shape(choices: Sequence[object], where: str) -> _Shape:
    values = [choice.value if isinstance(choice, enum.Enum) else choice for choice in choices]
    if not values or any(type(value) not in SCALARS or not_json(value) for value in values):
        raise ValueError(f"{where}: an Enum or Literal needs strings, numbers, booleans or None as values")
    by_identity = dict(zip(map(identity, values), choices, strict=True))
    names = {TYPE_NAMES[type(value)] for value in values}
    schema = {"type": names.pop(), "enum": values} if len(names) == 1 else {"enum": values}
    return _Shape(schema, lambda value, memo: by_identity[identity(value)])


class _Deriver:
    """Derives the shapes of one root type. `where` names the field at hand, for errors."""

    def __init__(self) -> None:
        self.records: dict[type, _Shape | None] = {}  # None while the class is being derived.
        self.recursive: dict[str, type] = {}
        self.union_members: list[dict[str, Any]] = []
        self.member_checks: list[Check] = []

    def document(self, root: _Shape) -> dict[str, Any]:
        """The whole schema, with no parts shared. Conversions work only once this has run."""
        definitions = {name: self.record(cls, name).schema for name, cls in self.recursive.items()}
        shared = {"$defs": definitions} if definitions else {}
        if self.union_members:
            # One document for all, so that nested unions share a memo and building stays linear.
            checks = compile_places({"anyOf": self.union_members, **shared})
            self.member_checks += [checks[f"#/anyOf/{index}"] for index in range(len(self.union_members))]
        schema: dict[str, Any] = json.loads(encode_schema(root.schema | shared))
        return schema

    def shape(self, hint: Any, where: str) -> _Shape:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any:
            return _Shape({})
        if hint is int:
            return _Shape({"type": "integer"}, lambda value, memo: int(exact(value)))
        if hint is float:
            return _Shape({"type": "number"}, lambda value, memo: float(value))
        if hint in (str, bool, NULL, None):
            return _Shape({"type": TYPE_NAMES[hint or NULL]})
        if isinstance(hint, typing.NewType):
            return self.shape(hint.__supertype__, where)
        if isinstance(hint, dataclasses.InitVar):
            return self.shape(hint.type, where)
        if arguments:
            if origin in _KEY_QUALIFIERS:
                return self.shape(arguments[0], where)
            if origin is typing.Annotated:
                return self.annotated(arguments[0], arguments[1:], where)
            if origin is typing.Literal:
                return _choice_shape(arguments, where)
            if origin in (typing.Union, types.UnionType):
                return self.union(arguments, where)
        if origin is tuple and hasattr(hint, "__args__") and ... not in arguments:
            return self.fixed_tuple(arguments, where)
        if isinstance(origin, type) and origin in _COLLECTIONS:
            return self.collection(_COLLECTIONS[origin], arguments[0] if arguments else Any, where)
        if origin in (dict, Mapping) and len(arguments) in (0, 2):
            key, item = arguments or (str, Any)
            return self.mapping(key, item, where)
        if isinstance(hint, type):
            if issubclass(hint, enum.Enum):
                return _choice_shape(list(hint), where)
            if dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__"):
                return self.record(hint, where)
            if name := _FORMATS.get(f"{hint.__module__}.{hint.__name__}"):
                parse: Any = getattr(hint, "fromisoformat", hint)
                return _Shape({"type": "string", "format": name}, lambda value, memo: parse(value))
        raise ValueError(f"{where}: the type {clip(repr(hint), 100)} has no JSON Schema")

    def annotated(self, hint: object, metadata: Sequence[object], where: str) -> _Shape:
        schema, convert = self.shape(hint, where)
        for note in metadata:
            if isinstance(note, str):
                schema = schema | {"description": note}
            elif type(note).__module__.startswith(("annotated_types", "pydantic")):
                raise ValueError(f"{where}: {clip(repr(note))} is enforced only in a pydantic model")
        return _Shape(schema, convert)

    def collection(self, container: type, hint: object, where: str) -> _Shape:
        item_schema, convert = self.shape(hint, where)
        schema: dict[str, Any] = {"type": "array", "items": item_schema}
        if container in (set, frozenset):
            if (typing.get_origin(hint) or hint).__hash__ is None:
                raise ValueError(f"{where}: the items of a set must be hashable")
            schema["uniqueItems"] = True
        return _Shape(schema, lambda value, memo: container([convert(item, memo) for item in value]))

    def fixed_tuple(self, hints: Sequence[object], where: str) -> _Shape:
        shapes = [self.shape(hint, where) for hint in hints]
        prefix = {"prefixItems": [shape.schema for shape in shapes]} if shapes else {}
        return _Shape(
            {"type": "array", **prefix, "minItems": len(shapes), "maxItems": len(shapes)},
            lambda value, memo: tuple(s.convert(item, memo) for s, item in zip(shapes, value, strict=True)),
        )

    def mapping(self, key_hint: object, hint: object, where: str) -> _Shape:
        if getattr(key_hint, "__supertype__", key_hint) is not str:
            raise ValueError(f"{where}: the keys of a dict must be str")
        schema, convert = self.shape(hint, where)
        return _Shape(
            {"type": "object", "additionalProperties": schema or True},
            lambda value, memo: {key: convert(item, memo) for key, item in value.items()},
        )

    def union(self, hints: Sequence[object], where: str) -> _Shape:
        shapes = [self.shape(hint, where) for hint in hints]
        schema = {"anyOf": [shape.schema for shape in shapes]}
        if len(hints) == 2 and NULL in hints:
            present = shapes[1 - hints.index(NULL)].convert
            return _Shape(schema, lambda value, memo: None if value is None else present(value, memo))
        members = list(enumerate(shapes, len(self.union_members)))
        self.union_members += schema["anyOf"]
        checks, kept_numbers = self.member_checks, [kind for kind in NUMBERS if kind in hints]

        def convert(value: object, memo: Memo) -> object:
            if type(value) in kept_numbers:
                return value
            rejection = ValueError("no member of the union fits")
            for index, shape in members:
                if not checks[index](value, memo, None):
                    try:
                        return shape.convert(value, memo)
                    except ValueError as error:
                        # Only parsing tells a date from other text. A class's own refusal stands.
                        if not isinstance(value, str):
                            raise
                        rejection = error
            raise rejection

        return _Shape(schema, convert)

    def record(self, cls: Any, where: str) -> _Shape:
        """A dataclass or TypedDict, inlined unless it is met inside itself: Ollama strips $ref from tools."""
        if cls not in self.records:
            self.records[cls] = None
            hints = _class_hints(cls, where)
            if hasattr(cls, "__required_keys__"):
                required = [key for key in hints if _is_required(hints[key], key in cls.__required_keys__)]
                self.records[cls] = self.fields(dict, hints, required, where)
            else:
                self.records[cls] = self.call(cls, hints, where)
        if shape := self.records[cls]:
            return shape
        name = cls.__name__
        while self.recursive.setdefault(name, cls) is not cls:
            name += "_"
        return _Shape({"$ref": f"#/$defs/{name}"}, lambda v, memo: self.record(cls, where).convert(v, memo))

    def call(self, target: Callable[..., object], hints: Mapping[str, object], where: str) -> _Shape:
        """The keyword arguments of a function, or of a dataclass's constructor."""
        parameters = inspect.signature(target).parameters.values()
        problems = []
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                problems.append(f"parameter {parameter.name!r} is {parameter.kind.description}")
            elif parameter.name not in hints:
                problems.append(f"parameter {parameter.name!r} has no type")
        if problems:
            raise ValueError(f"{where}: {', '.join(problems)}; each must be typed and passable by name")
        required = [p.name for p in parameters if p.default is p.empty]
        return self.fields(target, {p.name: hints[p.name] for p in parameters}, required, where)

    def fields(
        self, make: Callable[..., object], hints: Mapping[str, object], required: list[str], where: str
    ) -> _Shape:
        shapes = {key: self.shape(hint, f"{where}.{key}") for key, hint in hints.items()}
        properties = {key: shape.schema for key, shape in shapes.items()}
        return _Shape(
            {"type": "object", "properties": properties, "required": required, "additionalProperties": False},
            lambda value, memo: make(**{key: shapes[key].convert(item, memo) for key, item in value.items()}),
        )
