"""JSON Schema (draft 2020-12): check a value, derive a schema from a Python type, build that type.

Servers enforce schemas only in part, so replies are checked here. A keyword is enforced or refused,
never skipped.
"""

import dataclasses
import enum
import graphlib
import inspect
import json
import math
import operator
import re
import types
import typing
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

__all__ = ["build", "checker", "describe_function", "schema_of"]

_CACHE_SIZE = 256


def checker(schema: Mapping[str, Any] | bool) -> Callable[[object], str | None]:
    """Compile a schema into a function that says where and why a JSON value does not fit, or returns None.

    Raises ValueError for a schema that is malformed or that cannot be enforced.
    """
    try:
        return _checker_of_text(_encode_schema(schema))
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None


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
        raise ValueError(f"a tool needs a named function or method, not {_clip(repr(function))}")
    parameters = inspect.signature(function).parameters
    # Only the parameters are resolved: the return type may exist for type checkers alone.
    annotations = {key: p.annotation for key, p in parameters.items() if p.annotation is not p.empty}
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    hints = _resolve(types.SimpleNamespace(__annotations__=annotations), name, namespace, {})
    deriver = _Deriver()
    schema = deriver.document(deriver.call(function, hints, name))
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    for key, member in schema["properties"].items():
        if notes.get(key):
            member.setdefault("description", notes[key])
    return name, description, schema


# JSON values

_NULL = type(None)
_NUMBERS = (int, float)
_SCALARS = (_NULL, bool, int, float, str)
_KINDS = (*_SCALARS, list, dict)
_TYPE_NAMES: Mapping[type, str] = types.MappingProxyType(
    dict(zip(_KINDS, ("null", "boolean", "integer", "number", "string", "array", "object"), strict=True))
)


class _Failure(NamedTuple):
    """Why a value does not fit. It is worded only at the end, since a union discards most failures."""

    value: object
    reason: str = ""
    expected: tuple[str, ...] = ()  # In place of a reason: what would fit, which a union can merge.
    is_constant: bool = False
    path: tuple[str | int, ...] = ()

    def under(self, key: str | int) -> "_Failure":
        return _Failure(self.value, self.reason, self.expected, self.is_constant, (key, *self.path))

    def __str__(self) -> str:
        steps = [f".{_clip(key)}" if _is_name(key) else f"[{_show(key)}]" for key in self.path]
        path = "".join(steps)
        if len(path) > 120:
            path = f"{path[:40]}...{path[-77:]}"
        reason = self.reason or f"is not {' or '.join(self.expected)}"
        return f"${path}: {_show(self.value)} {_clip(reason, 200)}"


def _is_name(key: object) -> typing.TypeGuard[str]:
    return isinstance(key, str) and key.isidentifier()


