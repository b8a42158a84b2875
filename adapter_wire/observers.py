"""Observers, which are told how each operation starts and ends. The log line is one."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .features import Settings
from .reply import Evidence
from .transport import Address

_LOGGER = logging.getLogger("adapters")
# Every record has these as attributes. Its message has those that are known.
_MEASURES = ("first_token_ms", "load_ms", "prompt_ms", "generate_ms", "cached_tokens", "thinking_tokens")


@dataclass(frozen=True, eq=False)
class Operation:
    """What was asked. An observer gets the same object at both ends, so it serves as a key."""

    name: Literal["chat", "embed", "count_tokens"]
    adapter: str
    model: str
    address: Address
    stream: bool = False
    settings: Settings | None = None


class Outcome(NamedTuple):
    """How an operation went, as far as it got. It holds no text of the prompt, the reply or the server."""

    #: A reply's finish, "ok", an AdapterError's "kind/reason", an exception's class name, or "left".
    ending: str
    #: Its `server` is empty until the server has said what it is.
    evidence: Evidence
    #: The model that answered.
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class Observer:
    """Override what you need. `started` is followed by exactly one of the others."""

    def started(self, operation: Operation) -> None:
        """Before anything is sent."""

    def ended(self, operation: Operation, outcome: Outcome) -> None:
        """The caller gets a result."""

    def failed(self, operation: Operation, outcome: Outcome, error: Exception) -> None:
        """The caller gets `error`."""

    def left(self, operation: Operation, outcome: Outcome) -> None:
        """The caller closed the stream, or was cancelled or interrupted. The server is not at fault."""


class LogLine(Observer):
    """One INFO record for each operation."""

    def ended(self, operation: Operation, outcome: Outcome) -> None:
        evidence = outcome.evidence
        record = {
            "adapter": operation.adapter,
            "server": evidence.server or None,
            "server_version": evidence.server_version,
            "model": operation.model,
            "digest": evidence.digest,
            "outcome": outcome.ending,
            "input_tokens": outcome.input_tokens,
            "output_tokens": outcome.output_tokens,
            "unchecked": evidence.unchecked,
            "total_ms": round(evidence.total_ms or 0.0, 1),
            "operation": operation.name,
        }
        measures = {
            name: value and round(value, 1) for name in _MEASURES for value in [getattr(evidence, name)]
        }
        shown = record | {name: value for name, value in measures.items() if value is not None}
        _LOGGER.info(" ".join(f"{name}=%s" for name in shown), *shown.values(), extra=record | measures)

    def failed(self, operation: Operation, outcome: Outcome, error: Exception) -> None:
        self.ended(operation, outcome)

    def left(self, operation: Operation, outcome: Outcome) -> None:
        self.ended(operation, outcome)


def checked_observers(given: object) -> tuple[Observer, ...]:
    if not (isinstance(given, list | tuple) and all(isinstance(each, Observer) for each in given)):
        raise ValueError("observers: expected a list of Observer instances")
    return tuple(given)


def listening(observers: Sequence[Observer]) -> Sequence[Observer]:
    """The caller's observers, after the log line if anything would read that."""
    return (LogLine(), *observers) if _LOGGER.isEnabledFor(logging.INFO) else observers


def tell(
    observers: Sequence[Observer], event: Literal["started", "ended", "failed", "left"], *news: object
) -> None:
    for observer in observers:
        try:
            getattr(observer, event)(*news)
        except Exception as error:  # a broken observer must not cost the caller a reply, or hide an error
            error.__suppress_context__ = True  # that may be a Fault, not yet cleared of the key
            _LOGGER.exception("%s.%s raised", type(observer).__name__, event)
