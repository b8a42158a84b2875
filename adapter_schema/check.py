"""Check a JSON value against a schema. A keyword is enforced or refused, never skipped."""

import dataclasses
import graphlib
import json
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .cache import SchemaCache
from .keywords import escaped, modern, refusal, vet
from .matching import Allowance, Search, TooCostly, searcher
from .references import References
from .values import (
    KINDS,
    NUMBERS,
    SCALARS,
    TYPE_NAMES,
    Failure,
    clip,
    exact,
    identity,
    is_integer,
    is_multiple,
    not_json,
    quote,
    show,
)

_Seen = set[str | int] | None  # The keys or indexes evaluated so far; None if no unevaluated* keyword asks.
Memo = dict[Any, Any]  # For one value: what each $ref made of each part, and its patterns' Allowance.
Check = Callable[[Any, Memo, _Seen], Failure | None]
_Rule = tuple[Iterable[type], Check]  # A check, and the kinds of value that it applies to.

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


# These apply a schema to the value itself, not to a part of it, so a cycle of them never ends.
_IN_PLACE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})


def checker(schema: Mapping[str, Any] | bool) -> Callable[[object], str | None]:
    """Compile a schema into a function that says where and why a JSON value does not fit, or returns None.

    Raises ValueError for a schema that is malformed or that cannot be enforced.
    """
    return _CHECKERS.get(schema)


def _checker_of_text(text: str) -> Callable[[object], str | None]:
    # Compiled now only to vet it. Most tools are never called, and text is far smaller to keep.
    compile_places(text)
    check: Check | None = None

    def problem(value: object) -> str | None:
        nonlocal check
        try:
            check = check or compile_places(text)["#"]
            failure = not_json(value) or check(value, {}, None)
        except RecursionError:
            return "$: the value is nested too deeply to check"
        except TooCostly:
            return "$: the value takes too long to match against the schema's patterns"
        return str(failure) if failure else None

    return problem


_CHECKERS = SchemaCache(_checker_of_text)


@dataclasses.dataclass
class _Document:
    """What compiling a schema collects, by place."""

    source: References
    checks: dict[str, Check] = dataclasses.field(default_factory=dict)
    references: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    in_place: "graphlib.TopologicalSorter[str]" = dataclasses.field(
        default_factory=graphlib.TopologicalSorter
    )


def compile_places(text: str) -> Mapping[str, Check]:
    """The check of every subschema of a schema's JSON, by its place."""
    document = _Document(References(json.loads(text)))
    _compile_at(document.source.root, "#", document)
    for place, target in document.references:  # It grows, when a target is under no known keyword.
        if target not in document.source.targets:
            raise refusal(
                "$ref", place, f"points to {quote(target)}, which is no one schema in this document"
            )
        _compile_at(document.source.targets[target], target, document)
        document.in_place.add(place, target)
    try:
        if document.references:
            document.in_place.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        place = next(place for place, target in document.references if place in cycle and target in cycle)
        raise refusal("$ref", place, "loops without consuming any of the value") from None
    return document.checks


def _compile_at(schema: object, place: str, document: _Document) -> Check:
    if place in document.checks:
        return document.checks[place]
    if isinstance(schema, bool):
        check = _all_of([] if schema else [(KINDS, lambda value, *_: Failure(value, "is not allowed here"))])
    elif isinstance(schema, dict):
        check = _Node(modern(schema, document.source.draft), place, document).compile()
    else:
        raise ValueError(f"the schema at {clip(place, 200)} must be a dict or a bool, not {quote(schema)}")
    document.checks[place] = check
    return check


def _all_of(rules: Sequence[_Rule]) -> Check:
    by_kind = {kind: [check for kinds, check in rules if kind in kinds] for kind in KINDS}

    def check_all(value: Any, memo: Memo, seen: _Seen) -> Failure | None:
        for check in by_kind[type(value)]:
            if failure := check(value, memo, seen):
                return failure
        return None

    return check_all


def _require(holds: Callable[[Any], object], reason: str) -> Check:
    return lambda value, memo, seen: None if holds(value) else Failure(value, reason)


def _allowance(memo: Memo) -> Allowance:
    allowance: Allowance = memo.get(Allowance) or memo.setdefault(Allowance, Allowance())
    return allowance


def _attempt(check: Check, value: object, memo: Memo, seen: _Seen) -> Failure | None:
    """Run a check that may fail harmlessly: what it evaluated counts only if it passes."""
    if seen is None:
        return check(value, memo, None)
    evaluated: set[str | int] = set()
    if not (failure := check(value, memo, evaluated)):
        seen |= evaluated
    return failure


def _likeliest(failures: list[Failure]) -> Failure:
    """Of a union's failures, the one from the branch that the value was most likely meant for."""
    # A wrong type, or a wrong tag such as {"kind": "cat"}, says only that another branch was meant.
    meant = [f for f in failures if not f.expected or len(f.path) > (1 if f.is_constant else 0)]
    deepest = max(meant or failures, key=lambda failure: len(failure.path))
    if meant:
        return deepest
    expected = dict.fromkeys(name for f in failures if f.path == deepest.path for name in f.expected)
    return deepest._replace(expected=tuple(expected))


