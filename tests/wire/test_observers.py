"""Observers, and the first of them: one record for each call on the `adapters` logger."""

import asyncio
import gc
import logging
from contextlib import suppress

from adapter_wire.apis import NATIVE
from adapters import AdapterError, ChatRequest, Observer
from tests.support.loopback import WAYS, acall, call
from tests.support.scripted import MODEL, ScriptedCase, ScriptedOllama, scripted

REQUEST = ChatRequest("private question")


class LogRecord(ScriptedCase):
    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama(text="private answer")
        self.adapter = self.server.adapter(NATIVE, api_key="private-key")

    def record_of(self, call):
        with self.assertLogs("adapters", logging.DEBUG) as logs, suppress(AdapterError, KeyboardInterrupt):
            call()
        (record,) = logs.records
        self.assertNotIn("private", f"{vars(record)} {record.getMessage()}")
        return record

    def complete(self):
        self.adapter.complete(MODEL, REQUEST)

    def stream(self, read=list):
        with self.adapter.stream(MODEL, REQUEST) as stream:
            read(stream)

    async def astream(self):
        async with self.adapter.astream(MODEL, REQUEST) as stream:
            return [delta async for delta in stream]

    def test_every_way_of_calling_logs_the_same_fields(self):
        expected = {
            "adapter": NATIVE,
            "server": "ollama",
            "server_version": "0.24.0",
            "model": MODEL,
            "digest": "digest-1",
            "outcome": "stop",
            "input_tokens": 20,
            "output_tokens": 5,
            "unchecked": (),
        }
        for way in (
            self.complete,
            self.stream,
            lambda: asyncio.run(self.adapter.acomplete(MODEL, REQUEST)),
            lambda: asyncio.run(self.astream()),
        ):
            record = self.record_of(way)
            self.assertEqual({name: getattr(record, name) for name in expected}, expected)
            self.assertEqual((record.levelname, type(record.total_ms)), ("INFO", float))
            self.assertIn(
                " ".join(f"{name}={value}" for name, value in expected.items()), record.getMessage()
            )

    def test_a_failure_is_logged_by_kind_and_reason_without_the_servers_words(self):
        self.server.routes["/api/chat"] = lambda _: scripted(400, {"error": "bad: private question"})
        for way in (self.complete, self.stream):
            record = self.record_of(way)
            self.assertEqual((record.outcome, record.digest), ("http/invalid_request", "digest-1"))

    def test_a_failed_look_up_logs_as_much_as_was_known(self):
        self.server.routes["/api/show"] = scripted(503, b"")
        record = self.record_of(self.complete)
        self.assertEqual((record.server, record.server_version, record.digest), ("ollama", "0.24.0", None))
        self.adapter = self.server.adapter()
        self.server.routes["/api/version"] = scripted(503, b"")
        record = self.record_of(self.complete)
        self.assertEqual((record.server, record.outcome), (None, "http/unavailable"))

    def test_the_zero_counts_of_a_broken_reply_are_unknown(self):
        self.server.counts = (0, 0)
        record = self.record_of(self.complete)
        self.assertEqual((record.outcome, record.output_tokens), ("protocol/incomplete", None))

    def test_a_stream_left_early(self):
        self.assertEqual(self.record_of(lambda: self.stream(next)).outcome, "left")

    def test_an_interrupted_call(self):
        def interrupt(request):
            raise KeyboardInterrupt

        self.server.routes["/api/chat"] = interrupt
        self.assertEqual(self.record_of(self.complete).outcome, "left")

    def test_what_is_not_a_call_is_not_logged(self):
        with self.assertNoLogs("adapters", logging.DEBUG):
            self.adapter.models()
            self.adapter.provenance(MODEL)
            self.adapter.body(MODEL, REQUEST)


class Diary(Observer):
    def __init__(self):
        self.events = []

    def started(self, operation):
        self.events.append(("started", operation))

    def ended(self, operation, outcome):
        self.events.append((outcome.ending, operation))

    def failed(self, operation, outcome, error):
        self.events.append((type(error).__name__, operation))

    def left(self, operation, outcome):
        self.events.append(("caller left", operation))


class Events(ScriptedCase):
    def setUp(self):
        super().setUp()
        self.server, self.diary = ScriptedOllama(), Diary()
        self.adapter = self.server.adapter(NATIVE, observers=[self.diary])

    def assert_ends(self, expected):
        (first, operation), (last, same) = self.diary.events
        self.assertEqual((first, last, operation.name, operation.model), ("started", expected, "chat", MODEL))
        self.assertIs(operation, same)
        self.diary.events.clear()

    def test_a_result_and_a_failure_in_every_way(self):
        for self.server.text, expected in (("Hi", "stop"), ("", "AdapterError")):
            for way in WAYS:
                call(way, self.adapter, MODEL, REQUEST)
                self.assert_ends(expected)

    def test_an_error_that_is_not_the_servers(self):
        self.assertRaises(ValueError, self.adapter.complete, MODEL, ChatRequest("Hi", extra={"model": "x"}))
        self.assert_ends("ValueError")

    def test_a_stream_that_is_closed_or_dropped(self):
        with self.adapter.stream(MODEL, REQUEST):
            pass
        self.assert_ends("caller left")
        self.adapter.stream(MODEL, REQUEST).__enter__()
        gc.collect()
        self.assert_ends("caller left")

    def test_a_cancelled_task(self):
        async def never(request, deadline):
            await asyncio.Event().wait()

        self.server.aopen = never
        for way in ("acomplete", "astream"):
            with self.assertRaises(TimeoutError):
                asyncio.run(asyncio.wait_for(acall(way, self.adapter, MODEL, REQUEST), 0.01))
            self.assert_ends("caller left")

    def test_a_broken_observer_costs_neither_the_reply_nor_the_others(self):
        class Broken(Observer):
            def ended(self, operation, outcome):
                raise ZeroDivisionError

        adapter = self.server.adapter(NATIVE, observers=[Broken(), self.diary])
        with self.assertLogs("adapters", logging.ERROR):
            self.assertEqual(adapter.complete(MODEL, REQUEST).text, "Hello.")
        self.assert_ends("stop")

    def test_anything_else_is_refused(self):
        for observers in (Diary(), [Diary], [print]):
            self.assertRaisesRegex(ValueError, "^observers", self.server.adapter, observers=observers)
