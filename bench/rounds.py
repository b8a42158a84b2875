"""Interleaved rounds, so that a change in the machine's speed falls on everyone alike."""

import time
from collections.abc import Callable, Collection, Mapping
from statistics import median
from typing import Any, NamedTuple, TypeVar

from bench import BenchError

#: One trial's figures, by name.
Sample = dict[str, float]
Trial = Callable[[], Sample]
_Key = TypeVar("_Key")
_LEAST_ROUNDS = 3


class Options(NamedTuple):
    clients: Collection[str]
    quick: bool


def medians(
    trials: Mapping[_Key, Trial], options: Options, rounds: int = 7, seconds_each: float = 5
) -> dict[_Key, Sample]:
    """After three rounds, a trial that has used up `seconds_each` sits out the rest."""
    samples: dict[_Key, list[Sample]] = {key: [] for key in trials}
    spent = dict.fromkeys(trials, 0.0)
    if options.quick:
        rounds, seconds_each = _LEAST_ROUNDS, 1
    for number in range(rounds):
        for key in reversed(list(trials)) if number % 2 else trials:
            if number < (1 if options.quick else _LEAST_ROUNDS) or spent[key] < seconds_each:
                started = time.monotonic()
                samples[key].append(trials[key]())
                spent[key] += time.monotonic() - started
    return {
        key: {name: median(s[name] for s in taken) for name in taken[0]} for key, taken in samples.items()
    }


def expect(who: str, got: Any, wanted: Any) -> None:
    """A fast wrong answer is no result."""
    if got != wanted:
        raise BenchError(f"{who} gave {got!r:.200} instead of {wanted!r:.200}")
