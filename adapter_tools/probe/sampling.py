"""Probes of the sampler's settings, which show only in how replies compare."""

from __future__ import annotations

from functools import partial
from itertools import takewhile
from typing import Any

from adapter_wire.apis import OPENAI
from adapter_wire.json_text import dump_json

from .comparing import by_turns, spread, steady_pair
from .findings import Finding, effect
from .session import (
    ProbeSession,
    Undecided,
    control,
)

_NOT_REPEATABLE = "replies differ even at temperature 0, so they cannot be compared"
_NOT_RANDOM = "replies repeat even at temperature 1, so there is no randomness to control"


def _sample(session: ProbeSession, name: str, value: object, temperature: float, **changes: Any) -> str:
    if name == "repeat_penalty" and session.adapter.name == OPENAI:
        name = session.dialect.repeat_field
    return session.attempt_raw({name: value}, is_option=True, temperature=temperature, **changes).output


def _check_comparable(session: ProbeSession, needs_randomness: bool) -> None:
    with control():
        if not session.is_repeatable:
            raise Undecided(_NOT_REPEATABLE)
        if needs_randomness and not session.is_random:
            raise Undecided(_NOT_RANDOM)


def _begin_sampling(session: ProbeSession, name: str, value: object, temperature: float) -> None:
    """One token shows a refusal, even where replies cannot be compared, and warms the prompt cache."""
    _sample(session, name, value, temperature, max_tokens=1)
    _check_comparable(session, needs_randomness=temperature > 0)


def temperature(session: ProbeSession) -> Finding:
    if not session.is_repeatable:
        raise Undecided("replies differ at temperature 0: it is ignored, or the server is not deterministic")
    if not session.is_random:
        raise Undecided("replies repeat at temperature 1: it is ignored, or the seed is fixed")
    return Finding("supported", "replies repeat at 0 and differ at 1")


def seed(session: ProbeSession) -> Finding:
    _begin_sampling(session, "seed", 1, 1.0)
    replies: tuple[list[str], list[str]] = [], []
    for side, reply in by_turns(*(partial(_sample, session, "seed", each, 1.0) for each in (1, 2))):
        replies[side].append(reply)
    if all(len(set(own)) == 1 for own in replies):
        if replies[0] == replies[1]:
            raise Undecided("two seeds gave the same reply")
        return Finding("supported", "each of two seeds repeated its own reply")
    # A busy server computes a little differently each time, which parts two replies now and then, or late.
    begin_alike = min(map(_shared_start, replies)) > _shared_start(replies[0] + replies[1])
    if begin_alike or any(len(set(own)) < len(own) for own in replies):
        raise Undecided("a seed repeated its reply only in part, as it can on a busy server")
    with control():
        if session.spread_at(0.0) != "same":  # the load may have come since this was last seen
            raise Undecided(_NOT_REPEATABLE)
    return Finding("ignored", "the same seed gave a different reply every time")


def _shared_start(texts: list[str]) -> int:
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))


def narrowing(name: str, value: float, session: ProbeSession) -> Finding:
    """For a value that leaves one token to choose from."""
    _begin_sampling(session, name, value, 1.0)
    found = spread(partial(_sample, session, name, value, 1.0))
    if found == "mixed":
        raise Undecided(f"at {value}, some replies repeat and some do not")
    equal = found == "same"
    return effect(equal, f"at {value}, replies at temperature 1 {'repeat' if equal else 'still differ'}")


def shifting(name: str, one: object, other: object, session: ProbeSession) -> Finding:
    """For two values that pull the likeliest tokens in opposite directions."""
    _begin_sampling(session, name, one, 0.0)
    pair = steady_pair(*(partial(_sample, session, name, value, 0.0) for value in (one, other)))
    if pair is None:
        raise Undecided(_NOT_REPEATABLE)
    differ, values = pair[0] != pair[1], f"{dump_json(one)} and {dump_json(other)}"
    return effect(differ, f"{values} gave {'different replies' if differ else 'the same reply'}")
