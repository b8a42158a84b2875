"""The recording file: its entries, and checking one that a user brings. docs/recordings.md has the format."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from adapters import AdapterError

from .files import StrPath, check_kind, read_json

FORMAT_VERSION = 1
Entry = dict[str, Any]
#: In the place of a format's name, on a request through `serve` that is not for a chat endpoint.
ANY_CLIENT = "http"

_LABELS = {"model": str, "adapter": str, "case": str}
_REPLY = {"status": (int, type(None)), "body": str}
_ERROR = {"error": str, "reason": str, "message": str}
_REQUIRED: dict[str, dict[str, Any]] = {
    "rows": _LABELS | _REPLY | {"request": dict},
    "unsent": _LABELS | _ERROR,
    "lookups": _REPLY | {"path": str},
}
_OPTIONAL: dict[str, Any] = {
    "path": str,
    "query": str,
    "method": str,
    "subject": str,
    "chunks": str,
    "headers": dict,
    "failure": dict,
    "times": int,
}


class Recording(NamedTuple):
    environment: dict[str, Any]
    #: Chat requests and their replies.
    rows: list[Entry]
    #: Calls that the adapter stopped before their request was sent.
    unsent: list[Entry]
    #: Every other exchange: look-ups, prompt checks, raw sends, and endpoints such as embeddings.
    lookups: list[Entry]


def load(path: StrPath) -> Recording:
    return from_document(read_json(path), path)


def from_document(document: Any, path: StrPath = "the recording") -> Recording:
    check_kind(document, "recording", FORMAT_VERSION, path)
    environment = document.get("environment", {})
    if not isinstance(environment, dict) or not isinstance(environment.get("digests", {}), dict):
        raise ValueError(f"{path} is damaged: environment and its digests must be objects")
    for section, required in _REQUIRED.items():
        entries = document.get(section, [])
        if not isinstance(entries, list):
            raise ValueError(f"{path} is damaged: {section} must be a list")
        for number, entry in enumerate(entries):
            if problem := _problem_with(entry, required):
                raise ValueError(f"{path} is damaged: {section}[{number}] {problem}")
    return Recording(environment, *(document.get(section, []) for section in _REQUIRED))


def _problem_with(entry: Any, required: dict[str, Any]) -> str | None:
    if not isinstance(entry, dict):
        return "is not an object"
    if "error" in entry:
        required = required | _ERROR
    for key, kinds in (required | _OPTIONAL).items():
        if key not in entry and key in required:
            return f"has no {key}"
        if key in entry and not isinstance(entry[key], kinds):
            return f"has a {key} of the wrong type"
    if not all(size.isdecimal() for size in entry.get("chunks", "").split()):
        return "has chunks that are not sizes"
    if not all(isinstance(value, str) for value in entry.get("headers", {}).values()):
        return "has a header that is not text"
    failure = entry.get("failure")
    if failure is not None and not all(isinstance(failure.get(key), str) for key in ("reason", "message")):
        return "has a failure without a reason and a message"
    if "model" in required and not (entry["model"].strip() and entry["model"].isprintable()):
        return "has a model that is no name"
    # A row's path serves as a base URL, where these characters would mean something else.
    if not re.fullmatch("(?!.*[@?#])(/[!-~]*)?" if "model" in required else "/[!-~]*", entry.get("path", "")):
        return "has a path that is not a URL's"
    if "error" in entry:
        try:
            error_of(entry)
        except ValueError:
            return f"has an error of the unknown kind {entry['error']!r}"
    if "status" in required:
        return _problem_with_reply(entry)
    return "has a status, though it was never sent" if "status" in entry else None


def _problem_with_reply(entry: Entry) -> str | None:
    if entry["status"] is None and "failure" not in entry:
        return "has neither a status nor a failure"
    if entry["status"] is not None and not 100 <= entry["status"] <= 999:
        return "has a status that is not HTTP's"
    try:
        body_bytes(entry)
    except UnicodeEncodeError:
        return "has a body with a surrogate that stands for no byte"
    return None


def error_keys(error: AdapterError) -> dict[str, str]:
    return {"error": error.kind, "reason": error.reason, "message": error.message}


def error_of(entry: Entry, **details: Any) -> AdapterError:
    """The error that an entry's call ended in when it was recorded."""
    return AdapterError(entry["error"], entry["message"], reason=entry["reason"], **details)


def body_bytes(entry: Entry) -> bytes:
    """The body as it was received. Bytes that were not UTF-8 are stored as lone surrogates."""
    body: str = entry["body"]
    return body.encode("utf-8", "surrogateescape")


def chunks_of(entry: Entry) -> list[bytes]:
    """The body in the pieces that it arrived in."""
    body, pieces, at = body_bytes(entry), [], 0
    for size in map(int, entry.get("chunks", "").split()):
        pieces.append(body[at : at + size])
        at += size
    return [piece for piece in (*pieces, body[at:]) if piece]


def is_stream(row: Entry) -> bool:
    if (asked := row["request"].get("stream")) is not None:
        return asked is True
    # Other clients may leave the choice to the server, and the native format then streams.
    return "ndjson" in row.get("headers", {}).get("content-type", "")
