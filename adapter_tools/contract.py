"""The contract suite, as a mixin. It needs a recording, and no model or network.

    class MyServer(Contract, unittest.TestCase):
        recording = "my-server.json"

Replies come from the recording. Bytes written here are scripted faults.
"""

from __future__ import annotations

import json
import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from adapter_wire.call import FEATURES
from adapter_wire.faults import Fault
from adapter_wire.images import to_base64
from adapter_wire.transport import HttpRequest
from adapters import Adapter, AdapterError, ChatRequest, ChatResult, Message

from . import wire_file
from .canned import CannedResponse, CannedTransport
from .cases import CASES, PERSON, RED_PIXEL, WEATHER, Ending
from .files import StrPath
from .recording import response_of
from .report import Player, outcome_of
from .ways import STREAMED, WAYS, WHOLE, Run, run
from .wire_file import Entry

if TYPE_CHECKING:
    from unittest import TestCase as _Base
else:
    _Base = object  # were it a TestCase, importing the mixin would run it with no recording

_ASK: ChatRequest[Any] = ChatRequest("Hello", 77)
_NEEDED_CASES = ("complete", "output-limit", "missing-model", "thinking-left-on", "stream")
#: For each optional field: settings that use it, and what they must add to the request body.
_SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "top_p": ({"top_p": 0.375}, "0.375"),
    "seed": ({"seed": 90210}, "90210"),
    "stop": ({"stop": ("HALT",)}, "HALT"),
    "context_tokens": ({"context_tokens": 1536}, "1536"),
    "keep_alive": ({"keep_alive": "17m"}, "17m"),
    "think": ({"think": True}, ""),
    "tools": ({"tools": (WEATHER,)}, WEATHER.description),
    "tool_choice": ({"tools": (WEATHER,), "tool_choice": "required"}, "tool_choice"),
    "schema": ({"schema": PERSON}, "additionalProperties"),
    "images": ({"messages": [Message("user", "Hello", images=(RED_PIXEL,))]}, to_base64(RED_PIXEL)),
}
_INVALID: tuple[dict[str, Any], ...] = (
    {"messages": []},
    {"messages": [("user", " ")]},
    {"messages": [("user", "Hello"), ("assistant", "Hi")]},
    {"max_tokens": 0},
    {"temperature": 2.5},
    {"seed": -1},
    {"context_tokens": 255},
    {"think": "yes"},
)
_HTTP_ERRORS = {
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
_NOT_REPLIES = (b"", b" \n", b"<html>Welcome</html>", b"[]", b"{}", b"null", b'"text"', b'{"a":', b"\xff\xfe")


class _Sealed(type):
    """Keeps subclasses from replacing, hiding or skipping a contract test."""

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        contract = [base for base in cls.__mro__ if isinstance(base, _Sealed)][-1]
        for attribute, test in vars(contract).items():
            if attribute.startswith(("test_", "_own_")) and getattr(cls, attribute) is not test:
                raise TypeError(
                    f"{name} replaces {attribute}; a contract test cannot be overridden or dropped"
                )

    def __setattr__(cls, name: str, value: object) -> None:
        if (name.startswith(("test_", "_own_")) and hasattr(cls, name)) or name.startswith("__unittest_"):
            raise TypeError(f"{cls.__name__}: a contract test cannot be replaced or skipped")
        super().__setattr__(name, value)


@cache
def _player(path: str, adapter: type[Adapter] | None) -> Player:
    return Player(wire_file.load(path), [adapter] if adapter else [])


class Contract(_Base, metaclass=_Sealed):
    #: A file from `record-wire record`.
    recording: ClassVar[StrPath]
    #: The class under test. By default, each built-in one that is in the recording.
    adapter: ClassVar[type[Adapter] | None] = None
    #: The optional fields that must be sent; any other must be refused. By default, `adapter.carries`.
    carries: ClassVar[Iterable[str] | None] = None

    def break_reply(self, reply: Any) -> Iterable[tuple[Any, str]]:
        """Optional: damaged copies of a whole recorded reply, each with the reason that it must fail for."""
        return ()

    # The recording

    def test_recording_has_the_base_cases(self) -> None:
        for format in self._own_formats():
            recorded = {entry["case"] for entry in self._own_entries() if entry["adapter"] == format.name}
            missing = [case for case in _NEEDED_CASES if case not in recorded]
            self.assertEqual(missing, [], f"record these cases for {format.name}")

    def test_sends_what_was_recorded(self) -> None:
        for entry in self._own_entries():
            for way in self._own_ways(entry):
                sent: list[HttpRequest] = []
                self._own_replay(way, entry, sent=sent)
                expected = [(entry["path"], entry["request"])] if "status" in entry else []
                actual = [(request.path, json.loads(request.body)) for request in sent]
                self.assertEqual(actual, expected, f"{_label(entry)}: if this is intended, record again")

    def test_every_case_ends_as_it_should_sync_and_async(self) -> None:
        for entry in self._own_entries():
            plain, awaited = (self._own_replay(way, entry).ending for way in self._own_ways(entry))
            self.assertEqual(outcome_of(plain), outcome_of(awaited), _label(entry))
            allowed = CASES[entry["case"]].expects + (() if "status" in entry else (entry["reason"],))
            self.assertIn(getattr(plain, "reason", "result"), allowed, f"{_label(entry)}: {plain}")

    def test_normal_reply(self) -> None:
        for row in self._own_rows("complete"):
            reply = self._own_result(row)
            self.assertIn(reply.finish, ("stop", "length", "unknown"), _label(row))
            self.assertIn(
                reply.text, _leaves(json.loads(row["body"])), f"{_label(row)}: the text was changed"
            )
            for count in {reply.input_tokens, reply.output_tokens} - {None}:
                self.assertGreater(count or 0, 0, _label(row))
            self.assertEqual((reply.evidence.adapter, reply.evidence.status), (row["adapter"], 200))

    def test_output_limit(self) -> None:
        for format in self._own_formats():
            self.assertIn(77, _leaves(_offline(format).body("model", _ASK)), "max_tokens is not sent")
        for row in self._own_rows("output-limit"):
            reply = self._own_result(row)
            said_why = reply.evidence.raw_finish is not None
            self.assertEqual(reply.finish, "length" if said_why else "unknown", _label(row))
            self.assertIn(reply.output_tokens, (3, None), _label(row))

    def test_missing_model(self) -> None:
        for entry in self._own_entries("missing-model"):
            error = self._own_error(self._own_replay("complete", entry).ending, "model_not_found", entry)
            self.assertEqual((error.status, error.retryable), (entry.get("status"), False))

    # What is sent

    def test_thinking_switch(self) -> None:
        for format in self._own_formats():
            for server in ("generic", "ollama", "llama.cpp"):
                adapter = format("127.0.0.1", server=server)
                default, off, unset = (
                    adapter.body("model", replace(_ASK, **setting))
                    for setting in ({}, {"think": False}, {"think": None})
                )
                self.assertEqual(default, off, "thinking must be off by default")
                self.assertNotEqual(off, unset, f"think=False sends no switch to {server}")
        for row in self._own_rows("complete"):
            self.assertEqual(self._own_result(row).thinking, "", f"{_label(row)}: the switch was not obeyed")

    def test_prompt_and_temperature_are_sent(self) -> None:
        turns = (("system", "Be brief."), ("user", "One?"), ("assistant", "Two \u2028é"), ("user", "Three?"))
        for format in self._own_formats():
            sent = _leaves(_offline(format).body("the-model", ChatRequest(turns, temperature=0.625)))
            texts = [text for _, text in turns]
            self.assertEqual([leaf for leaf in sent if leaf in texts[1:]], texts[1:])
            for value in (texts[0], "the-model", 0.625):
                self.assertIn(value, sent)

    def test_a_setting_is_carried_or_refused(self) -> None:
        for format in self._own_formats():
            carried = set(format.carries if self.carries is None else self.carries)
            for feature in sorted(FEATURES):
                settings, trace = _SETTINGS[feature]
                for way in WAYS:
                    sent: list[HttpRequest] = []
                    adapter = _offline(format, CannedResponse(500, []), sent)
                    ending = run(way, adapter, "model", replace(_ASK, **settings)).ending
                    if feature not in carried:
                        error = self._own_error(ending, "unsupported", feature)
                        self.assertEqual((error.kind, sent), ("unsupported", []))
                        self.assertIn(error.feature, {feature, *settings} - carried)
                        continue
                    self.assertEqual(len(sent), 1, f"{feature} is not sent: {ending}")
                    self.assertIn(trace, sent[0].body.decode(), f"{feature} is dropped")
                    plain = adapter.body("model", _ASK, stream=way in STREAMED)
                    self.assertNotEqual(json.loads(sent[0].body), plain, f"{feature} is dropped")

    def test_an_invalid_request_is_stopped_before_sending(self) -> None:
        for format in self._own_formats():
            sent: list[HttpRequest] = []
            adapter = _offline(format, CannedResponse(500, []), sent, server="auto")
            for settings in _INVALID:
                for way in WAYS:
                    with self.assertRaisesRegex(ValueError, f"^{next(iter(settings))}"):
                        run(way, adapter, "model", replace(_ASK, **settings))
            self.assertEqual(sent, [])

    # Scripted faults

    def test_http_errors(self) -> None:
        for format in self._own_formats():
            for status, reason in _HTTP_ERRORS.items():
                for way in WAYS:
                    sent: list[HttpRequest] = []
                    body = '{"error": {"message": "scripted fault"}}'
                    response = CannedResponse(status, [body.encode()], {"retry-after": "7"})
                    ending = run(way, _offline(format, response, sent), "model", _ASK).ending
                    error = self._own_error(ending, reason, status)
                    self.assertEqual((error.kind, error.status, error.raw), ("http", status, body))
                    self.assertEqual((error.retry_after, error.partial, len(sent)), (7, None, 1))
                    self.assertEqual(error.retryable, reason in ("rate_limited", "unavailable"))

    def test_a_body_that_is_no_reply_is_an_error(self) -> None:
        for format in self._own_formats():
            for body in _NOT_REPLIES:
                for way in WAYS:
                    ending = run(way, _offline(format, CannedResponse(200, [body])), "model", _ASK).ending
                    reasons = ("malformed",) if way in WHOLE else ("malformed", "incomplete")
                    self.assertIn(getattr(ending, "reason", ending), reasons, (way, body))

    def test_a_damaged_reply_is_an_error(self) -> None:
        for row in self._own_rows("complete"):
            reply, whole = json.loads(row["body"]), self._own_result(row)
            damaged = [
                (_swap(reply, whole.text, 7), "malformed"),
                (_swap(reply, whole.text, " \n"), "empty"),
                (reply | {"error": {"message": "scripted fault"}}, "server_error"),
                *self.break_reply(json.loads(row["body"])),
            ]
            if whole.output_tokens is not None:
                damaged += [(_swap(reply, whole.output_tokens, bad), "malformed") for bad in (-1, "9", True)]
            for document, reason in damaged:
                for way in WHOLE:
                    ending = self._own_replay(way, row, [json.dumps(document).encode()]).ending
                    error = self._own_error(ending, reason, document)
                    self.assertEqual((error.kind, error.status), ("protocol", 200))

    def test_a_missing_count_is_none(self) -> None:
        for row in self._own_rows("complete"):
            whole = self._own_result(row)
            without = _swap(
                _swap(json.loads(row["body"]), whole.output_tokens, None), whole.input_tokens, None
            )
            reply = self._own_result(row, [json.dumps(without).encode()])
            self.assertEqual((reply.text, reply.output_tokens), (whole.text, None), _label(row))
            self.assertIn(reply.input_tokens, (None, whole.input_tokens), _label(row))

    def test_a_stream_is_the_same_however_it_is_split(self) -> None:
        for row in self._own_streams():
            body, recorded = wire_file.body_bytes(row), self._own_replay("stream", row)
            said = recorded.ending if isinstance(recorded.ending, ChatResult) else recorded.ending.partial
            joined = ["".join(parts) for parts in zip(("", ""), *recorded.deltas, strict=True)]
            self.assertEqual(joined, [said.text, said.thinking] if said else ["", ""], _label(row))
            for way in STREAMED:
                for pieces in ([body], [body[at : at + 1] for at in range(len(body))]):
                    again = self._own_replay(way, row, pieces, _failure_of(row))
                    self.assertEqual(outcome_of(again.ending), outcome_of(recorded.ending), _label(row))
                    self.assertEqual(again.deltas, recorded.deltas, _label(row))

    def test_a_stream_cut_at_any_event_is_never_passed_off_as_whole(self) -> None:
        for row in self._own_streams():
            events, whole = _events(row), self._own_replay("stream", row).ending
            for count in range(len(events)):
                for way, failure in zip(STREAMED[:: -1 if count % 2 else 1], (None, _LOST), strict=True):
                    ending, deltas = self._own_replay(way, row, events[:count], failure)
                    where = f"{_label(row)}, after {count} events"
                    if isinstance(ending, ChatResult):  # only the counts or the end marker were left to come
                        self.assertIsNone(failure, where)
                        assert isinstance(whole, ChatResult), where
                        counts = {"input_tokens": whole.input_tokens, "output_tokens": whole.output_tokens}
                        self.assertEqual(replace(ending, **counts), whole, where)  # type: ignore[arg-type]
                        self.assertIn(ending.output_tokens, (None, whole.output_tokens), where)
                        continue
                    error = self._own_error(ending, "cut" if failure else "incomplete", where)
                    so_far = error.partial.text if error.partial else ""
                    self.assertEqual((error.status, so_far), (200, "".join(d.text for d in deltas)), where)

    def test_an_error_in_a_stream_keeps_the_output_so_far(self) -> None:
        for row in self._own_rows("stream"):
            events, whole = _events(row), self._own_result(row)
            fault = '{"error": {"type": "overloaded_error", "message": "scripted fault"}}'
            framed = f"{fault}\n" if events[0].startswith(b"{") else f"data: {fault}\n\n"
            for way in STREAMED:
                half = b"".join(events[: len(events) // 2 + 1])
                ending, deltas = self._own_replay(way, row, [half + framed.encode()])
                error = self._own_error(ending, "unavailable", _label(row))
                self.assertEqual((error.kind, error.status, error.raw), ("protocol", 200, fault))
                so_far = error.partial.text if error.partial else ""
                self.assertEqual(so_far, "".join(delta.text for delta in deltas))
                self.assertTrue(so_far and whole.text.startswith(so_far), _label(row))

    def test_leaving_a_stream_early_closes_it(self) -> None:
        for row in self._own_rows("stream"):
            response = CannedResponse(200, _events(row))
            adapter = self._own_player().adapter(row, lambda _, response=response: response)  # type: ignore[misc]
            with adapter.stream(row["model"], CASES["stream"].request) as stream:
                next(stream)
                self.assertFalse(response.closed)
            self.assertTrue(response.closed)
            with self.assertRaises(AdapterError) as caught:
                _ = stream.result
            self._own_error(caught.exception, "incomplete", _label(row))

    def test_a_refused_connection(self) -> None:
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))  # bound, so that it is ours, but not listening
            for format in self._own_formats():
                for way in WAYS:
                    with format(f"127.0.0.1:{unused.getsockname()[1]}") as adapter:
                        error = self._own_error(run(way, adapter, "model", _ASK).ending, "unreachable", way)
                    self.assertEqual((error.kind, error.status, error.retryable), ("connection", None, True))

    def test_a_timeout_comes_after_exactly_one_attempt(self) -> None:
        for format in self._own_formats():
            for way in WAYS:
                with socket.create_server(("127.0.0.1", 0)) as silent:
                    url = f"127.0.0.1:{silent.getsockname()[1]}"
                    with format(url, server="generic", timeout=0.1) as adapter:
                        error = self._own_error(run(way, adapter, "model", _ASK).ending, "timeout", way)
                    self.assertEqual((error.kind, error.retryable), ("timeout", True))
                    self.assertEqual(_connections_waiting(silent), 1)

    # Helpers. They are sealed like the tests, since an empty list from one would pass any test.

    def _own_player(self) -> Player:
        return _player(os.path.abspath(self.recording), self.adapter)  # type: ignore[arg-type]

    def _own_formats(self) -> list[type[Adapter]]:
        names = dict.fromkeys(entry["adapter"] for entry in self._own_entries())
        return [self._own_player().format_of(name) for name in names]

    def _own_entries(self, case: str | None = None) -> list[Entry]:
        player = self._own_player()
        entries = [
            entry
            for entry in player.entries()
            if player.case_of(entry) is not None
            and case in (None, entry["case"])
            and (self.adapter is None or entry["adapter"] == self.adapter.name)
        ]
        wanted = f"{case or 'any'} case for {self.adapter.name if self.adapter else 'any adapter'}"
        self.assertTrue(entries, f"{self.recording} lacks a {wanted}; make it with `record-wire record`")
        return entries

    def _own_rows(self, case: str) -> list[Entry]:
        entries = self._own_entries(case)
        for entry in entries:
            self.assertEqual(
                entry.get("status"), 200, f"{_label(entry)}: {entry.get('message', entry.get('body'))}"
            )
        return entries

    def _own_streams(self) -> list[Entry]:
        return [row for row in self._own_entries() if row.get("status") == 200 and CASES[row["case"]].stream]

    def _own_ways(self, entry: Entry) -> tuple[str, str]:
        return STREAMED if CASES[entry["case"]].stream else WHOLE

    def _own_replay(
        self,
        way: str,
        entry: Entry,
        pieces: list[bytes] | None = None,
        failure: Mapping[str, str] | None = None,
        sent: list[HttpRequest] | None = None,
    ) -> Run:
        """Run an entry's case against its recorded server. `pieces` stand in for the reply."""

        def chat(request: HttpRequest) -> CannedResponse:
            if sent is not None:
                sent.append(request)
            if pieces is None:
                return response_of(entry) if "status" in entry else CannedResponse(500, [])
            return CannedResponse(200, pieces, failure=Fault(**failure) if failure else None)

        case = CASES[entry["case"]]
        return run(way, self._own_player().adapter(entry, chat), case.model or entry["model"], case.request)

    def _own_result(self, row: Entry, pieces: list[bytes] | None = None) -> ChatResult[Any]:
        ending = self._own_replay(self._own_ways(row)[0], row, pieces).ending
        if isinstance(ending, AdapterError):
            self.fail(f"{_label(row)}: {ending.kind}/{ending.reason}: {ending}")
        return ending

    def _own_error(self, ending: Ending, reason: str, context: object) -> AdapterError:
        if not isinstance(ending, AdapterError):
            self.fail(f"{context}: expected {reason}, and got {ending}")
        self.assertEqual(ending.reason, reason, f"{context}: {ending}")
        return ending


_LOST = {"reason": "cut", "message": "scripted fault"}


def _offline(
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


def _label(entry: Entry) -> str:
    return f"{entry['model']} {entry['case']} {entry['adapter']}"


def _failure_of(row: Entry) -> Mapping[str, str] | None:
    failure = row.get("failure")
    return failure and {"reason": failure["reason"], "message": failure["message"]}


def _events(row: Entry) -> list[bytes]:
    body = wire_file.body_bytes(row)
    ending = rb"\n" if body.startswith(b"{") else rb"\n\r?\n"
    return re.findall(rb"(?s).+?(?:%b|\Z)" % ending, body)


def _leaves(document: Any) -> list[Any]:
    def walk(value: Any) -> Iterator[Any]:
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from walk(item)
        else:
            yield value

    return list(walk(document))


def _swap(document: Any, old: object, new: object) -> Any:
    """A copy with `new` wherever `old` was, which finds a field without knowing the format."""
    if isinstance(document, dict):
        return {key: _swap(value, old, new) for key, value in document.items()}
    if isinstance(document, list):
        return [_swap(value, old, new) for value in document]
    return new if type(document) is type(old) and document == old else document


def _connections_waiting(listener: socket.socket) -> int:
    listener.setblocking(False)
    count = 0
    with suppress(BlockingIOError):
        while True:
            listener.accept()[0].close()
            count += 1
    return count
