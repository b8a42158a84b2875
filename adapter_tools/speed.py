"""How fast a model wrote."""

from __future__ import annotations

from typing import Any

from adapters import ChatResult


def tokens_a_second(reply: ChatResult[Any]) -> float | None:
    """By the server's own clock, if it gave one.

    The prompt gets no such figure: Ollama counts all of its tokens, and times only those not in its cache.
    """
    tokens, milliseconds = reply.output_tokens or 0, reply.evidence.generate_ms
    # The first token comes of reading the prompt, so a reply of one takes next to no time.
    return 1000 * tokens / milliseconds if tokens > 1 and milliseconds else None
