"""Interleaved rounds, so that a change in the machine's speed falls on everyone alike."""

import time
from collections.abc import Callable, Collection, Mapping
from statistics import median
from typing import Any, NamedTuple, TypeVar

from bench import BenchError
from bench.clients import PEERS, Entrant

#: One trial's figures, by name.
Sample = dict[str, float]
Trial = Callable[[], Sample]
_Key = TypeVar("_Key")
_LEAST_ROUNDS = 3
_FAR_BEHIND = 1.4


class Options(NamedTuple):
    clients: Collection[str]
    quick: bool


def medians(
    trials: Mapping[_Key, Trial],
    options: Options,
    rounds: int,
    seconds_each: float,
    is_out: Callable[[_Key, dict[_Key, Sample]], bool] = lambda *_: False,
) -> dict[_Key, Sample]:
    """After three rounds, a trial sits out the rest if it `is_out`, or has used up `seconds_each`."""
    samples: dict[_Key, list[Sample]] = {key: [] for key in trials}
    spent = dict.fromkeys(trials, 0.0)
    found: dict[_Key, Sample] = {}
    for number in range(1 if options.quick else rounds):
        for key in reversed(list(trials)) if number % 2 else trials:
            if number < _LEAST_ROUNDS or (spent[key] < seconds_each and not is_out(key, found)):
                started = time.monotonic()
                samples[key].append(sample := trials[key]())
                spent[key] += time.monotonic() - started
                found[key] = {name: median(each[name] for each in samples[key]) for name in sample}
    return found


def race(
    trials: Mapping[Entrant, Trial], options: Options, rounds: int, seconds_each: float
) -> dict[str, Sample]:
    """The medians by title. The time goes to the figures that a comparison rests on."""

    def is_far_behind(entrant: Entrant, found: dict[Entrant, Sample]) -> bool:
        peers = {e: each["value"] for e, each in found.items() if e.client in PEERS and e.api == entrant.api}
        return entrant in peers and peers[entrant] > _FAR_BEHIND * min(peers.values())

    found = medians(trials, options, rounds, seconds_each, is_far_behind)
    return {entrant.title: sample for entrant, sample in found.items()}


def expect(who: str, got: Any, wanted: Any) -> None:
    """A fast wrong answer is no result."""
    if got != wanted:
        raise BenchError(f"{who} gave {got!r:.200} instead of {wanted!r:.200}")