def _clip(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _quote(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _clip(text if text.isprintable() else json.dumps(value))


def _show(value: object) -> str:
    if type(value) not in _SCALARS:
        return f"the {_TYPE_NAMES.get(type(value), type(value).__name__)}"
    if isinstance(value, int) and value.bit_length() > 1000:  # Python refuses to print very long integers.
        return "a huge integer"
    return _quote(value[:100] if isinstance(value, str) else value)


def _not_json(value: Any) -> _Failure | None:
    """Find what no keyword could judge. `1e999` is among it: parsing it as inf has lost the number."""
    kind = type(value)
    if kind is list or kind is dict:
        for key, item in enumerate(value) if kind is list else value.items():
            if kind is dict and type(key) is not str:
                return _Failure(value, "has a key that is not a string")
            if type(item) is not str and (failure := _not_json(item)):
                return failure.under(key)
    elif kind is float and not math.isfinite(value):
        return _Failure(value, "is not a finite number")
    elif kind not in _SCALARS:
        return _Failure(value, "is not a JSON value")
    return None


def _exact(number: float) -> float:
    """The number that the JSON text meant: 1e23 is 10**23, which the nearest float is not."""
    return int(Decimal(repr(number))) if type(number) is float and abs(number) >= 2**53 else number


def _ratio(number: float) -> tuple[int, int]:
    return (Decimal(repr(number)) if type(number) is float else number).as_integer_ratio()


def _is_integer(value: object) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _identity(value: Any) -> Hashable:
    """A key that is equal exactly when JSON values are: 1 is 1.0 but not true."""
    kind = type(value)
    if kind in _NUMBERS:
        # As text, because integers that share a hash are easy to list and would make a set quadratic.
        return "number", hex(int(_exact(value))) if _is_integer(value) else value.hex()
    if kind is list:
        return "array", *map(_identity, value)
    if kind is dict:
        return frozenset(zip(value, map(_identity, value.values()), strict=True))
    return typing.cast(Hashable, value)


# ECMA-262 patterns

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


def _regex(pattern: str) -> re.Pattern[str]:
    """Compile an ECMA-262 pattern so that Python matches the same strings, or raise re.error."""
    return re.compile(re.sub(_PATTERN_TOKEN, _translate_token, pattern, flags=re.ASCII | re.DOTALL), re.ASCII)


def _translate_token(match: re.Match[str]) -> str:
    token, kind = match[0], match.lastgroup
    if token in _PATTERN_SYNTAX:
        return _PATTERN_SYNTAX[token]
    is_possessive = kind == "repeat" and token[1:].endswith("+")
    is_posix_class = kind == "set" and re.search(r".\[:\w+:\]", token)
    if kind == "unsupported" or is_possessive or is_posix_class:
        raise re.error(f"{_clip(token)} is not supported")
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


# Checking

_Seen = set[str | int] | None  # The keys or indexes evaluated so far; None if no unevaluated* keyword asks.
_Memo = dict[tuple[str, int, bool], tuple[_Failure | None, _Seen]]  # What each $ref made of each value.
_Check = Callable[[Any, _Memo, _Seen], _Failure | None]
_Rule = tuple[Iterable[type], _Check]  # A check, and the kinds of value that it applies to.

_ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "format", "deprecated", "readOnly", "writeOnly"}
    | {"$comment", "contentEncoding", "contentMediaType", "contentSchema", "discriminator"}
)
_DIALECT = r"https?://json-schema\.org/(draft-0[467]/|draft/(2019-09|2020-12)/)?schema#?"
# The short names are not standard, but pydantic emits them for a bound on a union or around a validator.
_BOUNDS = tuple(
    (keyword, compare, reason)
    for keywords, compare, reason in (
        ("minimum ge", operator.ge, "is less than"),
        ("maximum le", operator.le, "is greater than"),
        ("exclusiveMinimum gt", operator.gt, "is not greater than"),
        ("exclusiveMaximum lt", operator.lt, "is not less than"),
    )
    for keyword in keywords.split()
)
_SIZES = (("Length", str, "character"), ("Items", list, "item"), ("Properties", dict, "key"))


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_types(value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(name in _TYPE_NAMES.values() for name in names)


_FORMS: tuple[tuple[str, Callable[[Any], object], str], ...] = (
    ("type", _is_types, "a JSON type name or a list of them"),
    ("const", lambda v: True, "a value"),
    ("enum", lambda v: type(v) is list, "a list"),
    (" ".join(keyword for keyword, *_ in _BOUNDS), lambda v: type(v) in _NUMBERS, "a number"),
    ("multipleOf", lambda v: type(v) in _NUMBERS and v > 0, "a number above 0"),
    (
        "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains",
        lambda v: _is_integer(v) and v >= 0,
        "an integer, 0 or more",
    ),
    ("uniqueItems", lambda v: type(v) is bool, "true or false"),
    ("pattern $id", lambda v: type(v) is str, "a string"),
    ("$anchor", lambda v: type(v) is str and re.fullmatch(r"[A-Za-z_][-\w.]*", v), "a plain name"),
    ("$ref", lambda v: type(v) is str and v.startswith("#"), 'a local reference, starting with "#"'),
    # Any other meta-schema could change what the keywords mean.
    ("$schema", lambda v: type(v) is str and re.fullmatch(_DIALECT, v), "a standard dialect"),
    ("required", _is_names, "a list of strings"),
    ("dependentRequired", lambda v: type(v) is dict and all(map(_is_names, v.values())), "lists of strings"),
    ("allOf anyOf oneOf prefixItems", lambda v: type(v) is list and v, "a non-empty list of schemas"),
    ("properties patternProperties dependentSchemas $defs definitions", lambda v: type(v) is dict, "a dict"),
    (
        "not if then else items contains additionalProperties propertyNames"
        " unevaluatedItems unevaluatedProperties",
        lambda v: type(v) in (dict, bool),
        "a schema",
    ),
)
_KEYWORDS = types.MappingProxyType(
    {keyword: (is_valid, form) for keywords, is_valid, form in _FORMS for keyword in keywords.split()}
)
# These apply a schema to the value itself, not to a part of it, so a cycle of them never ends.
_IN_PLACE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})


