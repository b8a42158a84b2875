"""What the contract suite sends, and how it looks into a format that it does not know."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from adapter_wire.images import to_base64
from adapter_wire.transport import HttpRequest
from adapters import Adapter, ChatRequest, Message

from .. import wire_file
from ..canned import CannedResponse, CannedTransport
from ..cases import PERSON, RED_PIXEL, WEATHER
from ..wire_file import Entry

ASK: ChatRequest[Any] = ChatRequest("Hello", 77)
NEEDED_CASES = ("complete", "output-limit", "missing-model", "thinking-left-on", "stream")
#: For each optional field: settings that use it, and what they must add to the request body.
SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "top_p": ({"top_p": 0.375}, "0.375"),
    "top_k": ({"top_k": 4321}, "4321"),
    "min_p": ({"min_p": 0.0625}, "0.0625"),
    "presence_penalty": ({"presence_penalty": 0.875}, "0.875"),
    "frequency_penalty": ({"frequency_penalty": -0.875}, "-0.875"),
    "repeat_penalty": ({"repeat_penalty": 1.375}, "1.375"),
    "logprobs": ({"logprobs": 19}, "19"),
    "seed": ({"seed": 90210}, "90210"),
    "stop": ({"stop": ("HALT",)}, "HALT"),
    "context_tokens": ({"context_tokens": 1536}, "1536"),
    "keep_alive": ({"keep_alive": "17m"}, "17m"),
    "think": ({"think": True}, ""),
    "tools": ({"tools": (WEATHER,)}, WEATHER.description),
    "tool_choice": ({"tools": (WEATHER,), "tool_choice": "required"}, ""),
    "schema": ({"schema": PERSON}, "additionalProperties"),
    "images": ({"messages": [Message("user", "Hello", images=(RED_PIXEL,))]}, to_base64(RED_PIXEL)),
}
INVALID: tuple[dict[str, Any], ...] = (
    {"messages": []},
    {"messages": [("user", " ")]},
    {"messages": [("user", "Hello"), ("assistant", "Hi")]},
    {"max_tokens": 0},
    {"temperature": 2.5},
    {"seed": -1},
    {"context_tokens": 255},
    {"think": "yes"},
)
HTTP_ERRORS = {
    302: "redirect",
    400: "invalid_request",
    401: "auth",
    403: "auth",
    404: "wrong_path",
    429: "rate_limited",
    500: "server_error",
    503: "unavailable",
    529: "unavailable",
}
NOT_REPLIES = (b"", b" \n", b"<html>Welcome</html>", b"[]", b"{}", b"null", b'"text"', b'{"a":', b"\xff\xfe")
#: How the formats in use spell their counts, in lower case and without underscores.
INPUT_COUNTS = ("prompttokens", "inputtokens", "promptevalcount", "prompttokencount")
OUTPUT_COUNTS = ("completiontokens", "outputtokens", "evalcount", "candidatestokencount")
LOST = {"reason": "cut", "message": "scripted fault"}


def offline(
    format: type[Adapter],
    response: CannedResponse | None = None,
    sent: list[HttpRequest] | None = None,
    server: str = "generic",
) -> Adapter:
    def answer(request: HttpRequest) -> CannedResponse:
        if sent is not None:
            sent.append(request)
        return response or CannedResponse(500, [])

    return format("127.0.0.1", server=server, transport=CannedTransport(answer))


def label(entry: Entry) -> str:
    return f"{entry['model']} {entry['case']} {entry['adapter']}"


def failure_of(row: Entry) -> Mapping[str, str] | None:
    failure = row.get("failure")
    return failure and {"reason": failure["reason"], "message": failure["message"]}


def events_of(row: Entry) -> list[bytes]:
    body = wire_file.body_bytes(row)
    ending = rb"\n" if body.startswith(b"{") else rb"\n\r?\n"
    return re.findall(rb"(?s).+?(?:%b|\Z)" % ending, body)


def leaves(document: Any) -> list[Any]:
    def walk(value: Any) -> Iterator[Any]:
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from walk(item)
        else:
            yield value

    return list(walk(document))


def swap(document: Any, old: object, new: object) -> Any:
    """A copy with `new` wherever `old` was, which finds a field without knowing the format."""
    if isinstance(document, dict):
        return {key: swap(value, old, new) for key, value in document.items()}
    if isinstance(document, list):
        return [swap(value, old, new) for value in document]
    return new if type(document) is type(old) and document == old else document


def connections_waiting(listener: socket.socket) -> int:
    listener.setblocking(False)
    count = 0
    with suppress(BlockingIOError):
        while True:
            listener.accept()[0].close()
            count += 1
    return count


def objects_in(row: Entry) -> list[dict[str, Any]]:
    """Every JSON object in a recorded reply, whole or streamed, at any depth."""
    found: list[dict[str, Any]] = []
    texts = (
        [event.decode(errors="replace") for event in events_of(row)]
        if wire_file.is_stream(row)
        else [row["body"]]
    )
    for text in texts:
        with suppress(ValueError):  # comments and end markers are not JSON
            json.loads(re.sub(r"(?m)^(?:data:|(?:event|id|retry)?:.*)", "", text), object_hook=found.append)
    return found


def counts_in(row: Entry, names: tuple[str, ...]) -> list[int]:
    """The counts under these names, but for the 0 or 1 that servers send as a placeholder."""
    return [
        value
        for each in objects_in(row)
        for key, value in each.items()
        if key.lower().replace("_", "") in names and type(value) is int and value > 1
    ]


def calls_in(row: Entry) -> int:
    """How often a reply names the cases' tool, other than by repeating its declaration."""
    return sum(each.get("name") == WEATHER.name and "description" not in each for each in objects_in(row))
