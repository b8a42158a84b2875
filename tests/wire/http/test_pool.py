"""Idle connections to scripted servers, on a clock that is moved by hand."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    CHUNKED,
    LAST_CHUNK,
    PATIENCE,
    STREAM_WAYS,
    LoopbackCase,
    chunk,
    scripted_chat,
    scripted_events,
)


class Idle(LoopbackCase):
    def setUp(self):
        self.skipped = 0
        for module in ("pool", "exchange"):
            clock = mock.patch(
                f"adapter_wire.http.{module}.monotonic", lambda: time.monotonic() + self.skipped
            )
            self.enterContext(clock)

    def test_light_traffic_closes_what_a_burst_left(self):
        together, answer = threading.Barrier(8), scripted_chat("Tagus")

        def script(request):
            together.wait(PATIENCE)
            return answer(request)

        server = self.serve(script)
        adapter = self.connect(OpenAI, server.url)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: adapter.complete("scripted", ASK), range(8)))
        server.script = answer
        for self.skipped in (2, 4, 6):
            adapter.complete("scripted", ASK)
        self.assertEqual(server.connections, 8)
        self.assertTrue(server.wait_until_idle(but=1))

    def connections_after_a_pause(self, way, whose):
        """A stream in which the server or its reader takes five seconds, and then one more call."""
        has_read = threading.Event()

        def script(request):
            event, ending = scripted_events(request.path, "Tagus")
            yield CHUNKED + chunk(event)
            has_read.wait(PATIENCE)
            self.skipped += 5 * (whose == "server")
            yield chunk(ending) + LAST_CHUNK

        def pause():
            self.skipped += 5 * (whose == "reader")
            threading.Timer(0.1, has_read.set).start()  # by then the reader is waiting again

        async def read():
            async with adapter.astream("scripted", ASK) as stream:
                async for _ in stream:
                    pause()
            server.script = scripted_chat("Tagus")
            await adapter.acomplete("scripted", ASK)

        server = self.serve(script)
        adapter = self.connect(OpenAI, server.url)
        if way == "astream":
            asyncio.run(read())
        else:
            with adapter.stream("scripted", ASK) as stream:
                for _ in stream:
                    pause()
            server.script = scripted_chat("Tagus")
            adapter.complete("scripted", ASK)
        return server.connections

    def test_a_slow_readers_time_counts_as_idle(self):
        self.assertEqual([self.connections_after_a_pause(way, "reader") for way in STREAM_WAYS], [2, 2])

    def test_a_slow_servers_time_does_not(self):
        self.assertEqual([self.connections_after_a_pause(way, "server") for way in STREAM_WAYS], [1, 1])