def _encode_schema(schema: object) -> str:
    def as_dict(value: object) -> dict[Any, Any]:
        if not isinstance(value, Mapping):
            raise TypeError(f"it holds a {type(value).__name__}")
        return dict(value)

    try:
        return json.dumps(schema, allow_nan=False, default=as_dict)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the schema is not JSON: {error}") from None


@lru_cache(_CACHE_SIZE)
def _checker_of_text(text: str) -> Callable[[object], str | None]:
    check = _compile(json.loads(text))["#"]

    def problem(value: object) -> str | None:
        try:
            failure = _not_json(value) or check(value, {}, None)
        except RecursionError:
            return "$: the value is nested too deeply to check"
        return str(failure) if failure else None

    return problem


def _refusal(keyword: str, place: str, reason: str) -> ValueError:
    return ValueError(f"schema keyword {_quote(keyword)} at {_clip(place, 200)} {reason}")


@dataclasses.dataclass
class _Document:
    """What compiling a schema collects, by place: a JSON pointer, or `#name` for an anchor."""

    checks: dict[str, _Check] = dataclasses.field(default_factory=dict)
    references: dict[str, str] = dataclasses.field(default_factory=dict)
    in_place: "graphlib.TopologicalSorter[str]" = dataclasses.field(
        default_factory=graphlib.TopologicalSorter
    )


def _compile(schema: object) -> Mapping[str, _Check]:
    """The check of every subschema, by its place."""
    document = _Document()
    _compile_at(schema, "#", document)
    for place, target in document.references.items():
        if target not in document.checks:
            raise _refusal("$ref", place, f"points to {_quote(target)}, where there is no schema")
        document.in_place.add(place, target)
    try:
        document.in_place.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        place = next(place for place in cycle if document.references.get(place) in cycle)
        raise _refusal("$ref", place, "loops without consuming any of the value") from None
    return document.checks


def _compile_at(schema: object, place: str, document: _Document) -> _Check:
    if isinstance(schema, bool):
        check = _all_of(
            [] if schema else [(_KINDS, lambda value, *_: _Failure(value, "is not allowed here"))]
        )
    elif isinstance(schema, dict):
        check = _Node(schema, place, document).compile()
    else:
        raise ValueError(f"the schema at {_clip(place, 200)} must be a dict or a bool, not {_quote(schema)}")
    document.checks[place] = check
    return check


def _all_of(rules: Sequence[_Rule]) -> _Check:
    by_kind = {kind: [check for kinds, check in rules if kind in kinds] for kind in _KINDS}

    def check_all(value: Any, memo: _Memo, seen: _Seen) -> _Failure | None:
        for check in by_kind[type(value)]:
            if failure := check(value, memo, seen):
                return failure
        return None

    return check_all


def _require(holds: Callable[[Any], object], reason: str) -> _Check:
    return lambda value, memo, seen: None if holds(value) else _Failure(value, reason)


def _attempt(check: _Check, value: object, memo: _Memo, seen: _Seen) -> _Failure | None:
    """Run a check that may fail harmlessly: what it evaluated counts only if it passes."""
    if seen is None:
        return check(value, memo, None)
    evaluated: set[str | int] = set()
    if not (failure := check(value, memo, evaluated)):
        seen |= evaluated
    return failure


