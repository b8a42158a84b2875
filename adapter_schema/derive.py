"""Derive a schema from a Python type, and the conversion of a JSON value to that type."""

import dataclasses
import enum
import inspect
import itertools
import json
import types
import typing
from collections import OrderedDict, abc, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from .check import Check, checker, compile_places
from .constraints import default_of, is_field, key_of, read_notes
from .foreign import cause_of, is_pydantic_type, judge_of, judges_itself, problems_in
from .texts import full_name, text_type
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
    show,
    show_path,
)

_Memo = dict[Any, Any]  # What each $ref and each union made of each value.
_Convert = Callable[[Any, _Memo], Any]

_COLLECTIONS: Mapping[object, type] = types.MappingProxyType(
    dict.fromkeys((Sequence, Iterable, abc.Collection, abc.MutableSequence), list)
    | dict.fromkeys((abc.Set, abc.MutableSet), set)
    | {kind: kind for kind in (list, tuple, set, frozenset, deque)}
)
_MAPPINGS = (dict, Mapping, abc.MutableMapping, OrderedDict)
_WHOLE_NUMBER = {"pattern": "^(0|-?[1-9][0-9]*)$"}
_DECIMAL_TEXT = {"type": "string", "pattern": r"^[+-]?[0-9]+(\.[0-9]+)?$"}
# Well under a float's 15, as a longer number can round to one that looks as short as that.
_SURE_DIGITS = 12


class _Shape(NamedTuple):
    """A Python type as its schema, and the conversion of a value that fits that schema."""

    schema: dict[str, Any]
    convert: _Convert = lambda value, memo: value


class _Rejection(Exception):
    """An error in building, and the place in the value where it arose."""

    def __init__(
        self, error: BaseException, path: tuple[str | int, ...] = (), is_final: bool = False
    ) -> None:
        self.error, self.path = error, path
        #: A constructor's own refusal stands. After any other, a union tries its next member.
        self.is_final = is_final

    def __str__(self) -> str:
        found = problems_in(self.error)
        text = clip("; ".join(f"{show_path((*self.path, *place))}: {why}" for place, why in found), 400)
        return text if text.isprintable() else repr(text)[1:-1]  # A validator may quote the value.


def _rejection(error: Exception, *keys: str | int) -> _Rejection:
    if isinstance(error, _Rejection):
        return _Rejection(error.error, (*keys, *error.path), error.is_final)
    return _Rejection(error, keys, is_final=isinstance(error, RecursionError))


def _convert_each(parts: Iterable[tuple[Any, Any]], converts: Iterable[_Convert], memo: _Memo) -> list[Any]:
    built = []
    for (key, part), convert in zip(parts, converts, strict=False):
        try:
            built.append(convert(part, memo))
        except Exception as error:  # Validators and __post_init__ may raise anything.
            raise _rejection(error, key) from None
    return built


class Model(NamedTuple):
    """All that is derived from one type, or from one function's parameters."""

    name: str
    schema_text: str
    problem: Callable[[object], str | None]
    convert: _Convert

    def build(self, value: object) -> Any:
        try:
            return self.convert(value, {})
        except Exception as error:
            rejection = _rejection(error)
        raise ValueError(f"{self.name} rejected the value: {rejection}") from rejection.error

    def fit(self, value: object) -> Any:
        if problem := self.problem(value):
            raise ValueError(problem)
        return self.build(value)


def derive(name: str, root_of: Callable[["Deriver"], _Shape]) -> Model:
    """The model of the shape that `root_of` makes with a deriver."""
    try:
        checking = Deriver(is_for_checking=True)
        root = root_of(checking)
        shown = checked = checking.document(root)
        if checking.shows_another:
            showing = Deriver(is_for_checking=False)
            shown = showing.document(root_of(showing))
    except RecursionError:
        raise ValueError(f"{name}: the type is nested too deeply") from None
    return Model(name, encode_schema(shown), checker(checked), root.convert)


