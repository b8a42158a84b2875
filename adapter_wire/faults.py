"""A failure below the contract, and the words for where and why."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

Kind = Literal["connection", "timeout", "model_not_found", "http", "protocol", "unsupported"]
Reason = Literal[
    "unreachable",
    "tls",
    "cut",
    "timeout",
    "model_not_found",
    "context_overflow",
    "auth",
    "wrong_path",
    "rate_limited",
    "unavailable",
    "redirect",
    "invalid_request",
    "server_error",
    "malformed",
    "incomplete",
    "empty",
    "invalid_output",
    "filtered",
    "too_large",
    "unsupported",
]

_KINDS: dict[Reason, Kind] = {
    "unreachable": "connection",
    "tls": "connection",
    "cut": "connection",
    "timeout": "timeout",
    "model_not_found": "model_not_found",
    "unsupported": "unsupported",
    "incomplete": "protocol",
    "invalid_output": "protocol",
}


class Fault(Exception):
    """A failed exchange. The adapter turns it into an AdapterError with the same details."""

    def __init__(
        self,
        reason: Reason,
        message: str,
        *,
        status: int | None = None,
        raw: str | bytes | None = None,
        feature: str | None = None,
        retry_after: float | None = None,
        problems: Mapping[str, str] | None = None,
        prompt_tokens: int | None = None,
        context_tokens: int | None = None,
        index: int | None = None,
        advice: str | None = None,
    ) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.status = status
        self.raw = raw
        self.feature = feature
        self.retry_after = retry_after
        self.problems = problems
        self.prompt_tokens = prompt_tokens
        self.context_tokens = context_tokens
        #: Which of several texts is at fault.
        self.index = index
        #: What to do about it, where the usual advice for this reason would be wrong. "" gives none.
        self.advice = advice

    def __str__(self) -> str:
        return self.message


class LeftEarly(Exception):
    """The caller closed a stream. It is no Fault, so that no plan takes it for one that it can do without."""


def kind_of(reason: Reason, status: int | None) -> Kind:
    return _KINDS.get(reason) or ("protocol" if status in (None, 200) else "http")


def too_large(what: str, limit: int) -> Fault:
    return Fault("too_large", f"{what} is over the limit of {limit // 2**20} MiB")
