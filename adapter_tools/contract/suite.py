"""The contract tests, and the seal that keeps a subclass from weakening them."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from adapter_wire.features import OPTIONAL_FIELDS
from adapter_wire.reply import over_limit
from adapter_wire.transport import HttpRequest
from adapters import (
    ADAPTERS,
    Adapter,
    AdapterError,
    ChatRequest,
    ChatResult,
    Embeddings,
    Message,
    TokenCount,
    ToolCall,
)

from .. import wire_file
from ..canned import CannedResponse
from ..cases import CASES, WEATHER
from ..files import StrPath
from ..measures import MEASURES, is_sound
from ..recording import ReplayMiss
from ..report import outcome_of
from .call_modes import MODES, STREAMED, WHOLE, run
from .numbers import logprobs_in, measures_in, vectors_in, with_damaged_vectors
from .samples import (
    ASK,
    HTTP_ERRORS,
    INPUT_COUNTS,
    INVALID,
    LOST,
    NOT_REPLIES,
    OUTPUT_COUNTS,
    SETTINGS,
    calls_in,
    connections_waiting,
    counts_in,
    events_of,
    failure_of,
    label,
    leaves,
    offline,
    swap,
)
from .subject import Subject

if TYPE_CHECKING:
    from unittest import TestCase as _Base
else:
    _Base = object  # were it a TestCase, importing the mixin would run it with no recording


def _skips(name: str, value: Any) -> bool:
    """Whether this attribute of a class tells unittest or pytest to skip its tests, or to let them fail."""
    if name == "pytestmark":
        marks = value if isinstance(value, list | tuple) else [value]
        return any(getattr(mark, "name", None) in ("skip", "skipif", "xfail") for mark in marks)
    return name in ("__unittest_skip__", "__unittest_expecting_failure__") and bool(value)


class _Sealed(type):
    """Keeps subclasses from replacing, hiding or skipping a contract test."""

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        contract = [base for base in cls.__mro__ if isinstance(base, _Sealed)][-1]
        for attribute, test in vars(contract).items():
            if attribute.startswith("test_") and getattr(cls, attribute) is not test:
                raise TypeError(
                    f"{name} replaces {attribute}; a contract test cannot be overridden or dropped"
                )
        if any(_skips(*member) for base in cls.__mro__ for member in vars(base).items()):
            raise TypeError(f"{name}: a contract test cannot be skipped")

    def __setattr__(cls, name: str, value: object) -> None:
        if (name.startswith("test_") and hasattr(cls, name)) or _skips(name, value):
            raise TypeError(f"{cls.__name__}: a contract test cannot be replaced or skipped")
        super().__setattr__(name, value)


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
        subject = _subject(self)
        if lacking := subject.lacking():
            self.fail(lacking)

    def test_sends_what_was_recorded(self) -> None:
        subject = _subject(self)
        for entry in subject.entries():
            for mode in subject.modes(entry):
                sent: list[HttpRequest] = []
                subject.replay(mode, entry, sent=sent)
                expected = [(entry["path"], entry["request"])] if "status" in entry else []
                actual = [(request.path, json.loads(request.body)) for request in sent]
                self.assertEqual(actual, expected, f"{label(entry)}: if this is intended, record again")

    def test_every_case_ends_as_it_should_sync_and_async(self) -> None:
        subject = _subject(self)
        for entry in subject.entries():
            plain, awaited = (subject.replay(mode, entry).ending for mode in subject.modes(entry))
            self.assertEqual(outcome_of(plain), outcome_of(awaited), label(entry))
            allowed = CASES[entry["case"]].expects + (() if "status" in entry else (entry["reason"],))
            self.assertIn(getattr(plain, "reason", "result"), allowed, f"{label(entry)}: {plain}")

    def test_normal_reply(self) -> None:
        subject = _subject(self)
        for row in subject.rows("complete"):
            reply = subject.result(row)
            self.assertIn(reply.finish, ("stop", "length", "unknown"), label(row))
            self.assertIn(reply.text, leaves(json.loads(row["body"])), f"{label(row)}: the text was changed")
            for count in {reply.input_tokens, reply.output_tokens} - {None}:
                self.assertGreater(count or 0, 0, label(row))
            self.assertEqual((reply.evidence.adapter, reply.evidence.status), (row["adapter"], 200))

    def test_recorded_counts_are_read(self) -> None:
        subject = _subject(self)
        for row in subject.rows("complete") + subject.rows("stream"):
            reply = subject.result(row)
            if given := counts_in(row, INPUT_COUNTS):  # cached tokens may come on top
                self.assertGreaterEqual(reply.input_tokens or 0, min(given), f"{label(row)}: input count")
            if given := counts_in(row, OUTPUT_COUNTS):
                self.assertGreaterEqual(reply.output_tokens or 0, min(given), f"{label(row)}: output count")

    def test_recorded_tool_calls_are_read(self) -> None:
        subject = _subject(self)
        for row in subject.entries():
            if row.get("status") == 200 and CASES[row["case"]].request.tools and (calls := calls_in(row)):
                ending = subject.replay(subject.modes(row)[0], row).ending
                if isinstance(ending, ChatResult):
                    least = 1 if wire_file.is_stream(row) else calls  # a stream may name one call often
                    self.assertGreaterEqual(len(ending.tool_calls), least, f"{label(row)}: a call is lost")

    def test_output_limit(self) -> None:
        subject = _subject(self)
        for format in subject.formats():
            self.assertIn(77, leaves(offline(format).body("model", ASK)), "max_tokens is not sent")
        for row in subject.rows("output-limit"):
            reply = subject.result(row)
            said_why = reply.evidence.raw_finish is not None
            self.assertEqual(reply.finish, "length" if said_why else "unknown", label(row))
            limit = CASES[row["case"]].request.max_tokens
            self.assertFalse(over_limit(reply.output_tokens or 0, limit), label(row))

    def test_missing_model(self) -> None:
        subject = _subject(self)
        for entry in subject.entries("missing-model"):
            error = subject.error(subject.replay("complete", entry).ending, "model_not_found", entry)
            self.assertEqual((error.status, error.retryable), (entry.get("status"), False))

    # Counts, embeddings, logprobs and timings

    def test_counts_and_embeddings_send_what_was_recorded_and_end_as_they_should(self) -> None:
        subject = _subject(self)
        for entry in subject.measures():
            recorded = [(each["path"], each.get("request")) for each in entry["exchanges"]]
            endings = []
            for awaited in (False, True):
                sent: list[HttpRequest] = []
                endings.append(ending := subject.measure(entry, sent, awaited))
                for request in sent:
                    if request.purpose != "look-up":
                        asked = request.path, json.loads(request.body)
                        self.assertTrue(asked in recorded, f"{label(entry)}: if intended, record again")
                self.assertTrue(is_sound(entry["case"], ending), f"{label(entry)}: {ending}")
            plain, other = (getattr(each, "reason", each) for each in endings)
            self.assertEqual(plain, other, label(entry))
            if plain == "context_overflow":
                self.assertEqual(getattr(endings[0], "index", None), 1, f"{label(entry)}: no text is named")

    def test_recorded_vectors_are_read(self) -> None:
        subject = _subject(self)
        for entry in subject.measures():
            if MEASURES[entry["case"]].embeds and "error" not in entry:
                found = subject.measure(entry)
                assert isinstance(found, Embeddings), f"{label(entry)}: {found}"
                is_same = [*map(list, found.vectors)] == [*map(list, vectors_in(entry))]
                self.assertTrue(is_same, f"{label(entry)}: the vectors or their order were changed")

    def test_damaged_vectors_are_an_error(self) -> None:
        subject = _subject(self)
        for entry in subject.measures("embed"):
            for fault, damaged in with_damaged_vectors(entry) if "error" not in entry else ():
                subject.error(subject.measure(damaged), "malformed", f"{label(entry)}, with {fault}")

    def test_a_count_is_the_calls_own(self) -> None:
        subject = _subject(self)
        for entry in subject.measures("count"):
            if "error" in entry:
                continue
            size = subject.measure(entry)
            assert isinstance(size, TokenCount), f"{label(entry)}: {size}"
            self.assertIsNot(size.fits, False, label(entry))
            for row in subject.rows("complete"):
                is_its_call = (row["model"], row["adapter"]) == (entry["model"], entry["adapter"])
                if is_its_call and (read := subject.result(row).input_tokens):
                    self.assertEqual(size.input_tokens, read, label(entry))
            unanswered = [
                each | {"body": "{}", "chunks": ""} if "count" in kind or "check" in kind else each
                for each in entry["exchanges"]
                for kind in [each.get("subject", "")]
            ]
            with suppress(ReplayMiss):  # it may ask the server in another way instead
                guess = getattr(subject.measure(entry | {"exchanges": unanswered}), "input_tokens", None)
                self.assertIsNone(guess, f"{label(entry)}: a count that the server did not give")

    def test_recorded_logprobs_are_read(self) -> None:
        subject = _subject(self)
        for row in subject.entries():
            wanted = CASES[row["case"]].request.logprobs
            if not (wanted and row.get("status") == 200 and (given := logprobs_in(row))):
                continue
            reply = subject.result(row)
            tokens = reply.logprobs or ()
            self.assertIn(reply.text.strip(), "".join(each.token for each in tokens), f"{label(row)}: tokens")
            for each in tokens:
                self.assertEqual(len(each.alternatives), wanted, f"{label(row)}: alternatives")
                self.assertLessEqual({each[:2], *each.alternatives}, set(given), label(row))
            damaged = re.sub(rb'("logprob": ?)[-+.\deE]+', rb'\1"high"', wire_file.body_bytes(row))
            subject.error(
                subject.replay(subject.modes(row)[0], row, [damaged]).ending, "malformed", label(row)
            )

    def test_recorded_timings_are_read(self) -> None:
        subject = _subject(self)
        # A format of the user's own that was recorded before there were timings is not held to them.
        held = {*ADAPTERS, *(entry["adapter"] for entry in subject.measures())}
        for row in subject.rows("complete") + subject.rows("stream"):
            evidence = subject.result(row).evidence
            for field, value in measures_in(row).items() if row["adapter"] in held else ():
                self.assertAlmostEqual(getattr(evidence, field) or 0, value, 1, f"{label(row)}: {field}")

    # What is sent

    def test_thinking_switch(self) -> None:
        subject = _subject(self)
        switched = subject.formats_with("think")
        for format in switched:
            for server in ("generic", "ollama", "llama.cpp"):
                adapter = format("127.0.0.1", server=server)
                default, off, on, unset = (
                    adapter.body("model", replace(ASK, **setting))
                    for setting in ({}, {"think": False}, {"think": True}, {"think": None})
                )
                self.assertEqual(default, off, "thinking must be off by default")
                self.assertNotEqual(off, unset, f"think=False sends no switch to {server}")
                self.assertNotIn(on, (off, unset), f"think=True sends no switch to {server}")
        for row in subject.rows("complete"):
            if row["adapter"] in (format.name for format in switched):
                self.assertEqual(subject.result(row).thinking, "", f"{label(row)}: the switch is not obeyed")

    def test_roles_are_sent(self) -> None:
        subject = _subject(self)
        for format in subject.formats():
            bodies = [
                offline(format).body(
                    "model", ChatRequest(((first, "One"), (second, "Two"), ("user", "Three")))
                )
                for first in ("system", "user")
                for second in ("assistant", "user")
            ]
            self.assertEqual([bodies.count(body) for body in bodies], [1] * 4, "two roles are sent alike")

    def test_a_tool_round_is_sent(self) -> None:
        subject = _subject(self)
        call = ToolCall("call_1", WEATHER.name, {"city": "Zanzibar"})
        turns = ("user", "Hello"), Message("assistant", "Checking", tool_calls=(call,)), call.reply("Foggy")
        for format in subject.formats_with("tools"):
            before, after = (
                json.dumps(offline(format).body("model", ChatRequest(messages, tools=(WEATHER,))))
                for messages in (turns[:1], turns)
            )
            for part in ("Checking", call.name, "Zanzibar", "Foggy"):
                self.assertGreater(after.count(part), before.count(part), f"a tool round loses {part!r}")

    def test_a_tool_choice_is_sent(self) -> None:
        subject = _subject(self)
        for format in subject.formats_with("tool_choice"):
            auto, required, named = (
                json.dumps(offline(format).body("model", replace(ASK, tools=(WEATHER,), tool_choice=choice)))
                for choice in ("auto", "required", WEATHER.name)
            )
            self.assertNotIn(required, (auto, named), "tool_choice='required' is not sent as such")
            self.assertGreater(named.count(WEATHER.name), auto.count(WEATHER.name), "the tool is not named")
            for forced in (required, named):
                self.assertNotIn('"auto"', forced.lower(), "a forced call is sent as auto")

    def test_prompt_and_temperature_are_sent(self) -> None:
        subject = _subject(self)
        turns = (("system", "Be brief."), ("user", "One?"), ("assistant", "Two \u2028é"), ("user", "Three?"))
        for format in subject.formats():
            sent = leaves(offline(format).body("the-model", ChatRequest(turns, temperature=0.625)))
            texts = [text for _, text in turns]
            self.assertEqual([leaf for leaf in sent if leaf in texts[1:]], texts[1:])
            for value in (texts[0], "the-model", 0.625):
                self.assertIn(value, sent)

    def test_a_setting_is_carried_or_refused(self) -> None:
        subject = _subject(self)
        for format in subject.formats():
            carried = subject.carried(format)
            for feature in sorted(each.value for each in OPTIONAL_FIELDS):
                settings, trace = SETTINGS[feature]
                for mode in MODES:
                    sent: list[HttpRequest] = []
                    adapter = offline(format, CannedResponse(500, []), sent)
                    ending = run(mode, adapter, "model", replace(ASK, **settings)).ending
                    if feature not in carried:
                        error = subject.error(ending, "unsupported", feature)
                        self.assertEqual((error.kind, sent), ("unsupported", []))
                        self.assertIn(error.feature, {feature, *settings} - carried)
                        continue
                    self.assertEqual(len(sent), 1, f"{feature} is not sent: {ending}")
                    self.assertIn(trace, sent[0].body.decode(), f"{feature} is dropped")
                    plain = adapter.body("model", ASK, stream=mode in STREAMED)
                    self.assertNotEqual(json.loads(sent[0].body), plain, f"{feature} is dropped")

    def test_an_invalid_request_is_stopped_before_sending(self) -> None:
        subject = _subject(self)
        for format in subject.formats():
            sent: list[HttpRequest] = []
            adapter = offline(format, CannedResponse(500, []), sent, server="auto")
            for settings in INVALID:
                for mode in MODES:
                    with self.assertRaisesRegex(ValueError, f"^{next(iter(settings))}"):
                        run(mode, adapter, "model", replace(ASK, **settings))
            self.assertEqual(sent, [])

    # Scripted faults

    def test_http_errors(self) -> None:
        subject = _subject(self)
        for format in subject.formats():
            for status, reason in HTTP_ERRORS.items():
                for mode in MODES:
                    sent: list[HttpRequest] = []
                    body = '{"error": {"message": "scripted fault"}}'
                    response = CannedResponse(status, [body.encode()], {"retry-after": "7"})
                    ending = run(mode, offline(format, response, sent), "model", ASK).ending
                    error = subject.error(ending, reason, status)
                    self.assertEqual((error.kind, error.status, error.raw), ("http", status, body))
                    self.assertEqual((error.retry_after, error.partial, len(sent)), (7, None, 1))
                    self.assertEqual(error.retryable, reason in ("rate_limited", "unavailable"))

    def test_a_body_that_is_no_reply_is_an_error(self) -> None:
        subject = _subject(self)
        for format in subject.formats():
            for body in NOT_REPLIES:
                for mode in MODES:
                    ending = run(mode, offline(format, CannedResponse(200, [body])), "model", ASK).ending
                    reasons = ("malformed",) if mode in WHOLE else ("malformed", "incomplete")
                    self.assertIn(getattr(ending, "reason", ending), reasons, (mode, body))

    def test_a_damaged_reply_is_an_error(self) -> None:
        subject = _subject(self)
        for row in subject.rows("complete"):
            reply, whole = json.loads(row["body"]), subject.result(row)
            damaged = [
                (swap(reply, whole.text, 7), "malformed"),
                (swap(reply, whole.text, " \n"), "empty"),
                (reply | {"error": {"message": "scripted fault"}}, "server_error"),
                *self.break_reply(json.loads(row["body"])),
            ]
            if whole.output_tokens is not None:
                damaged += [(swap(reply, whole.output_tokens, bad), "malformed") for bad in (-1, "9", True)]
            for document, reason in damaged:
                for mode in WHOLE:
                    ending = subject.replay(mode, row, [json.dumps(document).encode()]).ending
                    error = subject.error(ending, reason, document)
                    self.assertEqual((error.kind, error.status), ("protocol", 200))

    def test_a_missing_count_is_none(self) -> None:
        subject = _subject(self)
        for row in subject.rows("complete"):
            whole = subject.result(row)
            without = swap(swap(json.loads(row["body"]), whole.output_tokens, None), whole.input_tokens, None)
            reply = subject.result(row, [json.dumps(without).encode()])
            self.assertEqual((reply.text, reply.output_tokens), (whole.text, None), label(row))
            self.assertIn(reply.input_tokens, (None, whole.input_tokens), label(row))

    def test_a_stream_is_the_same_however_it_is_split(self) -> None:
        subject = _subject(self)
        for row in subject.streams():
            body, recorded = wire_file.body_bytes(row), subject.replay("stream", row)
            said = recorded.ending if isinstance(recorded.ending, ChatResult) else recorded.ending.partial
            joined = ["".join(parts) for parts in zip(("", ""), *recorded.deltas, strict=True)]
            self.assertEqual(joined, [said.text, said.thinking] if said else ["", ""], label(row))
            for mode in STREAMED:
                for pieces in ([body], [body[at : at + 1] for at in range(len(body))]):
                    again = subject.replay(mode, row, pieces, failure_of(row))
                    self.assertEqual(outcome_of(again.ending), outcome_of(recorded.ending), label(row))
                    self.assertEqual(again.deltas, recorded.deltas, label(row))

    def test_a_stream_cut_at_any_event_is_never_passed_off_as_whole(self) -> None:
        subject = _subject(self)
        for row in subject.streams():
            events, whole = events_of(row), subject.replay("stream", row).ending
            for count in range(len(events)):
                for mode, failure in zip(STREAMED[:: -1 if count % 2 else 1], (None, LOST), strict=True):
                    ending, deltas = subject.replay(mode, row, events[:count], failure)
                    where = f"{label(row)}, after {count} events"
                    if isinstance(ending, ChatResult):  # only the counts or the end marker were left to come
                        self.assertIsNone(failure, where)
                        assert isinstance(whole, ChatResult), where
                        counts = {"input_tokens": whole.input_tokens, "output_tokens": whole.output_tokens}
                        self.assertEqual(replace(ending, **counts), whole, where)  # type: ignore[arg-type]
                        self.assertIn(ending.output_tokens, (None, whole.output_tokens), where)
                        continue
                    error = subject.error(ending, "cut" if failure else "incomplete", where)
                    so_far = error.partial.text if error.partial else ""
                    self.assertEqual((error.status, so_far), (200, "".join(d.text for d in deltas)), where)

    def test_an_error_in_a_stream_keeps_the_output_so_far(self) -> None:
        subject = _subject(self)
        for row in subject.rows("stream"):
            events, whole = events_of(row), subject.result(row)
            fault = '{"error": {"type": "overloaded_error", "message": "scripted fault"}}'
            framed = f"{fault}\n" if events[0].startswith(b"{") else f"data: {fault}\n\n"
            begun, has_text = subject.beginning(row)
            for mode in STREAMED:
                ending, deltas = subject.replay(mode, row, [begun + framed.encode()])
                error = subject.error(ending, "unavailable", label(row))
                self.assertEqual((error.kind, error.status, error.raw), ("protocol", 200, fault))
                so_far = error.partial.text if error.partial else ""
                self.assertEqual(so_far, "".join(delta.text for delta in deltas))
                self.assertEqual((bool(so_far), whole.text[: len(so_far)]), (has_text, so_far), label(row))

    def test_leaving_a_stream_early_closes_it(self) -> None:
        subject = _subject(self)
        for row in subject.rows("stream"):
            response = CannedResponse(200, events_of(row))
            adapter = subject.player().adapter(row, lambda _, response=response: response)  # type: ignore[misc]
            with adapter.stream(row["model"], CASES["stream"].request) as stream:
                next(stream)
                self.assertFalse(response.closed)
            self.assertTrue(response.closed)
            with self.assertRaises(AdapterError) as caught:
                _ = stream.result
            subject.error(caught.exception, "incomplete", label(row))

    def test_a_refused_connection(self) -> None:
        subject = _subject(self)
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))  # bound, so that it is ours, but not listening
            for format in subject.formats():
                for mode in MODES:
                    with format(f"127.0.0.1:{unused.getsockname()[1]}") as adapter:
                        error = subject.error(run(mode, adapter, "model", ASK).ending, "unreachable", mode)
                    self.assertEqual((error.kind, error.status, error.retryable), ("connection", None, True))

    def test_a_timeout_comes_after_exactly_one_attempt(self) -> None:
        subject = _subject(self)
        for format in subject.formats():
            for mode in MODES:
                with socket.create_server(("127.0.0.1", 0)) as silent:
                    url = f"127.0.0.1:{silent.getsockname()[1]}"
                    with format(url, server="generic", timeout=0.1) as adapter:
                        error = subject.error(run(mode, adapter, "model", ASK).ending, "timeout", mode)
                    self.assertEqual((error.kind, error.retryable), ("timeout", True))
                    self.assertEqual(connections_waiting(silent), 1)


def _subject(test: Contract) -> Subject:
    return Subject(test, test.recording, test.adapter, test.carries)
