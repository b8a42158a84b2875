"""What makes two requests the same one, and finding the recorded reply to a request."""

from __future__ import annotations

import difflib
import json
import re
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapter_wire.json_text import dump_json, load_json
from adapter_wire.redaction import DISTINCTIVE_SECRET, REDACTED, redact
from adapter_wire.transport import HttpRequest

from ..wire_file import Entry, Recording
from .keys import keys_of, query_without_keys

_CHAT_ENDINGS = {"/api/chat": NATIVE, "/chat/completions": OPENAI, "/v1/messages": ANTHROPIC}
_ANY_KEY = rf'[^\s"]{{{DISTINCTIVE_SECRET},}}'
_MOST_REPEATS = 10**5
_LONG_LINE = 200


def chat_api(path: str) -> str | None:
    """The built-in format whose chat endpoint this is."""
    path = path.partition("?")[0]
    return next((api for ending, api in _CHAT_ENDINGS.items() if path.endswith(ending)), None)


def asked_in(request: HttpRequest) -> Entry:
    """A request as the keys of an entry, with no credential in it. What is usual or empty is left out."""
    keys = keys_of(request).distinctive
    path, mark, query = request.path.partition("?")
    asked = {
        "method": request.method != ("POST" if request.body else "GET") and request.method,
        "path": redact(path + mark + query_without_keys(query), keys),
        "subject": request.subject,
        "request": _content(request, redact(request.body.decode("utf-8", "surrogateescape"), keys)),
    }
    return {name: value for name, value in asked.items() if value}


def _content(request: HttpRequest, text: str) -> dict[str, Any] | str:
    with suppress(ValueError):
        if type(document := load_json(text)) is dict:
            return document
    kind = next((value for name, value in request.headers if name.lower() == "content-type"), "")
    boundary = re.search(r'boundary="?([^";]+)', kind)  # a form's is new each time
    return text.replace(f"--{boundary[1]}", "--boundary") if boundary else text


def _target_of(entry: Entry) -> str:
    query = f"?{entry['query']}" if "query" in entry else ""
    return f"{entry.get('method', '')} {entry.get('path', '')}{query}".lstrip()


def key_of(entry: Entry) -> tuple[str, str, str]:
    return _target_of(entry), entry.get("subject", ""), json.dumps(entry.get("request") or {}, sort_keys=True)


class Index:
    """Entries by their request. Equal requests get their replies in order, and then the last one again."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        # Each entry is also under the subject None, as no subject crosses the wire.
        self._replies: dict[tuple[str, str | None, str], list[Entry]] = {}
        self._redacted = _RedactedBodies()
        self._turns: Counter[object] = Counter()
        self._lock = threading.Lock()
        for entry in entries:
            target, subject, body = key_of(entry)
            repeated = [entry] * min(max(entry.get("times", 1), 1), _MOST_REPEATS)
            for each in (subject, None):
                self._replies.setdefault((target, each, body), []).extend(repeated)
            if REDACTED in body:
                self._redacted.add(body)
        self._targets = {target for target, _, _ in self._replies}

    def has_path(self, path: str) -> bool:
        return path in self._targets

    def next_reply(self, asked: Entry) -> Entry | None:
        target, subject, body = key_of(asked)
        # A row need not have a path.
        places = (target, subject), (target, "" if subject else None), ("", subject)
        key = self._first(places, [body]) or self._first(places, self._redacted.matching(body))
        if key is None:
            return None
        with self._lock:
            turn = self._turns[key, subject]
            self._turns[key, subject] += 1
        replies = self._replies[key]
        return replies[min(turn, len(replies) - 1)]

    def _first(
        self, places: Iterable[tuple[str, str | None]], bodies: list[str]
    ) -> tuple[str, str | None, str] | None:
        keys = ((*place, body) for place in places for body in bodies)
        return next((key for key in keys if key in self._replies), None)


class _RedactedBodies:
    """Bodies that had a key removed. Whoever replays need not have it, so any long word may stand there."""

    def __init__(self) -> None:
        #: By their short words, then the length and the text of what lies outside the first and last key.
        self._bodies: dict[str, dict[tuple[int, int], dict[tuple[str, str], dict[str, None]]]] = {}

    def add(self, body: str) -> None:
        head, *_, tail = body.split(REDACTED)
        by_ends = self._bodies.setdefault(re.sub(_ANY_KEY, "", body), {})
        by_ends.setdefault((len(head), len(tail)), {}).setdefault((head, tail), {})[body] = None

    def matching(self, sent: str) -> list[str]:
        by_ends = self._bodies.get(re.sub(_ANY_KEY, "", sent), {}) if self._bodies else {}
        return [
            body
            for (head, tail), bodies in by_ends.items()
            for body in bodies.get((sent[:head], sent[-tail:]), ())
            if re.fullmatch(_ANY_KEY.join(map(re.escape, body[head:-tail].split(REDACTED))), sent[head:-tail])
        ]


def explain_miss(name: str, recording: Recording, asked: Entry) -> str:
    """What was asked, and how it differs from the nearest request in the recording."""
    shown = dump_json(asked["request"])[:1000] if "request" in asked else ""
    missing = f"{name} has no such request: {_target_of(asked)} {shown}".rstrip()
    entries = [*recording.rows, *recording.lookups]
    if not entries:
        return f"{missing}\nIt has no requests at all. Record it again."
    alike = [each for each in entries if _target_of(each) == _target_of(asked)]
    wanted = _outline(asked)
    lines = set(wanted)
    nearest = min(map(_outline, alike or entries), key=lambda outline: len(lines ^ set(outline)))
    changes = list(difflib.unified_diff(nearest, wanted, "nearest recorded", "sent", n=2, lineterm=""))
    return "\n".join([missing, *(line[:300] for line in changes[:60]), "If that is intended, record again."])


def _outline(entry: Entry) -> list[str]:
    lines = [f"path: {_target_of(entry)}"]
    for line in json.dumps(entry.get("request") or {}, indent=1, sort_keys=True).split("\n"):
        # A long prompt goes by lines and sentences, or the change could lie beyond what is shown.
        is_long = len(line) > _LONG_LINE
        lines += (
            re.findall(rf".{{1,{_LONG_LINE}}}?(?:\\n|\. |$)|.{{{_LONG_LINE}}}", line) if is_long else [line]
        )
    return lines