def _likeliest(failures: list[_Failure]) -> _Failure:
    """Of a union's failures, the one from the branch that the value was most likely meant for."""
    # A wrong type, or a wrong tag such as {"kind": "cat"}, says only that another branch was meant.
    meant = [f for f in failures if not f.expected or len(f.path) > (1 if f.is_constant else 0)]
    deepest = max(meant or failures, key=lambda failure: len(failure.path))
    if meant:
        return deepest
    expected = dict.fromkeys(name for f in failures if f.path == deepest.path for name in f.expected)
    return deepest._replace(expected=tuple(expected))


def _is_constant(schema: Any) -> bool:
    return isinstance(schema, dict) and ("const" in schema or len(schema.get("enum", ())) == 1)


def _count(number: float, noun: str) -> str:
    return f"{int(number)} {noun}{'' if number == 1 else 's'}"


@dataclasses.dataclass(frozen=True)
class _Node:
    """One schema object. Each `*_rules` method compiles a family of its keywords."""

    schema: dict[str, Any]
    place: str
    document: _Document

    def compile(self) -> _Check:
        self.vet()
        self.named_children("$defs")
        self.named_children("definitions")
        # The order decides which failure is reported: a wrong type or tag explains the most.
        rules = [*self.type_rules(), *self.choice_rules(), *self.scalar_rules(), *self.object_rules()]
        rules += [*self.array_rules(), *self.size_rules(), *self.reference_rules(), *self.logic_rules()]
        check = self.with_unevaluated(_all_of(rules))
        if "$anchor" in self.schema:
            anchor = "#" + self.schema["$anchor"]
            if self.document.checks.setdefault(anchor, check) is not check:
                raise _refusal("$anchor", self.place, "is used twice")
            self.document.in_place.add(anchor, self.place)
        return check

    def vet(self) -> None:
        for keyword, value in self.schema.items():
            if keyword in _ANNOTATIONS or keyword.startswith("x-"):
                continue
            if keyword not in _KEYWORDS:
                raise _refusal(keyword, self.place, "is unknown or cannot be enforced")
            if keyword == "$id" and self.place != "#":
                raise _refusal(keyword, self.place, "is supported only at the root")
            is_valid, form = _KEYWORDS[keyword]
            if not is_valid(value):
                raise _refusal(keyword, self.place, f"must be {form}, not {_quote(value)}")

    def child(self, keyword: str, key: str | int | None = None) -> _Check:
        schema, place = self.schema[keyword], f"{self.place}/{keyword}"
        if key is not None:
            schema, place = schema[key], f"{place}/{str(key).replace('~', '~0').replace('/', '~1')}"
        if keyword in _IN_PLACE:
            self.document.in_place.add(self.place, place)
        return _compile_at(schema, place, self.document)

    def optional_child(self, keyword: str) -> _Check | None:
        return self.child(keyword) if keyword in self.schema else None

    def children(self, keyword: str) -> list[_Check]:
        return [self.child(keyword, index) for index in range(len(self.schema.get(keyword, ())))]

    def named_children(self, keyword: str) -> dict[str, _Check]:
        return {name: self.child(keyword, name) for name in self.schema.get(keyword, ())}

    def regex(self, keyword: str, pattern: str) -> re.Pattern[str]:
        try:
            return _regex(pattern)
        except (re.error, OverflowError) as error:
            reason = f"cannot enforce {_quote(pattern)}: {getattr(error, 'msg', error)}"
            raise _refusal(keyword, self.place, reason) from None

    def type_rules(self) -> Iterator[_Rule]:
        if "type" not in self.schema:
            return
        names = self.schema["type"] if isinstance(self.schema["type"], list) else [self.schema["type"]]
        expected = tuple(n if n == "null" else f"{'an' if n[0] in 'aio' else 'a'} {n}" for n in names)
        allowed = {*names, "integer"} if "number" in names else names

        def check(value: object, memo: _Memo, seen: _Seen) -> _Failure | None:
            return None if "integer" in names and _is_integer(value) else _Failure(value, "", expected)

        yield [kind for kind, name in _TYPE_NAMES.items() if name not in allowed], check

    def choice_rules(self) -> Iterator[_Rule]:
        def one_of(choices: list[object]) -> _Check:
            identities = frozenset(map(_identity, choices))
            kinds = {*_SCALARS, *map(type, choices)}  # Spares walking a container that cannot match.
            expected = tuple(map(_quote, choices[:50])) or ("in the empty enum",)
            return lambda value, memo, seen: (
                None
                if type(value) in kinds and _identity(value) in identities
                else _Failure(value, "", expected, len(choices) == 1)
            )

        if "const" in self.schema:
            yield _KINDS, one_of([self.schema["const"]])
        if "enum" in self.schema:
            yield _KINDS, one_of(self.schema["enum"])

    def scalar_rules(self) -> Iterator[_Rule]:
        def bounded(compare: Callable[[float, float], bool], limit: float) -> Callable[[float], bool]:
            return lambda number: compare(_exact(number), limit)

        for keyword, compare, reason in _BOUNDS:
            if (limit := self.schema.get(keyword)) is not None:
                yield _NUMBERS, _require(bounded(compare, _exact(limit)), f"{reason} {_show(limit)}")
        if step := self.schema.get("multipleOf"):
            step_numerator, step_denominator = _ratio(step)

            def is_multiple(number: float) -> bool:
                numerator, denominator = _ratio(number)
                return numerator * step_denominator % (denominator * step_numerator) == 0

            yield _NUMBERS, _require(is_multiple, f"is not a multiple of {_show(step)}")
        if pattern := self.schema.get("pattern"):
            yield (str,), _require(self.regex("pattern", pattern).search, f"does not match {_quote(pattern)}")

    def size_rules(self) -> Iterator[_Rule]:
        def sized(compare: Callable[[int, int], bool], limit: int, reason: str) -> _Check:
            return _require(lambda value: compare(len(value), limit), reason)

        for suffix, kind, noun in _SIZES:
            for prefix, compare, word in (("min", operator.ge, "fewer"), ("max", operator.le, "more")):
                if (limit := self.schema.get(prefix + suffix)) is not None:
                    yield (kind,), sized(compare, limit, f"has {word} than {_count(limit, noun)}")

    def object_rules(self) -> Iterator[_Rule]:
        properties = self.named_children("properties")
        tags_first = sorted(
            properties.items(), key=lambda p: not _is_constant(self.schema["properties"][p[0]])
        )
        patterns = [
            (self.regex("patternProperties", pattern).search, check)
            for pattern, check in self.named_children("patternProperties").items()
        ]
        additional = self.optional_child("additionalProperties")
        is_closed = self.schema.get("additionalProperties") is False
        key_check = self.optional_child("propertyNames")
        required = self.schema.get("required", ())
        dependent_keys = self.schema.get("dependentRequired", {})
        dependent_checks = self.named_children("dependentSchemas")

        def check_declared(value: dict[str, Any], memo: _Memo, seen: _Seen) -> _Failure | None:
            for key, check in tags_first:
                if key in value and (failure := check(value[key], memo, None)):
                    return failure.under(key)
            for key in required:
                if key not in value:
                    return _Failure(value, f"lacks the required key {_show(key)}")
            if seen is not None:
                seen |= properties.keys() & value.keys()
            return None

        def check_others(value: dict[str, Any], memo: _Memo, seen: _Seen) -> _Failure | None:
            for key in value:
                checks = [check for matches, check in patterns if matches(key)] if patterns else []
                if additional and not checks and key not in properties:
                    if is_closed:
                        return _Failure(value, f"has the unexpected key {_show(key)}")
                    checks = [additional]
                for check in checks:
                    if failure := check(value[key], memo, None):
                        return failure.under(key)
                    if seen is not None:
                        seen.add(key)
            return None

        def check_keys(value: dict[str, Any], memo: _Memo, seen: _Seen) -> _Failure | None:
            for key in value:
                if key_check and (failure := key_check(key, memo, None)):
                    return _Failure(value, f"has a bad key: {str(failure).removeprefix('$: ')}")
                for needed in dependent_keys.get(key, ()):
                    if needed not in value:
                        return _Failure(value, f"has the key {_show(key)} but lacks {_show(needed)}")
                if key in dependent_checks and (failure := dependent_checks[key](value, memo, seen)):
                    return failure
            return None

        if properties or required:
            yield (dict,), check_declared
        if patterns or additional:
            yield (dict,), check_others
        if key_check or dependent_keys or dependent_checks:
            yield (dict,), check_keys

    def array_rules(self) -> Iterator[_Rule]:
        prefix, rest = self.children("prefixItems"), self.optional_child("items")
        fewest, most = self.schema.get("minContains", 1), self.schema.get("maxContains", math.inf)

        def check_items(value: list[Any], memo: _Memo, seen: _Seen) -> _Failure | None:
            checks = prefix + [rest] * (len(value) - len(prefix)) if rest else prefix
            for index, (check, item) in enumerate(zip(checks, value, strict=False)):
                if failure := check(item, memo, None):
                    return failure.under(index)
            if seen is not None:
                seen.update(range(len(checks)))
            return None

        def check_unique(value: list[Any], memo: _Memo, seen: _Seen) -> _Failure | None:
            first_at: dict[Hashable, int] = {}
            for index, item in enumerate(value):
                if (first := first_at.setdefault(_identity(item), index)) != index:
                    return _Failure(item, f"repeats item {first}").under(index)
            return None

        if prefix or rest:
            yield (list,), check_items
        if self.schema.get("uniqueItems"):
            yield (list,), check_unique
        if contains := self.optional_child("contains"):

            def check_contains(value: list[Any], memo: _Memo, seen: _Seen) -> _Failure | None:
                found = [index for index, item in enumerate(value) if not contains(item, memo, None)]
                if seen is not None:
                    seen.update(found)
                if fewest <= len(found) <= most:
                    return None
                word, limit = ("fewer", fewest) if len(found) < fewest else ("more", most)
                return _Failure(value, f'has {word} than {_count(limit, "item")} matching "contains"')

            yield (list,), check_contains

    def reference_rules(self) -> Iterator[_Rule]:
        if "$ref" not in self.schema:
            return
        target = self.document.references[self.place] = unquote(self.schema["$ref"])
        checks = self.document.checks

        def check(value: object, memo: _Memo, seen: _Seen) -> _Failure | None:
            # Without the memo, a recursive union would check each subtree once per branch per level.
            key = (target, id(value), seen is None)
            if (outcome := memo.get(key)) is None:
                evaluated: _Seen = None if seen is None else set()
                outcome = memo[key] = checks[target](value, memo, evaluated), evaluated
            failure, evaluated = outcome
            if seen is not None and evaluated:
                seen |= evaluated
            return failure

        yield _KINDS, check

    def logic_rules(self) -> Iterator[_Rule]:
        def union(branches: list[_Check], is_exclusive: bool) -> _Check:
            def check(value: object, memo: _Memo, seen: _Seen) -> _Failure | None:
                failures = []
                for branch in branches:
                    if failure := _attempt(branch, value, memo, seen):
                        failures.append(failure)
                    elif seen is None and not is_exclusive:
                        return None
                matches = len(branches) - len(failures)
                if is_exclusive and matches > 1:
                    return _Failure(value, f'matches {matches} branches of "oneOf", not exactly one')
                return None if matches else _likeliest(failures)

            return check

        yield from ((_KINDS, check) for check in self.children("allOf"))
        for keyword in ("anyOf", "oneOf"):
            if branches := self.children(keyword):
                yield _KINDS, union(branches, is_exclusive=keyword == "oneOf")
        if forbidden := self.optional_child("not"):

            def check_not(value: object, memo: _Memo, seen: _Seen) -> _Failure | None:
                return None if forbidden(value, memo, None) else _Failure(value, 'is ruled out by "not"')

            yield _KINDS, check_not
        then, otherwise = self.optional_child("then"), self.optional_child("else")
        if condition := self.optional_child("if"):

            def check_if(value: object, memo: _Memo, seen: _Seen) -> _Failure | None:
                branch = otherwise if _attempt(condition, value, memo, seen) else then
                return branch(value, memo, seen) if branch else None

            yield _KINDS, check_if

    def with_unevaluated(self, check_siblings: _Check) -> _Check:
        by_kind: dict[type, _Check | None] = {
            list: self.optional_child("unevaluatedItems"),
            dict: self.optional_child("unevaluatedProperties"),
        }

        def check(value: Any, memo: _Memo, seen: _Seen) -> _Failure | None:
            if not (check_rest := by_kind.get(type(value))):
                return check_siblings(value, memo, seen)
            evaluated: set[str | int] = set()
            if failure := check_siblings(value, memo, evaluated):
                return failure
            keys = value if type(value) is dict else range(len(value))
            for key in keys:
                if key not in evaluated and (failure := check_rest(value[key], memo, None)):
                    return failure.under(key)
            if seen is not None:
                seen.update(keys)
            return None

        return check if any(by_kind.values()) else check_siblings


