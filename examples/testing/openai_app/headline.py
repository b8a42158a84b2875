"""An application on the openai SDK, which knows nothing of this project."""

from collections.abc import Iterator

import openai

MODEL = "smollm2-360m"


def headline(client: openai.OpenAI, article: str) -> Iterator[str]:
    """The words of a headline, as they arrive."""
    with client.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": f"Write a short headline for this: {article}"}],
        max_tokens=16,
        temperature=0,
        stream=True,
    ) as stream:
        yield from (chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)


def is_ready(client: openai.OpenAI) -> bool:
    return any(model.id.removesuffix(":latest") == MODEL for model in client.models.list())