def resolve_hints(
    owner: object, where: str, module: dict[str, Any] | None, local: dict[str, Any]
) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, module, local, include_extras=True)
    except Exception as error:  # A string annotation is an arbitrary expression.
        advice = "; a type in a string annotation must be defined or imported at the module's top level"
        why = cause_of(error) + advice * isinstance(error, NameError)
        raise ValueError(f"{where}: cannot resolve a type annotation: {why}") from error


def _substituted(hint: Any, variables: Mapping[object, object]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return variables.get(hint, hint)
    if variables and typing.get_origin(hint) and (free := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(variable, variable) for variable in free)]
    return hint


def _class_hints(cls: type, where: str) -> dict[str, Any]:
    # A class defined inside a function is not in its module, yet may refer to itself.
    nested = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
    return resolve_hints(cls, where, None, {**nested, cls.__name__: cls})


def _is_key_qualifier(origin: object) -> bool:
    # By name, since typing_extensions has a ReadOnly of its own before Python 3.13.
    return origin in (typing.Required, typing.NotRequired) or getattr(origin, "__name__", None) == "ReadOnly"


def _is_required(hint: object, default: bool) -> bool:
    """Read Required and NotRequired, which TypedDict itself misses in string annotations."""
    origin = typing.get_origin(hint)
    if origin in (typing.Required, typing.NotRequired):
        return origin is typing.Required
    if origin is typing.Annotated or _is_key_qualifier(origin):
        return _is_required(typing.get_args(hint)[0], default)
    return default


def _is_record(origin: Any) -> bool:
    if isinstance(origin, type):
        is_named_tuple = issubclass(origin, tuple) and hasattr(origin, "_fields")
        return is_named_tuple or dataclasses.is_dataclass(origin) or hasattr(origin, "__required_keys__")
    return type(origin).__name__ == "TypeAliasType"


def _choice_shape(choices: Sequence[object], where: str) -> _Shape:
    values = [choice.value if isinstance(choice, enum.Enum) else choice for choice in choices]
    if not values or any(type(value) not in SCALARS or not_json(value) for value in values):
        raise ValueError(f"{where}: an Enum or Literal needs strings, numbers, booleans or None as values")
    by_identity = dict(zip(map(identity, values), choices, strict=True))
    names = {TYPE_NAMES[type(value)] for value in values}
    schema = {"type": names.pop(), "enum": values} if len(names) == 1 else {"enum": values}
    return _Shape(schema, lambda value, memo: by_identity[identity(value)])


def _decimal(value: str | float) -> Decimal:
    number = Decimal(str(value))
    if type(value) is float and max(len(number.as_tuple().digits), number.adjusted()) > _SURE_DIGITS:
        raise ValueError(f"{value} may have been rounded; write a number as long as that as a string")
    return number