# Python types

_Convert = Callable[[Any, _Memo], Any]

_COLLECTIONS: Mapping[object, type] = types.MappingProxyType(
    {list: list, Sequence: list, tuple: tuple, set: set, frozenset: frozenset}
)
# By name, so that importing this module does not import theirs.
_FORMATS = types.MappingProxyType(
    {"datetime.date": "date", "datetime.datetime": "date-time", "datetime.time": "time", "uuid.UUID": "uuid"}
)
_KEY_QUALIFIERS = (typing.Required, typing.NotRequired, getattr(typing, "ReadOnly", typing.Required))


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
    what = f"the class {source.__name__}" if isinstance(source, type) else _clip(repr(source))
    raise ValueError(f"a schema must be a dict, a dataclass or a class with model_json_schema, not {what}")


@lru_cache(_CACHE_SIZE)
def _model_of_class(cls: Any) -> _Model:
    if not hasattr(cls, "model_json_schema"):
        deriver = _Deriver()
        shape = deriver.shape(cls, cls.__name__)
        return _Model(cls.__name__, _encode_schema(deriver.document(shape)), shape.convert)
    try:
        schema = cls.model_json_schema()
    except Exception as error:
        raise ValueError(f"{cls.__name__} has no JSON Schema: {_cause(error)}") from error

    def validate(value: object, memo: _Memo) -> object:
        # In JSON mode a strict model takes a string for a date, and an array for a tuple.
        if hasattr(cls, "model_validate_json"):
            return cls.model_validate_json(json.dumps(value))
        return cls.model_validate(value)

    return _Model(cls.__name__, _encode_schema(schema), validate)


