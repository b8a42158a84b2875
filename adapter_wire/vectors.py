"""An embeddings reply, in Ollama's shape or OpenAI's, as arrays of 32-bit floats."""

from __future__ import annotations

import struct
import sys
from array import array
from binascii import a2b_base64
from math import isfinite
from typing import Any, NamedTuple

from .faults import Fault
from .json_text import dig, load_json, positive, text_of
from .server_errors import error_in, read_error


class Batch(NamedTuple):
    vectors: list[array[float]]
    input_tokens: int | None
    model: str | None


def read_batch(body: bytes, count: int) -> Batch:
    """The vectors of `count` texts, in the order of the texts."""
    try:
        document = load_json(body.decode("utf-8-sig"), lenient=True)
        if error_in(document):
            raise read_error(200, body)
        given = document["embeddings"] if "embeddings" in document else _in_order(document["data"])
        if len(given) != count:
            raise ValueError(f"it has {len(given)} vectors for {count} texts")
        vectors = [_vector(each) for each in given]
    except (LookupError, TypeError, ValueError, OverflowError, struct.error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise Fault(
            "malformed", f"the reply is not usable embeddings: {cause}", status=200, raw=body
        ) from None
    counted = dig(document, "prompt_eval_count") or dig(document, "usage", "prompt_tokens")
    return Batch(vectors, positive(counted), text_of(dig(document, "model")))


def _in_order(entries: list[Any]) -> list[Any]:
    indexes = [dig(entry, "index") or 0 for entry in entries]  # some servers leave out a zero
    if all(dig(entry, "index") is None for entry in entries):
        return [entry["embedding"] for entry in entries]
    by_index = dict(zip(indexes, entries, strict=True))
    if by_index.keys() != set(range(len(entries))):
        raise ValueError("its indexes do not name each text once")
    return [by_index[index]["embedding"] for index in range(len(entries))]


def _vector(given: Any) -> array[float]:
    if type(given) not in (str, list):
        raise ValueError("a vector is neither a list nor base64")
    data = (
        a2b_base64(given, strict_mode=True) if type(given) is str else struct.pack(f"<{len(given)}f", *given)
    )
    vector = array("f", data)
    if sys.byteorder == "big":
        vector.byteswap()
    # Only a number whose top byte is one of these can be NaN or infinite, and that is quick to search for.
    tops = data[3::4]
    if (b"\x7f" in tops or b"\xff" in tops) and not all(map(isfinite, vector)):
        raise ValueError("a vector holds NaN or an infinity")
    if not any(vector):
        raise ValueError("a vector is empty, or all zeros")
    return vector
