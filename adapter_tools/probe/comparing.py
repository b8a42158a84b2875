"""Telling a field's effect from chance, on a server whose replies may vary by themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, TypeVar

_T = TypeVar("_T")
Spread = Literal["same", "scattered", "mixed"]

# It has no period, so two replicas that answer in turn cannot look like an effect.
_TURNS = (0, 1, 1, 0, 1, 0, 0, 1)
_REPEATS = 6


def by_turns(first: Callable[[], _T], second: Callable[[], _T]) -> Iterator[tuple[int, _T]]:
    """Ask each four times, and give each answer after 0 or 1 for whose it is."""
    for side in _TURNS:
        yield side, (first, second)[side]()


def steady_pair(first: Callable[[], _T], second: Callable[[], _T]) -> tuple[_T, _T] | None:
    """The one answer that each gives every time, or None if either varies."""
    answers: dict[int, _T] = {}
    for asked, (side, answer) in enumerate(by_turns(first, second), 1):
        if answers.setdefault(side, answer) != answer:
            return None
        if asked == len(_TURNS) // 2 and answers[0] == answers[1]:  # chance does not hide a difference
            break
    return answers[0], answers[1]


def spread(ask: Callable[[], str]) -> Spread:
    """Whether several replies are all the same, all different but for one, or in between."""
    replies: list[str] = []
    for _ in range(_REPEATS):
        replies.append(ask())
        if 1 < len(set(replies)) < len(replies) - 1:
            return "mixed"
    return "same" if len(set(replies)) == 1 else "scattered"
