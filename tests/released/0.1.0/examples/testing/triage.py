"""A small application: it takes its adapter as an argument, which is what makes it testable."""

from dataclasses import dataclass
from typing import Literal

from adapters import Adapter, AdapterError, ChatRequest


@dataclass(frozen=True)
class Triage:
    queue: Literal["billing", "technical", "other"]


def triage(adapter: Adapter, model: str, ticket: str) -> str:
    turns = (
        ("system", "Choose the queue for this support ticket: billing, technical or other."),
        ("user", ticket),
    )
    try:
        return adapter.complete(model, ChatRequest(turns, max_tokens=40, schema=Triage)).data.queue
    except AdapterError as error:
        if error.retryable:
            return "retry later"
        raise
