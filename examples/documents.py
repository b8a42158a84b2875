"""Answer a question from a folder of .txt and .md files.

python3 examples/documents.py handbook/ "When does the office open?"

ADAPTER_MODEL answers, and ADAPTER_EMBED_MODEL finds the paragraphs that it is shown. If the embedding model
has a server of its own, as it does with llama-server, set ADAPTER_EMBED_URL too.
"""

import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from adapters import Adapter, AdapterError, ChatRequest, from_env

MOST_CHUNKS = 8
ANSWER_TOKENS = 80


class Chunk(NamedTuple):
    source: str
    text: str


def read_chunks(folder: Path) -> list[Chunk]:
    chunks = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if is_hidden or path.suffix.lower() not in (".txt", ".md") or not path.is_file():
            continue
        try:
            paragraphs = re.split(r"\n\s*\n", path.read_text("utf-8-sig"))
        except UnicodeDecodeError:
            sys.exit(f"{name} is not UTF-8 text")
        for number, text in enumerate(filter(None, map(str.strip, paragraphs)), 1):
            chunks.append(Chunk(f"{name}, paragraph {number}", text))
    return chunks or sys.exit(f"{folder} has no .txt or .md file with text in it")


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(one, other, strict=True)) / math.hypot(*one) / math.hypot(*other)


def nearest(adapter: Adapter, chunks: list[Chunk], question: str) -> list[Chunk]:
    every = [Chunk("the question", question), *chunks]
    try:
        asked, *vectors = adapter.embed(os.environ["ADAPTER_EMBED_MODEL"], [c.text for c in every]).vectors
    except AdapterError as error:
        if error.index is None:
            raise
        # Had it been cut to fit, its end could never be found.
        sys.exit(f"{every[error.index].source} is too long for the embedding model; split it")
    ranked = sorted(zip(chunks, vectors, strict=True), key=lambda pair: -cosine(asked, pair[1]))
    return [chunk for chunk, _ in ranked[:MOST_CHUNKS]]


def request_with(chunks: list[Chunk], question: str) -> ChatRequest:
    notes = "\n\n".join(chunk.text for chunk in chunks)
    return ChatRequest(f"{notes}\n\nAnswer from the text above. {question}", max_tokens=ANSWER_TOKENS)


def fitted(adapter: Adapter, model: str, chunks: list[Chunk], question: str) -> list[Chunk]:
    """As many of the best chunks as leave room in the window for the answer."""
    for count in range(len(chunks), 0, -1):
        tokens, window, fits = adapter.count_tokens(model, request_with(chunks[:count], question))
        if fits and not (tokens and window and tokens + ANSWER_TOKENS > window):
            return chunks[:count]
    sys.exit(f"{chunks[0].source} is too long for {model}; split it")


def main(folder: Path, question: str) -> None:
    chunks, model = read_chunks(folder), os.environ["ADAPTER_MODEL"]
    url = os.environ.get("ADAPTER_EMBED_URL")
    with from_env(base_url=url, api_key=None) if url else from_env() as embedder:
        chunks = nearest(embedder, chunks, question)
    with from_env() as adapter:
        chunks = fitted(adapter, model, chunks, question)
        reply = adapter.complete(model, request_with(chunks, question))
    print(reply.text.strip() + (" [cut at the limit]" if reply.finish == "length" else ""))
    for chunk in chunks:
        print(f"from {chunk.source}", file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) != 3 or not {"ADAPTER_MODEL", "ADAPTER_EMBED_MODEL"} <= os.environ.keys():
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except (AdapterError, ValueError, OSError) as error:
        sys.exit(str(error))