def _cause(error: Any) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    text = str(error) or type(error).__name__
    if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
        # Its own text runs to three lines and a link for each problem.
        text = "; ".join(f"{'.'.join(map(str, ('$', *e['loc'])))}: {e['msg']}" for e in error.errors()[:10])
    return _clip(text, 400)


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
    if not values or any(type(value) not in _SCALARS or _not_json(value) for value in values):
        raise ValueError(f"{where}: an Enum or Literal needs strings, numbers, booleans or None as values")
    by_identity = dict(zip(map(_identity, values), choices, strict=True))
    names = {_TYPE_NAMES[type(value)] for value in values}
    schema = {"type": names.pop(), "enum": values} if len(names) == 1 else {"enum": values}
    return _Shape(schema, lambda value, memo: by_identity[_identity(value)])


class _Deriver:
    """Derives the shapes of one root type. `where` names the field at hand, for errors."""

    def __init__(self) -> None:
        self.records: dict[type, _Shape | None] = {}  # None while the class is being derived.
        self.recursive: dict[str, type] = {}
        self.union_members: list[dict[str, Any]] = []
        self.member_checks: list[_Check] = []

    def document(self, root: _Shape) -> dict[str, Any]:
        """The whole schema, with no parts shared. Conversions work only once this has run."""
        definitions = {name: self.record(cls, name).schema for name, cls in self.recursive.items()}
        shared = {"$defs": definitions} if definitions else {}
        if self.union_members:
            # One document for all, so that nested unions share a memo and building stays linear.
            checks = _compile({"anyOf": self.union_members, **shared})
            self.member_checks += [checks[f"#/anyOf/{index}"] for index in range(len(self.union_members))]
        schema: dict[str, Any] = json.loads(_encode_schema(root.schema | shared))
        return schema

    def shape(self, hint: Any, where: str) -> _Shape:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any:
            return _Shape({})
        if hint is int:
            return _Shape({"type": "integer"}, lambda value, memo: int(_exact(value)))
        if hint is float:
            return _Shape({"type": "number"}, lambda value, memo: float(value))
        if hint in (str, bool, _NULL, None):
            return _Shape({"type": _TYPE_NAMES[hint or _NULL]})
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
        raise ValueError(f"{where}: the type {_clip(repr(hint), 100)} has no JSON Schema")

    def annotated(self, hint: object, metadata: Sequence[object], where: str) -> _Shape:
        schema, convert = self.shape(hint, where)
        for note in metadata:
            if isinstance(note, str):
                schema = schema | {"description": note}
            elif type(note).__module__.startswith(("annotated_types", "pydantic")):
                raise ValueError(f"{where}: {_clip(repr(note))} is enforced only in a pydantic model")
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
        if len(hints) == 2 and _NULL in hints:
            present = shapes[1 - hints.index(_NULL)].convert
            return _Shape(schema, lambda value, memo: None if value is None else present(value, memo))
        members = list(enumerate(shapes, len(self.union_members)))
        self.union_members += schema["anyOf"]
        checks, kept_numbers = self.member_checks, [kind for kind in _NUMBERS if kind in hints]

        def convert(value: object, memo: _Memo) -> object:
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