class Deriver:
    """Derives the shapes of one root type. `where` names the field at hand, for errors.

    A type that judges itself shows its own schema to the model, but is `{}` in the schema that is checked.
    """

    def __init__(self, is_for_checking: bool) -> None:
        self.is_for_checking = is_for_checking
        #: The schema that the model is shown is not the one that is checked.
        self.shows_another = False
        self.records: dict[object, _Shape | None] = {}  # None while the class is being derived.
        self.recursive: dict[str, object] = {}
        self.borrowed: dict[str, Any] = {}  # The $defs of the types that judge themselves.
        self.union_members: list[dict[str, Any]] = []
        self.member_checks: list[Check] = []

    def document(self, root: _Shape) -> dict[str, Any]:
        """The whole schema. Conversions work only once this has run."""
        definitions = {name: self.record(cls, name).schema for name, cls in self.recursive.items()}
        shared = {"$defs": definitions | self.borrowed} if definitions or self.borrowed else {}
        if self.union_members and self.is_for_checking:
            # One document for all, so that nested unions share a memo and building stays linear.
            checks = compile_places(encode_schema({"anyOf": self.union_members, **shared}))
            self.member_checks += [checks[f"#/anyOf/{index}"] for index in range(len(self.union_members))]
        return shared | root.schema if self.borrowed else root.schema | shared  # pydantic puts $defs first.

    def shape(self, hint: Any, where: str) -> _Shape:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object:
            return _Shape({})
        if hint is int:
            return _Shape({"type": "integer"}, lambda value, memo: int(exact(value)))
        if hint is float:
            return _Shape({"type": "number"}, lambda value, memo: float(value))
        if hint in (str, bool, NULL, None):
            return _Shape({"type": TYPE_NAMES[hint or NULL]})
        if hint is Decimal:
            # Asked for as text, since servers and parsers pass a number through a float.
            self.shows_another = True
            taken = {"anyOf": [{"type": "number"}, _DECIMAL_TEXT]} if self.is_for_checking else _DECIMAL_TEXT
            return _Shape(taken, lambda value, memo: _decimal(value))
        if origin is not typing.Annotated and (judges_itself(hint) or is_pydantic_type(origin)):
            return self.judged(hint, where)
        if isinstance(hint, typing.NewType):
            return self.shape(hint.__supertype__, where)
        if isinstance(hint, dataclasses.InitVar):
            return self.shape(hint.type, where)
        if arguments:
            if _is_key_qualifier(origin):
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
        if _is_record(origin):
            return self.record(hint, where)
        if origin in _MAPPINGS and len(arguments) in (0, 2):
            key, item = arguments or (str, Any)
            return self.mapping(OrderedDict if origin is OrderedDict else dict, key, item, where)
        if isinstance(hint, type):
            if issubclass(hint, enum.Enum):
                return _choice_shape(list(hint), where)
            if written := text_type(hint):
                schema, read = written
                return _Shape(schema, lambda value, memo: read(value))
        raise ValueError(f"{where}: the type {clip(repr(hint), 100)} has no JSON Schema")

    def judged(self, hint: object, where: str) -> _Shape:
        self.shows_another = True
        try:
            describe, validate = judge_of(hint)
            schema = {} if self.is_for_checking else self.borrow(describe())
        except Exception as error:
            raise ValueError(f"{where} has no JSON Schema: {cause_of(error)}") from error
        return _Shape(schema, lambda value, memo: validate(value))

    def borrow(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Move a schema's $defs to the root, under other names if theirs are taken."""
        text, prefix = encode_schema(schema), ""
        while True:
            schema = json.loads(text.replace('"#/$defs/', f'"#/$defs/{prefix}'))
            own = {prefix + name: member for name, member in schema.get("$defs", {}).items()}
            if all(self.borrowed.get(n, m) == m and n not in self.recursive for n, m in own.items()):
                break
            prefix += "_"
        self.borrowed |= own
        return {keyword: value for keyword, value in schema.items() if keyword != "$defs"}

    def annotated(self, hint: object, metadata: Sequence[object], where: str) -> _Shape:
        keywords, limits, for_pydantic = read_notes(metadata, where)
        if for_pydantic:
            schema, convert = self.judged(typing.Annotated[hint, *for_pydantic], where)
            # pydantic alone would take true for 1. A validator, though, may be there to take other types.
            is_plain = not any(hasattr(note, "__get_pydantic_core_schema__") for note in for_pydantic)
            if self.is_for_checking and is_plain and hint in (int, float, bool):
                schema = self.shape(hint, where).schema
            return _Shape(schema | keywords, convert)
        schema, convert = self.shape(hint, where)
        for limit in limits:
            schema = limit.shown_in(schema)

        def convert_within(value: object, memo: _Memo) -> object:
            built = convert(value, memo)
            for limit in limits:
                if problem := limit.problem(built):
                    raise ValueError(f"{show(value)} {problem}")
            return built

        return _Shape(schema | keywords, convert_within if limits else convert)

    def collection(self, container: type, hint: object, where: str) -> _Shape:
        item_schema, convert = self.shape(hint, where)
        schema: dict[str, Any] = {"type": "array", "items": item_schema}
        if container in (set, frozenset):
            if (typing.get_origin(hint) or hint).__hash__ is None:
                raise ValueError(f"{where}: the items of a set must be hashable")
            schema["uniqueItems"] = True
        converts = itertools.repeat(convert)
        return _Shape(schema, lambda value, memo: container(_convert_each(enumerate(value), converts, memo)))

    def fixed_tuple(self, hints: Sequence[object], where: str) -> _Shape:
        shapes = [self.shape(hint, where) for hint in hints]
        prefix = {"prefixItems": [shape.schema for shape in shapes]} if shapes else {}
        return _Shape(
            {"type": "array", **prefix, "minItems": len(shapes), "maxItems": len(shapes)},
            lambda value, memo: tuple(_convert_each(enumerate(value), (s.convert for s in shapes), memo)),
        )

    def mapping(self, container: type, key_hint: object, hint: object, where: str) -> _Shape:
        names, read_key = self.key(key_hint, where)
        item_schema, convert = self.shape(hint, where)
        schema: dict[str, Any] = {"type": "object", "additionalProperties": item_schema or True}
        if "enum" in names:  # A grammar keeps to listed properties, and ignores propertyNames.
            schema |= {"properties": dict.fromkeys(names["enum"], item_schema), "additionalProperties": False}
        elif names:
            schema["propertyNames"] = names
        converts, read_keys = itertools.repeat(convert), itertools.repeat(read_key)

        def convert_all(value: dict[str, Any], memo: _Memo) -> object:
            keys = _convert_each(zip(value, value, strict=True), read_keys, memo) if names else value
            built = container(zip(keys, _convert_each(value.items(), converts, memo), strict=True))
            if len(built) < len(value):
                raise ValueError("two of its keys mean the same")
            return built

        return _Shape(schema, convert_all)

    def key(self, hint: object, where: str) -> _Shape:
        """A dict's key, which JSON always writes as a string. The schema of any string is {}."""
        while isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        if hint in (str, Any):
            return _Shape({})
        if hint is int:
            return _Shape(_WHOLE_NUMBER, lambda value, memo: int(value))
        schema, convert = self.shape(hint, where)
        if schema.get("type") == "integer" and "enum" in schema:
            return _Shape({"enum": [*map(str, schema["enum"])]}, lambda key, memo: convert(int(key), memo))
        if schema.get("type") != "string":
            raise ValueError(f"{where}: the keys of a dict must be int, or a type that is written as text")
        return _Shape(schema, convert)

    def union(self, hints: Sequence[object], where: str) -> _Shape:
        models = tuple(filter(is_pydantic_type, hints))
        if self.is_for_checking and len(models) > 1:
            # pydantic picks the model that fits best. The first that fits may ignore most of the keys.
            best = self.judged(typing.Union[models], where)  # noqa: UP007
            shapes = [best if h is models[0] else self.shape(h, where) for h in hints if h not in models[1:]]
        else:
            shapes = [self.shape(hint, where) for hint in hints]
        schema = {"anyOf": [shape.schema for shape in shapes]}
        if len(hints) == 2 and NULL in hints:
            present = shapes[1 - hints.index(NULL)].convert
            return _Shape(schema, lambda value, memo: None if value is None else present(value, memo))
        members = list(enumerate(shapes, len(self.union_members)))
        self.union_members += schema["anyOf"]
        if any(full_name(hint) == "datetime.date" for hint in hints):  # A datetime would add a midnight.
            members.sort(key=lambda member: member[1].schema.get("format") == "date-time")
        checks, kept_numbers = self.member_checks, [kind for kind in NUMBERS if kind in hints]

        def first_built(value: object, memo: _Memo) -> object:
            rejections = []
            for index, shape in members:
                if not checks[index](value, memo, None):
                    try:
                        return shape.convert(value, memo)
                    except Exception as error:
                        rejections.append(_rejection(error))
                        if rejections[-1].is_final:
                            return rejections[-1]
            return rejections[0] if rejections else _Rejection(ValueError("no member of the union fits"))

        def convert(value: object, memo: _Memo) -> object:
            if type(value) in kept_numbers:
                return value
            # Without the memo, each member that is tried would build the unions below it again.
            if (key := (first_built, id(value))) not in memo:
                memo[key] = first_built(value, memo)
            if isinstance(built := memo[key], _Rejection):
                raise built
            return built

        return _Shape(schema, convert)

    def record(self, hint: Any, where: str) -> _Shape:
        """A dataclass, NamedTuple, TypedDict or type alias, inlined unless it is met inside itself."""
        if hint not in self.records:
            self.records[hint] = None
            self.records[hint] = self.record_body(hint, where)
        if shape := self.records[hint]:
            return shape
        name = hint.__name__
        while name in self.borrowed or self.recursive.setdefault(name, hint) != hint:
            name += "_"
        return _Shape({"$ref": f"#/$defs/{name}"}, lambda v, memo: self.record(hint, where).convert(v, memo))

    def record_body(self, hint: Any, where: str) -> _Shape:
        cls: Any = typing.get_origin(hint) or hint
        variables = dict(zip(getattr(cls, "__parameters__", ()), typing.get_args(hint), strict=False))
        if not isinstance(cls, type):
            return self.shape(_substituted(cls.__value__, variables), where)
        hints = {key: _substituted(member, variables) for key, member in _class_hints(cls, where).items()}
        if (required := getattr(cls, "__required_keys__", None)) is None:
            return self.call(cls, inspect.signature(cls).parameters.values(), hints, where)
        optional = {key for key in hints if not _is_required(hints[key], key in required)}
        return self.fields(dict, hints, optional, where)

    def call(
        self,
        make: Callable[..., object],
        parameters: Iterable[inspect.Parameter],
        hints: Mapping[str, object],
        where: str,
    ) -> _Shape:
        """The keyword arguments of a function, or of a dataclass's constructor."""
        problems, optional = [], set()
        members: dict[str, object] = {}
        for parameter in parameters:
            name, default = parameter.name, parameter.default
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                problems.append(f"parameter {name!r} is {parameter.kind.description}")
            elif name not in hints:
                problems.append(f"parameter {name!r} has no type")
            elif is_field(default):
                members[name] = typing.Annotated[hints[name], default]
            else:
                members[name] = hints[name]
                if default is not parameter.empty:
                    optional.add(name)
        if problems:
            raise ValueError(f"{where}: {', '.join(problems)}; each must be typed and passable by name")
        return self.fields(make, members, optional, where)

    def fields(
        self, make: Callable[..., object], hints: Mapping[str, object], optional: set[str], where: str
    ) -> _Shape:
        names: dict[str, str] = {}
        properties, converts, defaults = {}, {}, {}
        for name, hint in hints.items():
            fields = list(filter(is_field, getattr(hint, "__metadata__", ())))
            key = key_of(name, fields, f"{where}.{name}")
            if names.setdefault(key, name) != name:
                raise ValueError(f"{where}: {names[key]!r} and {name!r} both have the key {key!r}")
            properties[key], converts[key] = self.shape(hint, f"{where}.{name}")
            for field in fields:
                if name not in optional and not field.is_required():
                    defaults[name] = field
        required = [key for key, name in names.items() if name not in optional and name not in defaults]

        def convert(value: dict[str, Any], memo: _Memo) -> object:
            arguments = {}
            for key, item in value.items():
                try:
                    arguments[names[key]] = converts[key](item, memo)
                except Exception as error:
                    raise _rejection(error, key) from None
            try:
                for name, field in defaults.items():
                    if name not in arguments:
                        arguments[name] = default_of(field, arguments)
                return make(**arguments)
            except Exception as error:
                raise _Rejection(error, is_final=True) from None

        return _Shape(
            {"type": "object", "properties": properties, "required": required, "additionalProperties": False},
            convert,
        )