def _is_constant(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return "const" in schema or (isinstance(choices := schema.get("enum"), list) and len(choices) == 1)


def _count(number: float, noun: str) -> str:
    return f"{int(number)} {noun}{'' if number == 1 else 's'}"


@dataclasses.dataclass(frozen=True)
class _Node:
    """One schema object. Each `*_rules` method compiles a family of its keywords."""

    schema: dict[str, Any]
    place: str
    document: _Document

    def compile(self) -> Check:
        vet(self.schema, self.place)
        self.named_children("$defs")
        self.named_children("definitions")
        # The order decides which failure is reported: a wrong type or tag explains the most.
        rules = [*self.type_rules(), *self.choice_rules(), *self.scalar_rules(), *self.object_rules()]
        rules += [*self.array_rules(), *self.size_rules(), *self.reference_rules(), *self.logic_rules()]
        check = self.with_unevaluated(_all_of(rules))
        if self.schema.get("nullable"):
            return lambda value, memo, seen: None if value is None else check(value, memo, seen)
        return check

    def child(self, keyword: str, key: str | int | None = None) -> Check:
        schema, place = self.schema[keyword], f"{self.place}/{keyword}"
        if key is not None:
            schema, place = schema[key], f"{place}/{escaped(key)}"
        if keyword in _IN_PLACE:
            self.document.in_place.add(self.place, place)
        return _compile_at(schema, place, self.document)

    def optional_child(self, keyword: str) -> Check | None:
        return self.child(keyword) if keyword in self.schema else None

    def children(self, keyword: str) -> list[Check]:
        return [self.child(keyword, index) for index in range(len(self.schema.get(keyword, ())))]

    def named_children(self, keyword: str) -> dict[str, Check]:
        return {name: self.child(keyword, name) for name in self.schema.get(keyword, ())}

    def search(self, keyword: str, pattern: str) -> Search:
        try:
            return searcher(pattern)
        except ValueError as error:
            raise refusal(keyword, self.place, f"cannot enforce {quote(pattern)}: {error}") from None

    def type_rules(self) -> Iterator[_Rule]:
        if "type" not in self.schema:
            return
        names = self.schema["type"] if isinstance(self.schema["type"], list) else [self.schema["type"]]
        expected = tuple(n if n == "null" else f"{'an' if n[0] in 'aio' else 'a'} {n}" for n in names)
        allowed = {*names, "integer"} if "number" in names else names
        takes_whole_floats = "integer" in names and self.document.source.draft > 4

        def check(value: object, memo: Memo, seen: _Seen) -> Failure | None:
            return None if takes_whole_floats and is_integer(value) else Failure(value, "", expected)

        yield [kind for kind, name in TYPE_NAMES.items() if name not in allowed], check

    def choice_rules(self) -> Iterator[_Rule]:
        def one_of(choices: list[object]) -> Check:
            identities = frozenset(map(identity, choices))
            kinds = {*SCALARS, *map(type, choices)}  # Spares walking a container that cannot match.
            expected = tuple(map(quote, choices[:50])) or ("in the empty enum",)
            return lambda value, memo, seen: (
                None
                if type(value) in kinds and identity(value) in identities
                else Failure(value, "", expected, len(choices) == 1)
            )

        if "const" in self.schema:
            yield KINDS, one_of([self.schema["const"]])
        if "enum" in self.schema:
            yield KINDS, one_of(self.schema["enum"])

    def scalar_rules(self) -> Iterator[_Rule]:
        def bounded(compare: Callable[[float, float], bool], limit: float) -> Callable[[float], bool]:
            return lambda number: compare(exact(number), limit)

        for keyword, compare, reason in _BOUNDS:
            if (limit := self.schema.get(keyword)) is not None:
                yield NUMBERS, _require(bounded(compare, exact(limit)), f"{reason} {show(limit)}")
        if step := self.schema.get("multipleOf"):
            yield NUMBERS, _require(lambda n: is_multiple(n, step), f"is not a multiple of {show(step)}")
        if pattern := self.schema.get("pattern"):
            search, mismatch = self.search("pattern", pattern), f"does not match {quote(pattern)}"
            yield (str,), lambda v, memo, seen: None if search(v, _allowance(memo)) else Failure(v, mismatch)

    def size_rules(self) -> Iterator[_Rule]:
        def sized(compare: Callable[[int, int], bool], limit: int, reason: str) -> Check:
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
            (self.search("patternProperties", pattern), check)
            for pattern, check in self.named_children("patternProperties").items()
        ]
        additional = self.optional_child("additionalProperties")
        is_closed = self.schema.get("additionalProperties") is False
        key_check = self.optional_child("propertyNames")
        required = self.schema.get("required", ())
        dependent_keys = self.schema.get("dependentRequired", {})
        dependent_checks = self.named_children("dependentSchemas")

        def check_declared(value: dict[str, Any], memo: Memo, seen: _Seen) -> Failure | None:
            for key, check in tags_first:
                if key in value and (failure := check(value[key], memo, None)):
                    return failure.under(key)
            for key in required:
                if key not in value:
                    return Failure(value, f"lacks the required key {show(key)}")
            if seen is not None:
                seen |= properties.keys() & value.keys()
            return None

        def check_others(value: dict[str, Any], memo: Memo, seen: _Seen) -> Failure | None:
            for key in value:
                checks = (
                    [check for search, check in patterns if search(key, _allowance(memo))] if patterns else []
                )
                if additional and not checks and key not in properties:
                    if is_closed:
                        return Failure(value, f"has the unexpected key {show(key)}")
                    checks = [additional]
                for check in checks:
                    if failure := check(value[key], memo, None):
                        return failure.under(key)
                    if seen is not None:
                        seen.add(key)
            return None

        def check_keys(value: dict[str, Any], memo: Memo, seen: _Seen) -> Failure | None:
            for key in value:
                if key_check and (failure := key_check(key, memo, None)):
                    return Failure(value, f"has a bad key: {str(failure).removeprefix('$: ')}")
                for needed in dependent_keys.get(key, ()):
                    if needed not in value:
                        return Failure(value, f"has the key {show(key)} but lacks {show(needed)}")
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

        def check_items(value: list[Any], memo: Memo, seen: _Seen) -> Failure | None:
            checks = prefix + [rest] * (len(value) - len(prefix)) if rest else prefix
            for index, (check, item) in enumerate(zip(checks, value, strict=False)):
                if failure := check(item, memo, None):
                    return failure.under(index)
            if seen is not None:
                seen.update(range(len(checks)))
            return None

        def check_unique(value: list[Any], memo: Memo, seen: _Seen) -> Failure | None:
            first_at: dict[Hashable, int] = {}
            for index, item in enumerate(value):
                if (first := first_at.setdefault(identity(item), index)) != index:
                    return Failure(item, f"repeats item {first}").under(index)
            return None

        if prefix or rest:
            yield (list,), check_items
        if self.schema.get("uniqueItems"):
            yield (list,), check_unique
        if contains := self.optional_child("contains"):

            def check_contains(value: list[Any], memo: Memo, seen: _Seen) -> Failure | None:
                found = [index for index, item in enumerate(value) if not contains(item, memo, None)]
                if seen is not None:
                    seen.update(found)
                if fewest <= len(found) <= most:
                    return None
                word, limit = ("fewer", fewest) if len(found) < fewest else ("more", most)
                return Failure(value, f'has {word} than {_count(limit, "item")} matching "contains"')

            yield (list,), check_contains

    def reference_rules(self) -> Iterator[_Rule]:
        if "$ref" not in self.schema:
            return
        target = self.schema["$ref"]
        self.document.references.append((self.place, target))
        checks = self.document.checks

        def check(value: object, memo: Memo, seen: _Seen) -> Failure | None:
            # Without the memo, a recursive union would check each subtree once per branch per level.
            key = (target, id(value), seen is None)
            if (outcome := memo.get(key)) is None:
                evaluated: _Seen = None if seen is None else set()
                outcome = memo[key] = checks[target](value, memo, evaluated), evaluated
            failure, evaluated = outcome
            if seen is not None and evaluated:
                seen |= evaluated
            return failure

        yield KINDS, check

    def logic_rules(self) -> Iterator[_Rule]:
        def union(branches: list[Check], is_exclusive: bool) -> Check:
            def check(value: object, memo: Memo, seen: _Seen) -> Failure | None:
                failures = []
                for branch in branches:
                    if failure := _attempt(branch, value, memo, seen):
                        failures.append(failure)
                    elif seen is None and not is_exclusive:
                        return None
                matches = len(branches) - len(failures)
                if is_exclusive and matches > 1:
                    return Failure(value, f'matches {matches} branches of "oneOf", not exactly one')
                return None if matches else _likeliest(failures)

            return check

        yield from ((KINDS, check) for check in self.children("allOf"))
        for keyword in ("anyOf", "oneOf"):
            if branches := self.children(keyword):
                yield KINDS, union(branches, is_exclusive=keyword == "oneOf")
        if forbidden := self.optional_child("not"):

            def check_not(value: object, memo: Memo, seen: _Seen) -> Failure | None:
                return None if forbidden(value, memo, None) else Failure(value, 'is ruled out by "not"')

            yield KINDS, check_not
        then, otherwise = self.optional_child("then"), self.optional_child("else")
        if condition := self.optional_child("if"):

            def check_if(value: object, memo: Memo, seen: _Seen) -> Failure | None:
                branch = otherwise if _attempt(condition, value, memo, seen) else then
                return branch(value, memo, seen) if branch else None

            yield KINDS, check_if

    def with_unevaluated(self, check_siblings: Check) -> Check:
        by_kind: dict[type, Check | None] = {
            list: self.optional_child("unevaluatedItems"),
            dict: self.optional_child("unevaluatedProperties"),
        }

        def check(value: Any, memo: Memo, seen: _Seen) -> Failure | None:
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
