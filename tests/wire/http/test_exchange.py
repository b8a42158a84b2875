"""Deadlines, against scripted servers."""

import asyncio
import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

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
    call,
    chunk,
    head,
    scripted_events,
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
