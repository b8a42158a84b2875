r"""Search text for a pattern in linear time.

`re` backtracks, and `^(\w+\s?)*$` holds it for hours on one sentence. It gets only the patterns that
leave it nothing to retry. The rest run on an automaton that follows every alternative at once.
"""

import itertools
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from .patterns import END, START, Assertion, Characters, Choice, Node, Ranges, Repeat, Series, common, parse

_MOST_STEPS = 30_000
_MOST_ASSERTIONS = 30
_MOST_REMEMBERED = 50_000
_WORK_PER_CHARACTER = 20
_START_BIT, _END_BIT = 1, 2

_Symbol = str | tuple[str, int]  # A character, with the bits of the assertions that hold after it if any do.


class TooCostly(Exception):
    """No verdict was reached. It is not a failed match, which `not` would turn into a pass."""


@dataclass
class Allowance:
    """The work that all the searches in one value may do, beyond a little for each character."""

    left: int = 2_000_000


Search = Callable[[str, Allowance], object]


@lru_cache(512)
def searcher(pattern: str) -> Search:
    """A function that says whether the pattern occurs in a text. Raises ValueError if there can be none."""
    node = parse(pattern)
    if (plain := _without_retries(node)) is not None:
        match = re.compile(plain).match
        return lambda text, allowance: match(text)
    automaton = _Automaton(node, is_backward=False, built=itertools.count())
    return lambda text, allowance: next(automaton.ends(text, allowance), None) is not None


def _without_retries(node: Node) -> str | None:
    """The pattern for `re`, if it is anchored, flat, and no run could also begin what follows it."""
    if not isinstance(node, Series) or node.parts[:1] != (START,):
        return None
    written = ""
    open_runs: Ranges = ()
    for part in node.parts[1:]:
        run = part if isinstance(part, Repeat) else Repeat(part, 1, 1)
        if part == END:
            written += r"\Z"
            continue
        if not isinstance(run.part, Characters) or not run.part.ranges:
            return None
        ranges = run.part.ranges
        if open_runs and common(open_runs, ranges):
            return None
        open_runs = () if run.least else open_runs
        if run.least != run.most:
            open_runs = tuple(sorted(open_runs + ranges))
        members = "".join(rf"\U{low:08x}-\U{high:08x}" for low, high in ranges)
        written += f"[{members}]{{{run.least},{'' if run.most is None else run.most}}}"
    return written


@dataclass(slots=True)
class _State:
    """All the steps that are waiting for the next character."""

    waiting: frozenset[int]
    accepts: bool
    after: dict[_Symbol, "_State"] = field(default_factory=dict)


class _Automaton:
    """Thompson's construction, with each set of steps remembered as it is met. Step 0 accepts."""

    def __init__(self, node: Node, is_backward: bool, built: Iterator[int]) -> None:
        self.is_backward, self.built = is_backward, built
        self.targets: list[list[int]] = [[]]
        self.reads: dict[int, Ranges] = {}
        self.tests: dict[int, tuple[int, bool]] = {}
        self.bits = {START: _START_BIT, END: _END_BIT}
        self.lookarounds: dict[int, _Automaton | None] = {}  # None for a word boundary.
        self.first = self.add(node, 0)
        self.forget()

    def forget(self) -> None:
        self.states: dict[tuple[frozenset[int], bool], _State] = {}
        self.origin = _State(frozenset(), False)
        self.remembered = 0

    def step(self, *targets: int) -> int:
        self.targets.append(list(targets))
        return len(self.targets) - 1

    def spend(self, steps: int) -> None:
        if next(itertools.islice(self.built, steps - 1, None)) > _MOST_STEPS:
            raise ValueError("it is too large once its counted repeats are written out")

    def add(self, node: Node, then: int) -> int:
        """The first of the steps that match `node` and go on to `then`."""
        self.spend(1)
        if isinstance(node, Series):
            for part in node.parts if self.is_backward else reversed(node.parts):
                then = self.add(part, then)
            return then
        if isinstance(node, Choice):
            return self.step(*[self.add(part, then) for part in node.parts])
        if isinstance(node, Repeat):
            return self.add_repeat(node, then)
        step = self.step(then)
        if isinstance(node, Characters):
            self.reads[step] = node.ranges
        else:
            self.tests[step] = self.bit_of(Assertion(node.kind, False, node.part)), node.is_negated
        return step

    def add_repeat(self, node: Repeat, then: int) -> int:
        first = then
        if node.most is None:
            first = self.step(then)
            self.targets[first].append(self.add(node.part, first))
        else:
            for _ in range(node.most - node.least):
                first = self.step(then, self.add(node.part, first))
        for _ in range(node.least):
            first = self.add(node.part, first)
        return first

    def bit_of(self, test: Assertion) -> int:
        if test not in self.bits:
            self.spend(_MOST_STEPS // _MOST_ASSERTIONS)  # Each is one more pass over the text.
            bit = self.bits[test] = 1 << len(self.bits)
            # Read backward, the places where a match ends are those that it lies ahead of.
            is_ahead = test.kind == "ahead"
            self.lookarounds[bit] = None if test.kind == "b" else _Automaton(test.part, is_ahead, self.built)
        return self.bits[test]

    def symbols(self, text: str, allowance: Allowance) -> Iterable[_Symbol]:
        """One for each position in the order of reading. The first has no character."""
        if text and not self.lookarounds and not self.is_backward:
            return itertools.chain((("", _START_BIT),), text[:-1], ((text[-1], _END_BIT),))
        holding = [0] * (len(text) + 1)
        holding[0] |= _START_BIT
        holding[-1] |= _END_BIT
        for bit, automaton in self.lookarounds.items():
            for position in automaton.ends(text, allowance) if automaton else _word_boundaries(text):
                holding[position] |= bit
        if self.is_backward:
            text, holding = text[::-1], holding[::-1]
        return zip(itertools.chain(("",), text), holding, strict=True)

    def ends(self, text: str, allowance: Allowance) -> Iterator[int]:
        """Each position at which a match ends."""
        allowance.left += _WORK_PER_CHARACTER * len(text)
        state = self.origin
        for count, symbol in enumerate(self.symbols(text, allowance)):
            try:
                state = state.after[symbol]
            except KeyError:
                state = self.advance(state, symbol, allowance)
            if state.accepts:
                yield len(text) - count if self.is_backward else count

    def advance(self, state: _State, symbol: _Symbol, allowance: Allowance) -> _State:
        character, holding = (symbol, 0) if isinstance(symbol, str) else symbol
        pending, reached = [self.first], set()  # A match may begin anywhere.
        for step in state.waiting:
            ranges, code = self.reads[step], ord(character)
            if (index := bisect_left(ranges, (code + 1,))) and code <= ranges[index - 1][1]:
                pending += self.targets[step]
        while pending:
            if (step := pending.pop()) not in reached:
                reached.add(step)
                test = self.tests.get(step)
                if step not in self.reads and (not test or bool(holding & test[0]) != test[1]):
                    pending += self.targets[step]
        allowance.left -= len(state.waiting) + len(reached)
        if allowance.left < 0:
            raise TooCostly
        if self.remembered > _MOST_REMEMBERED:
            self.forget()
        key = frozenset(self.reads.keys() & reached), 0 in reached
        self.remembered += 1 if key in self.states else len(key[0]) + 10
        following = state.after[symbol] = self.states.setdefault(key, _State(*key))
        return following


def _word_boundaries(text: str) -> Iterator[int]:
    return (match.start() for match in re.finditer(r"(?a)\b", text))
