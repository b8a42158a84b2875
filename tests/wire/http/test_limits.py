"""Deadlines, sizes and crowds, against scripted servers. tests/soak has these at full size."""

import asyncio
import gzip
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, repeat
from unittest import mock

from adapters import ADAPTERS, AdapterError, ChatRequest, Tool
from adapters import AnthropicCompatibleAdapter as Anthropic
from adapters import OllamaChatAdapter as Ollama
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    CHUNKED,
    HOLD,
    PATIENCE,
    STREAM_WAYS,
    WAYS,
    WHOLE_WAYS,
    LoopbackCase,
    acall,
    call,
    chunk,
    chunked,
    head,
    http,
    outcome,
    scripted_chat,
    scripted_events,
    sse,
)


def trickle(opening, drop):
    """Sends `drop` again and again, and closes only after any deadline here has long passed."""

    def script(request):
        yield opening
        give_up = time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            yield drop
            time.sleep(0.005)
        raise AssertionError("the client outwaited its deadline")

    return script


def endless(opening, filler):
    return lambda request: chain([opening], repeat(filler * (2**16 // len(filler) + 1)))


def echo(request):
    is_chat = request.method == "POST"
    return scripted_chat(request.json["messages"][-1]["content"] if is_chat else "")(request)


class Deadlines(LoopbackCase):
    def assert_time_out(self, script, ways, format=OpenAI, **settings):
        server = self.serve(script)
        adapter = self.connect(format, server.url, timeout=0.05, **settings)
        with ThreadPoolExecutor(len(ways)) as pool:
            for ending in pool.map(lambda way: call(way, adapter, "scripted", ASK), ways):
                self.assert_fails(ending, "timeout/timeout")
                self.assertTrue(ending.retryable)
        self.assertTrue(server.wait_until_idle())

    def test_silence(self):
        self.assert_time_out([HOLD], WAYS)

    def test_a_silent_look_up(self):
        self.assert_time_out([HOLD], WAYS, server="auto")

    def test_trickled_headers(self):
        self.assert_time_out(trickle(b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a"), WAYS)

    def test_trickled_interim_replies(self):
        self.assert_time_out(trickle(b"", head(102)), WAYS)

    def test_a_trickled_body(self):
        self.assert_time_out(trickle(head(200, "Content-Length: 99999") + b'{"a": "', b"a"), WAYS)

    def test_trickled_compression_that_holds_nothing(self):
        self.assert_time_out(trickle(head(200, "Content-Encoding: gzip"), gzip.compress(b"")), WAYS)

    def test_comments_and_pings_do_not_keep_a_stream_alive(self):
        for format, ping in (
            (OpenAI, b": busy\n\n"),
            (Anthropic, b'event: ping\ndata: {"type": "ping"}\n\n'),
            (Anthropic, b'data: {"type": "ping"}\n\n'),
            (Ollama, b"\n"),
        ):
            with self.subTest(ping):
                self.assert_time_out(trickle(CHUNKED, chunk(ping)), STREAM_WAYS, format)

    def test_real_events_keep_it_alive_and_the_readers_own_time_does_not_count(self):
        # The clock is moved by hand, an hour for each delta, so that no load can fail this.
        hours, received = [], threading.Semaphore(0)
        for module in ("streams", "http.blocking", "http.aio"):
            clock = mock.patch(
                f"adapter_wire.{module}.monotonic", lambda: time.monotonic() + 3600 * len(hours)
            )
            self.enterContext(clock)

        def script(request):
            yield CHUNKED
            *events, ending = scripted_events(request.path, "Ta", "g", "us")
            for event in events:
                yield chunk(event)
                received.acquire(timeout=PATIENCE)
            yield chunk(ending) + chunk(b"")

        def dawdle(delta):
            hours.append(delta)
            received.release()
            return delta.text

        async def read():
            async with adapter.astream("scripted", ASK) as stream:
                return [dawdle(delta) async for delta in stream]

        adapter = self.connect(OpenAI, self.serve(script).url)
        with adapter.stream("scripted", ASK) as stream:
            self.assertEqual(list(map(dawdle, stream)), ["Ta", "g", "us"])
        self.assertEqual(asyncio.run(read()), ["Ta", "g", "us"])

    def test_a_stalled_error_body_still_gives_its_status(self):
        script = [head(429, "Content-Length: 99") + b"slow down", HOLD]
        adapter = self.connect(OpenAI, self.serve(script).url)
        for way in WHOLE_WAYS:
            for adapter.timeout in (0.05, 1, PATIENCE):  # longer only if the head itself came too late
                if (ending := call(way, adapter, "scripted", ASK)).status:
                    break
            self.assert_fails(ending, "http/rate_limited", "slow down")


class Sizes(LoopbackCase):
    def setUp(self):
        self.enterContext(mock.patch.multiple("adapter_wire.limits", REPLY=2**20, EVENT=2**18))

    def test_an_endless_body(self):
        for format, opening, filler in (
            (OpenAI, b"", b" "),
            (OpenAI, b"{", b"a"),
            (OpenAI, b"data: ", b"a"),
            (OpenAI, b"", b"data: " + b"a" * 999 + b"\n"),
            (OpenAI, b"", b":" + b"a" * 999 + b"\n\n"),
            (Ollama, b"", b"a"),
        ):
            with self.subTest(opening=opening, filler=filler[:9]):
                self.assert_fails(
                    self.ending(format, endless(head() + opening, filler)), "protocol/too_large"
                )

    def test_endless_http_with_no_body_in_it(self):
        padding = b"X-Padding: " + b"a" * 9999 + b"\r\n"
        for opening, filler in (
            (b"HTTP/1.1 200 OK\r\nX: ", b"a"),
            (b"HTTP/1.1 200 OK\r\n", padding),
            (b"", b"HTTP/1.1 100 Continue\r\n" + padding + b"\r\n"),
            (CHUNKED + b"1;", b"a"),
            (CHUNKED + b"0\r\n", padding),
        ):
            with self.subTest(opening=opening, filler=filler[:9]):
                self.assert_fails(self.ending(OpenAI, endless(opening, filler)), "protocol/malformed")

    def test_an_endless_error_gives_its_status_and_a_bounded_piece(self):
        error = self.ending(OpenAI, endless(head(500), b"a"))
        self.assert_fails(error, "http/server_error")
        self.assertLessEqual(len(error.raw), 4096)

    def test_a_gzip_bomb(self):
        script = http(gzip.compress(b" " * 2**20) * 1000, 200, "Content-Encoding: gzip")
        self.assert_fails(self.ending(OpenAI, script), "protocol/too_large")

    def test_endless_tool_calls(self):
        self.enterContext(mock.patch("adapter_wire.limits.PARTS", 50))
        event = b'{"message": {"tool_calls": [{"function": {"name": "tide"}}]}}\n'
        error = self.ending(Ollama, endless(head(), event), STREAM_WAYS)
        self.assert_fails(error, "protocol/too_large", "tool calls")

    def test_deep_nesting(self):
        for format in ADAPTERS.values():
            self.assert_fails(
                self.ending(format, http(b"[" * 200_000 + b"\n")), "protocol/malformed", "nested"
            )
        self.assert_fails(
            self.ending(OpenAI, chunked(sse(b"[" * 200_000 + b"]")), STREAM_WAYS), "protocol/malformed"
        )

    def test_nesting_that_only_just_parses_breaks_nothing_later(self):
        tools = ChatRequest("Tide?", tools=[Tool("tide", "", {"additionalProperties": {"const": 1}})])
        schema = ChatRequest("Tide?", schema={"items": {"$ref": "#"}, "minItems": 1})
        adapter, limit = Ollama("127.0.0.1:1"), sys.getrecursionlimit()
        for depth in range(limit - 100, limit):
            nest = "[" * depth + "]" * depth
            for status, body, request in (
                (200, '{"error": {"code": NEST}}', None),
                (400, '{"error": {"param": NEST, "message": NEST}}', None),
                (200, '{"message": {"content": NEST}}', None),
                (200, '{"message": {"content": "NEST"}, "done": true}', schema),
                (200, '{"message": {"tool_calls": [{"function": CALL}]}, "done": true}', tools),
            ):
                body = body.replace("CALL", '{"name": "tide", "arguments": {"at": NEST}}').replace(
                    "NEST", nest
                )
                with self.assertRaises(AdapterError):
                    adapter.parse(status, body, request)


class Crowds(LoopbackCase):
    def setUp(self):
        self.server = self.serve(echo)
        self.adapter = self.connect(OpenAI, self.server.url, server="auto", timeout=3 * PATIENCE)

    def assert_each_was_sent_once(self, count):
        self.assertEqual(sum(request.method == "POST" for request in self.server.requests), count)

    def test_32_threads_some_with_loops_of_their_own_get_their_own_replies(self):
        together = threading.Barrier(32)

        def ask(number):
            together.wait(PATIENCE)
            return [
                outcome(call(way, self.adapter, "scripted", ChatRequest(f"{number} {way}"))) for way in WAYS
            ]

        with ThreadPoolExecutor(32) as pool:
            self.assertEqual(
                list(pool.map(ask, range(32))), [[f"{n} {way}" for way in WAYS] for n in range(32)]
            )
        self.assert_each_was_sent_once(32 * len(WAYS))

    def test_100_tasks_get_their_own_replies_and_ask_once_what_the_server_is(self):
        prompts = [f"task {number}" for number in range(100)]

        async def ask_all():
            ways = zip(cycle(("acomplete", "astream")), prompts, strict=False)
            return await asyncio.gather(
                *(acall(way, self.adapter, "scripted", ChatRequest(p)) for way, p in ways)
            )

        self.assertEqual(list(map(outcome, asyncio.run(ask_all(), debug=False))), prompts)
        self.assert_each_was_sent_once(len(prompts))
        self.assertEqual(sum(request.path == "/api/version" for request in self.server.requests), 1)