# Docstrings

_PARAMETER_TITLES = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters"
_OTHER_TITLES = "Returns?|Yields?|Raises|Examples?|Notes?|Warnings?|See Also|Attributes|References|Todo"
_SECTION_START = (
    rf"(?m)^(?=(?:{_PARAMETER_TITLES}):|(?:{_OTHER_TITLES}):[ ]*$|(?:Returns|Yields|Raises):"  # Google
    r"|\w[\w ]*\n-{3,}[ ]*$"  # NumPy
    r"|:\w[^:\n]*:(?!`))"  # Sphinx, but not a role such as :class:`Name`
)


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The text before the first section, and each parameter's description."""
    description, *sections = re.split(_SECTION_START, docstring)
    notes: list[tuple[str, str]] = []
    for section in sections:
        if sphinx := re.match(r":(?:param|parameter|arg|argument|key|keyword) (?:[^:]* )?(\w+):", section):
            notes += [(sphinx[1], _entries(section[sphinx.start(1) :])[0].partition(":")[2])]
        elif google := re.match(rf"(?:{_PARAMETER_TITLES}):", section):
            for entry in _entries(section[google.end() :]):
                notes += re.findall(r"(?s)\A(\w+) *(?:\(.*?\))? *:(.*)", entry)
        elif numpy := re.match(rf"(?:{_PARAMETER_TITLES})\n-+", section):
            for entry in _entries(section[numpy.end() :]):
                heading, _, text = entry.partition("\n")
                notes += [(name.strip(), text) for name in heading.partition(":")[0].split(",")]
    return description.strip(), {name: " ".join(text.split()) for name, text in notes}


def _entries(body: str) -> list[str]:
    """Split a section at each line that is indented no further than its first."""
    indent = len(body.lstrip("\n")) - len(body.lstrip())
    return [entry.strip() for entry in re.split(rf"\n(?= {{0,{indent}}}\S)", body.lstrip("\n"))]
