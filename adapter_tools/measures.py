"""The cases that are no chat: counts and embeddings. Recordings name them, as they do the chat cases."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from adapters import Adapter, AdapterError, ChatRequest, Embeddings, TokenCount

from .cases import CASES

Measured = Embeddings | TokenCount | AdapterError


class Measure(NamedTuple):
    #: A request to count, or texts to embed.
    subject: ChatRequest[Any] | tuple[str, ...]
    #: What a sound server gives: "result", or an error's reason. Any one of them will do.
    expects: tuple[str, ...] = ("result",)
    dimensions: int | None = None

    @property
    def embeds(self) -> bool:
        return isinstance(self.subject, tuple)


# Each character is a token, and there are more of them than the 8,192 that most embedding models take.
_LONG_TEXT = "7," * 4200
TOO_LONG = "embed-too-long"
MEASURES = {
    "count": Measure(CASES["complete"].request, ("result", "unsupported")),
    "embed": Measure(("A cat sleeps on the sofa.", "Interest rates rose in March.", "A kitten naps.")),
    "embed-dimensions": Measure(("A cat sleeps on the sofa.",), ("result", "unsupported"), dimensions=32),
    TOO_LONG: Measure(("A cat.", _LONG_TEXT), ("context_overflow", "result")),
}
#: Vectors at least this alike serve in one index. Batching and threads move a vector by far less.
SAME_VECTOR = 0.999


def is_measure(labels: Mapping[str, Any]) -> bool:
    """Whether `record-wire record` gave these labels to one of these cases."""
    return "mapping_version" in labels and str(labels.get("case")) in MEASURES


def measure(adapter: Adapter, model: str, name: str) -> Measured:
    """Run a case, and return how it ended."""
    subject, _, dimensions = MEASURES[name]
    try:
        if isinstance(subject, tuple):
            return adapter.embed(model, subject, dimensions=dimensions)
        return adapter.count_tokens(model, subject)
    except AdapterError as error:
        return error


def is_sound(name: str, ending: Measured) -> bool:
    if name == TOO_LONG and isinstance(ending, Embeddings):  # only a model that read it all may embed it
        if ending.input_tokens is None:
            return "context_overflow" in ending.evidence.unchecked
        return ending.input_tokens >= len(_LONG_TEXT)
    return getattr(ending, "reason", "result") in MEASURES[name].expects


def likeness(one: Embeddings, other: Embeddings) -> float:
    """The least cosine between two vectors of one text. It is 0 if their widths differ."""
    if [*map(len, one.vectors)] != [*map(len, other.vectors)]:
        return 0.0
    return min(
        sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)
        for a, b in zip(one.vectors, other.vectors, strict=True)
    )
