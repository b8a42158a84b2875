"""OpenTelemetry spans, by the GenAI semantic conventions. No span holds a prompt, a reply or a key."""

from __future__ import annotations

import sys
from typing import Any

from adapter_wire.features import Settings
from adapters import Observer, Operation, Outcome

_OPERATIONS = {"embed": "embeddings"}
# The conventions give each attribute one type, and a caller may write 1 for 1.0.
# Stop strings are left out, as they can be a part of the prompt.
_REQUEST_FIELDS = {
    "max_tokens": int,
    "seed": int,
    "top_k": int,
    "temperature": float,
    "top_p": float,
    "presence_penalty": float,
    "frequency_penalty": float,
}


class Tracing(Observer):
    """Makes one client span for each operation, under the span that is current when it starts."""

    def __init__(self, tracer: Any) -> None:
        # The enums come from the package that made the tracer, so this library never imports it.
        self._api: Any = sys.modules.get("opentelemetry.trace")
        if self._api is None or not hasattr(tracer, "start_span"):
            raise ValueError("tracer: expected what opentelemetry.trace.get_tracer(name) returns")
        self._tracer = tracer
        self._spans: dict[Operation, Any] = {}

    def started(self, operation: Operation) -> None:
        name = _OPERATIONS.get(operation.name, operation.name)
        attributes = {
            "gen_ai.operation.name": name,
            "gen_ai.provider.name": _provider(operation.adapter),
            "gen_ai.request.model": operation.model,
            "gen_ai.request.stream": operation.stream or None,
            "server.address": operation.address.host,
            "server.port": operation.address.port,
            "adapters.api": operation.adapter,
        }
        if name == "chat" and operation.settings:
            attributes |= _requested(operation.settings)
        # It is not made current: a stream stays open while the caller's own code runs.
        self._spans[operation] = self._tracer.start_span(
            f"{name} {operation.model}", kind=self._api.SpanKind.CLIENT, attributes=_known(attributes)
        )

    def ended(self, operation: Operation, outcome: Outcome) -> None:
        self._end(operation, outcome, outcome.ending, {})

    def failed(self, operation: Operation, outcome: Outcome, error: Exception) -> None:
        # An error's message can quote the reply, so only its kind and reason are recorded.
        self._end(operation, outcome, "error", {"error.type": outcome.ending})

    def left(self, operation: Operation, outcome: Outcome) -> None:
        # The conventions call any finish that never came "error". The span itself has not failed.
        self._end(operation, outcome, "error", {"adapters.left": True})

    def _end(self, operation: Operation, outcome: Outcome, finish: str, attributes: dict[str, Any]) -> None:
        if (span := self._spans.pop(operation, None)) is None:  # the tracer raised at the start
            return
        if operation.name == "chat":
            attributes["gen_ai.response.finish_reasons"] = [finish]
        try:
            span.set_attributes(_known(attributes | _measured(operation, outcome)))
            if "error.type" in attributes:
                span.set_status(self._api.Status(self._api.StatusCode.ERROR))
        finally:
            span.end()


def _provider(api: str) -> str:
    """The conventions name the API that the client speaks, whoever serves it."""
    return api.removesuffix("-compatible").removesuffix("-native")


def _requested(settings: Settings) -> dict[str, Any]:
    given = ((name, kind, getattr(settings, name)) for name, kind in _REQUEST_FIELDS.items())
    return {f"gen_ai.request.{name}": kind(value) for name, kind, value in given if value is not None} | {
        "gen_ai.request.reasoning.level": settings.think if isinstance(settings.think, str) else None,
        "gen_ai.output.type": None if settings.schema is None else "json",
    }


def _measured(operation: Operation, outcome: Outcome) -> dict[str, Any]:
    evidence, first = outcome.evidence, outcome.evidence.first_token_ms
    # A count is no usage: a dashboard would add it to the call that follows.
    counted = "adapters.counted_tokens" if operation.name == "count_tokens" else "gen_ai.usage.input_tokens"
    return {
        "gen_ai.response.model": outcome.model,
        "gen_ai.response.time_to_first_chunk": None if first is None else first / 1000,
        counted: outcome.input_tokens,
        "gen_ai.usage.output_tokens": outcome.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": evidence.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": evidence.thinking_tokens or None,
        "adapters.server": evidence.server or None,
        "adapters.unchecked": evidence.unchecked or None,
        **{f"adapters.{name}": getattr(evidence, name) for name in ("load_ms", "prompt_ms", "generate_ms")},
    }


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
