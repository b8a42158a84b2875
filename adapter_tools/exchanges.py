"""What an application asked for besides chat: embeddings, counts and any other endpoint.

No case stands behind these, so they are read from their replies, and not made again through an adapter.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from adapter_wire.faults import Fault, kind_of
from adapter_wire.json_text import dig, items_of, positive, text_of
from adapter_wire.server_errors import error_in, read_error
from adapter_wire.servers.base import ANTHROPIC_INPUT
from adapter_wire.vectors import read_batch
from adapters import AdapterError, Embeddings, TokenCount

from .measures import Measured
from .recording.bodies import parts_of
from .recording.matching import key_of
from .wire_file import ANY_CLIENT, Entry, Recording, body_bytes, error_of

NO_MODEL = "(no model)"
_DESCRIBING = r"(/api/(version|tags|show|ps)|/models|/props|/openapi\.json|/version|/health)( #\d+)?$"
_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")


class Answered(NamedTuple):
    """A success of which only the status is compared."""

    status: int


class Turn(NamedTuple):
    status: int | None
    ending: Measured | Answered

    @property
    def failed(self) -> bool:
        return isinstance(self.ending, AdapterError)

    @property
    def summary(self) -> str:
        status = f"HTTP {self.status}" if self.status else "no reply"
        return f"{self.ending.reason} ({status})" if isinstance(self.ending, AdapterError) else status


class Exchange(NamedTuple):
    """One request, however often it was sent."""

    model: str
    api: str
    #: "embed", "count" or the endpoint, numbered from its second request in the file.
    name: str
    #: What was to be embedded, if anything.
    texts: object
    #: How it ended, and again each time that changed.
    turns: list[Turn]

    @property
    def worst(self) -> Turn:
        return max(self.turns, key=lambda turn: turn.failed)

    @property
    def may_be_a_look_up(self) -> bool:
        """Through `serve`, this library's own questions look like an application's."""
        return self.api == ANY_CLIENT and bool(re.search(_DESCRIBING, self.name))


#: By their format and request.
Exchanges = dict[tuple[str, ...], Exchange]


def exchanges_in(recording: Recording, like: Exchanges | None = None) -> Exchanges:
    """A request that is also in `like` gets the name that it has there, since clients race."""
    found: Exchanges = {}
    for entry in recording.lookups:
        if "measure" in entry or not ("adapter" in entry or _is_librarys_count(entry)):
            continue
        kind = _kind_of(entry, str(recording.environment.get("root", "")))
        turn = Turn(entry["status"], _ending(entry, kind))
        if _is_librarys_count(entry) and not _settles_a_count(turn):
            continue
        api, model = str(entry.get("adapter", ANY_CLIENT)), text_of(dig(entry, "request", "model"))
        exchange = Exchange(model or NO_MODEL, api, kind, _texts(entry) if kind == "embed" else None, [])
        turns = found.setdefault((api, *key_of(entry)), exchange).turns
        if not turns or turns[-1].summary != turn.summary:
            turns.append(turn)
    names = {key: each.name for key, each in (like or {}).items() if key in found}
    taken = set(names.values())
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
    for key, each in found.items():
        while key not in names:
            number = next(numbers[each.name])
            if (name := each.name if number == 1 else f"{each.name} #{number}") not in taken:
                names[key] = name
    return {key: each._replace(name=names[key]) for key, each in found.items()}


def _is_librarys_count(entry: Entry) -> bool:
    return entry.get("subject") == "token count"


def _settles_a_count(turn: Turn) -> bool:
    """`count_tokens` may render the prompt first, or try an endpoint that the server lacks."""
    if isinstance(turn.ending, TokenCount):
        return turn.ending.input_tokens is not None
    return turn.status is None or (turn.status >= 500 and turn.status != 501)


def _kind_of(entry: Entry, root: str) -> str:
    path: str = entry["path"].partition("?")[0]
    if _is_librarys_count(entry) or path.endswith(("/count_tokens", "/input_tokens", "/tokenize")):
        return "count"
    if path.endswith(("/embed", "/embeddings")) and _texts(entry):
        return "embed"
    return f"{entry.get('method', '')} {path.removeprefix(root)}".lstrip()


def _texts(entry: Entry) -> list[Any]:
    given = dig(entry, "request", "input") or dig(entry, "request", "prompt")
    if type(given) is list and type(given[0]) is not int:  # a list of numbers is one text, as tokens
        return given
    return [given] if given else []


def _ending(entry: Entry, kind: str) -> Measured | Answered:
    if "error" in entry:
        return error_of(entry)
    parts = [part for part in parts_of(entry["body"]) if part.text.strip()]
    documents = [part.document for part in parts if part.json]
    last = documents[-1] if documents else None
    try:
        _check(entry, documents, said_done=bool(parts) and parts[-1].text.strip() == "data: [DONE]")
        if kind == "embed" and type(last) is not list:  # llama.cpp's own shape may have a vector a token
            return _embeddings(entry, last)
    except Fault as fault:
        if _is_librarys_count(entry) and fault.prompt_tokens:  # `count_tokens` takes that as an answer
            return TokenCount(fault.prompt_tokens, None, False)
        return AdapterError(kind_of(fault.reason, entry["status"]), fault.message, reason=fault.reason)
    return TokenCount(_counted(last), None, None) if kind == "count" else Answered(entry["status"])


def _check(entry: Entry, documents: Sequence[Any], said_done: bool) -> None:
    """Raise if the reply is a failure, which under a 200 only its body may show."""
    status = entry["status"]
    if status is not None and status >= 300 and status != 304:
        raise read_error(status, body_bytes(entry))
    for document in documents:
        if error := error_in(document) or error_in(dig(document, "response")):
            raise read_error(200, json.dumps({"error": error}).encode())
    done, event = dig(documents[-1:], 0, "done"), str(dig(documents[-1:], 0, "type"))
    if said_done or done is True or event in _RESPONSE_ENDS:  # a client may hang up on hearing this
        return
    if failure := entry.get("failure"):
        raise Fault(failure["reason"], failure["message"])
    if done is False or event.startswith("response."):
        raise Fault("incomplete", "the stream stopped before its end")


def _embeddings(entry: Entry, document: Any) -> Embeddings:
    single = dig(document, "embedding")  # Ollama's older endpoint
    body = body_bytes(entry) if single is None else json.dumps({"embeddings": [single]}).encode()
    return Embeddings(*read_batch(body, len(_texts(entry))))


def _counted(document: Any) -> int | None:
    places = ("prompt_eval_count",), ("input_tokens",), ("count",), ("usage", "prompt_tokens")
    counts = (
        *(positive(dig(document, *place)) for place in places),
        sum(positive(dig(document, "usage", part)) or 0 for part in ANTHROPIC_INPUT),
        len(items_of(dig(document, "tokens"))),
    )
    return next(filter(None, counts), None)
