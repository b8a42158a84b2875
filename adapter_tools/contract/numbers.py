"""Vectors, logprobs and timings in a recorded reply, found without the adapter that is under test."""

from __future__ import annotations

import json
import struct
from array import array
from binascii import a2b_base64
from collections.abc import Iterator
from math import nan
from typing import Any

from ..wire_file import Entry
from .samples import objects_in

#: By field of the evidence: how servers spell it, and how many of their units make one of its own.
_MEASURES = {
    "load_ms": {"load_duration": 10**6},
    "prompt_ms": {"prompt_eval_duration": 10**6, "prompt_ms": 1},
    "generate_ms": {"eval_duration": 10**6, "predicted_ms": 1},
    "cached_tokens": {"cached_tokens": 1, "cache_read_input_tokens": 1},
}


def measures_in(row: Entry) -> dict[str, float]:
    return {
        field: each[key] / units
        for each in objects_in(row)
        for field, spellings in _MEASURES.items()
        for key, units in spellings.items()
        if type(each.get(key)) in (int, float) and each[key] > 0
    }


def logprobs_in(row: Entry) -> list[tuple[str, float]]:
    """Every token that has a log probability, whether it was chosen or is an alternative."""
    return [
        (each["token"], each["logprob"]) for each in objects_in(row) if {"token", "logprob"} <= each.keys()
    ]


def embedding_calls(entry: Entry) -> list[Entry]:
    """The exchanges of an embedding case that carry its texts."""
    return [exchange for exchange in entry["exchanges"] if "adapter" in exchange]


def vectors_in(entry: Entry) -> list[array[float]]:
    return [vector for call in embedding_calls(entry) for vector in _vectors_of(call)]


def _vectors_of(call: Entry) -> list[array[float]]:
    document = json.loads(call["body"])
    given = document.get("embeddings") or [
        each["embedding"] for each in sorted(document["data"], key=lambda each: each.get("index") or 0)
    ]
    return [array("f", _numbers(vector)) for vector in given]


def _numbers(vector: Any) -> Any:
    if not isinstance(vector, str):
        return vector
    data = a2b_base64(vector)
    return struct.unpack(f"<{len(data) // 4}f", data)


def with_damaged_vectors(entry: Entry) -> Iterator[tuple[str, Entry]]:
    """Copies of an embedding case, each with one fault put into its reply, and that fault's name."""
    call = embedding_calls(entry)[-1]
    *kept, last = map(list, _vectors_of(call))
    document = json.loads(call["body"])
    for fault, vectors in {
        "a vector too few": kept,
        "a vector too many": [*kept, last, last],
        "a short vector": [*kept, last[:-1]],
        "a NaN": [*kept, [nan, *last[1:]]],
        "only zeros": [*kept, [0.0] * len(last)],
    }.items():
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        changed = document | ({"embeddings": vectors} if "embeddings" in document else {"data": data})
        damaged = call | {"body": json.dumps(changed), "chunks": ""}
        yield fault, entry | {"exchanges": [damaged if each is call else each for each in entry["exchanges"]]}
