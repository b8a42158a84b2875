"""Log probabilities, which Ollama and the OpenAI format spell alike."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

from .faults import Fault

MOST_ALTERNATIVES = 20


class Alternative(NamedTuple):
    token: str
    logprob: float


class TokenLogprob(NamedTuple):
    """A token that the model wrote. `alternatives` are the likeliest there, and may include it."""

    token: str
    logprob: float
    alternatives: tuple[Alternative, ...]


def read_logprobs(entries: Sequence[Any], wanted: int) -> tuple[TokenLogprob, ...]:
    """The server's entries, with at most `wanted` alternatives each. It raises if it ignored the request."""
    try:
        tokens = tuple(
            [
                TokenLogprob(
                    *_pair(entry),
                    tuple([_pair(other) for other in (entry.get("top_logprobs") or ())[:wanted]]),
                )
                for entry in entries
            ]
        )
    except (AttributeError, LookupError, TypeError, OverflowError):
        raise Fault("malformed", "the logprobs are not a list of tokens, each with a number") from None
    if not tokens or (wanted and not any(token.alternatives for token in tokens)):
        lacking = "alternatives" if tokens else "logprobs"
        raise Fault(
            "unsupported", f"logprobs: the reply has no {lacking}; the server ignored it", feature="logprobs"
        )
    return tokens


def _pair(entry: Any) -> Alternative:
    token, logprob = entry["token"], entry["logprob"]
    if type(logprob) is not float:
        if logprob is not None and type(logprob) is not int:
            raise TypeError
        logprob = -inf if logprob is None else float(logprob)  # JSON has no other way to say "impossible"
    if type(token) is not str or logprob != logprob:
        raise TypeError
    return Alternative(token, logprob)
