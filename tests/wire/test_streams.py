"""Streams and connections at the socket, against scripted servers."""

import asyncio
import gc
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from adapters import ADAPTERS, AdapterError, ChatRequest
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    CHUNKED,
    CLOSE,
    HOLD,
    LAST_CHUNK,
    PATIENCE,
    RESET,
    STREAM_WAYS,
    WAYS,
    LoopbackCase,
    acall,
    as_bytes,
    call,
    chunk,
    head,
    http,
    outcome,
    scripted_chat,
    scripted_events,
    scripted_whole,
)

FIRST, SECOND, ENDING = scripted_events(OpenAI.path, "Ta", "gus")
STALLED = [CHUNKED, chunk(FIRST), HOLD]
WHOLE = http(scripted_whole(OpenAI.path, "Tagus"))


async def happens(event):
    return await asyncio.to_thread(event.wait, PATIENCE)


class Delivery(LoopbackCase):
    def test_each_delta_arrives_before_the_next_is_sent(self):
        texts, received = ["Ta", "g", "us"], threading.Semaphore(0)

        def in_step(opening, frame):
            def script(request):
                yield opening
                *events, ending = scripted_events(request.path, *texts)
                for event in events:
                    yield frame(event)
                    self.assertTrue(received.acquire(timeout=PATIENCE))
                yield from (frame(ending), CLOSE)

            return script

        def take(delta):
            received.release()
            return delta.text

        async def read(adapter):
            async with adapter.astream("scripted", ASK) as stream:
                return [take(delta) async for delta in stream]

        for format in ADAPTERS.values():
            for script in (in_step(CHUNKED, chunk), in_step(head(), bytes)):
                adapter = self.connect(format, self.serve(script).url)
                with adapter.stream("scripted", ASK) as stream:
                    self.assertEqual(list(map(take, stream)), texts)
                self.assertEqual(asyncio.run(read(adapter)), texts)

    def test_the_four_ways_give_one_result(self):
        for format in ADAPTERS.values():
            result = self.ending(format, scripted_chat("Ta", "gus"))
            self.assertEqual((result.text, result.finish, result.input_tokens), ("Tagus", "stop", 7))

    def test_an_http_error_is_raised_on_entering(self):
        adapter = self.connect(OpenAI, self.serve(http(b"busy", 503)).url)
        with self.assertRaisesRegex(AdapterError, "busy"):
            adapter.stream("scripted", ASK).__enter__()
        with self.assertRaisesRegex(AdapterError, "busy"):
            asyncio.run(adapter.astream("scripted", ASK).__aenter__())

    def test_a_dead_socket_raises_with_what_had_arrived(self):
        for name, script in {
            "between chunks": [CHUNKED, chunk(FIRST), CLOSE],
            "inside a chunk": [CHUNKED, chunk(FIRST), chunk(SECOND)[:20], CLOSE],
            "short of its length": [head(200, "Content-Length: 9999"), FIRST, CLOSE],
            "reset": [CHUNKED + chunk(FIRST), RESET],
        }.items():
            with self.subTest(name):
                error = self.ending(OpenAI, script, STREAM_WAYS)
                self.assert_fails(error, "connection/cut")
                self.assertEqual((error.status, error.partial.text), (200, "Ta"))

    def test_the_end_marker_ends_a_stream_whatever_follows(self):
        for after in (HOLD, RESET, chunk(b"data: more\n\n") + LAST_CHUNK):
            script = [CHUNKED + chunk(FIRST + SECOND + ENDING), after]
            self.assertEqual(outcome(self.ending(OpenAI, script, STREAM_WAYS)), "Tagus")

    def test_a_reset_does_not_take_back_what_a_slow_reader_has_yet_to_read(self):
        entered = threading.Event()

        def script(request):
            yield CHUNKED
            entered.wait(PATIENCE)
            yield from (chunk(FIRST + SECOND + ENDING), RESET)

        async def dawdle(server):
            async with self.connect(OpenAI, server.url).astream("scripted", ASK) as stream:
                entered.set()
                await asyncio.to_thread(server.wait_until_idle)
                for _ in range(5):  # turns of the loop, in which it reads up to the reset
                    await asyncio.sleep(0)
                return [delta.text async for delta in stream]

        self.assertEqual(asyncio.run(dawdle(self.serve(script))), ["Ta", "gus"])

    def test_async_calls_start_no_thread(self):
        server, start, starters = self.serve(scripted_chat("Tagus")), threading.Thread.start, set()

        def watched_start(thread):
            starters.add(threading.current_thread())
            start(thread)

        with mock.patch.object(threading.Thread, "start", watched_start):
            for host in ("127.0.0.1", "localhost"):
                adapter = self.connect(OpenAI, f"{host}:{server.port}", server="auto")
                self.assertEqual(outcome(self.agreed(adapter, ("acomplete", "astream"))), "Tagus")
        self.assertNotIn(threading.current_thread(), starters)


class Leaving(LoopbackCase):
    def setUp(self):
        self.server = self.serve(STALLED)
        self.adapter = self.connect(OpenAI, self.server.url, timeout=3 * PATIENCE)

    def assert_left(self, stream):
        with self.assertRaises(AdapterError) as raised:
            _ = stream.result
        self.assert_fails(raised.exception, "protocol/incomplete")
        self.assertEqual(raised.exception.partial.text, "Ta")

    def test_leaving_early_closes_the_socket(self):
        with self.adapter.stream("scripted", ASK) as stream:
            next(stream)
        self.assertTrue(self.server.hung_up.wait(PATIENCE))
        self.assert_left(stream)

    def test_leaving_an_async_stream_early_closes_the_socket(self):
        async def leave():
            async with self.adapter.astream("scripted", ASK) as stream:
                await anext(stream)
            self.assertTrue(await happens(self.server.hung_up))
            self.assert_left(stream)

        asyncio.run(leave())

    def test_the_callers_own_exception_passes_through(self):
        with self.assertRaises(KeyboardInterrupt), self.adapter.stream("scripted", ASK) as stream:
            for _ in stream:
                raise KeyboardInterrupt
        self.assertTrue(self.server.hung_up.wait(PATIENCE))

    def test_closing_from_another_thread_wakes_the_reader(self):
        with ThreadPoolExecutor(1) as pool, self.adapter.stream("scripted", ASK) as stream:
            next(stream)
            waiting = pool.submit(next, stream)
            stream.close()
            self.assert_fails(waiting.exception(PATIENCE), "protocol/incomplete")
        self.assert_left(stream)

    def test_closing_from_another_task_wakes_the_reader(self):
        async def close_meanwhile():
            async with self.adapter.astream("scripted", ASK) as stream:
                await anext(stream)
                waiting = asyncio.ensure_future(anext(stream))
                await asyncio.sleep(0)
                await stream.aclose()
                return (await asyncio.gather(waiting, return_exceptions=True))[0]

        self.assert_fails(asyncio.run(close_meanwhile()), "protocol/incomplete")

    def test_cancelling_closes_the_socket_and_the_adapter_goes_on(self):
        async def cancel(way, sent):
            arrived = threading.Event()

            def script(request):
                yield from sent
                arrived.set()
                yield HOLD

            self.server.script = script
            self.server.hung_up.clear()
            task = asyncio.create_task(acall(way, self.adapter, "scripted", ASK))
            self.assertTrue(await happens(arrived))
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task
            self.assertTrue(await happens(self.server.hung_up))
            self.server.script = scripted_chat("Tagus")
            self.assertEqual(outcome(await acall(way, self.adapter, "scripted", ASK)), "Tagus")

        for way in ("acomplete", "astream"):
            for sent in ([], STALLED[:-1]):
                with self.subTest(way, sent=sent):
                    asyncio.run(cancel(way, sent))
                    self.assertTrue(self.server.wait_until_idle())

    def test_cancelling_the_task_that_asks_what_the_server_is_fails_no_other(self):
        arrived = threading.Event()

        def script(request):
            if arrived.is_set():
                return scripted_chat("Tagus")(request)
            arrived.set()
            return [HOLD]

        async def cancel_first(adapter):
            first, second = (asyncio.create_task(adapter.acomplete("scripted", ASK)) for _ in range(2))
            await happens(arrived)
            first.cancel()
            return (await second).text

        self.server.script = script
        self.assertEqual(
            asyncio.run(cancel_first(self.connect(OpenAI, self.server.url, server="auto"))), "Tagus"
        )

    def test_misuse_is_explained(self):
        stream = self.adapter.stream("scripted", ASK)
        with self.assertRaisesRegex(RuntimeError, "enter the stream first"):
            next(stream)
        with stream, self.assertRaisesRegex(RuntimeError, "has not ended"):
            _ = stream.result
        with self.assertRaisesRegex(RuntimeError, "used once"):
            stream.__enter__()


class Reuse(LoopbackCase):
    def twice(self, server, between=lambda: None):
        """The outcomes of two calls in a row, first sync and then on one event loop."""
        adapter = self.connect(OpenAI, server.url)

        async def on_one_loop():
            first = await acall("acomplete", adapter, "scripted", ASK)
            between()
            return first, await acall("acomplete", adapter, "scripted", ASK)

        first = call("complete", adapter, "scripted", ASK)
        between()
        endings = (first, call("complete", adapter, "scripted", ASK), *asyncio.run(on_one_loop()))
        self.assertEqual(len(server.requests), 4)
        return list(map(outcome, endings))

    def test_a_connection_is_used_again(self):
        server = self.serve(WHOLE)
        self.assertEqual((self.twice(server), server.connections), (["Tagus"] * 4, 2))

    def test_one_that_the_server_closed_meanwhile_is_not(self):
        server = self.serve([WHOLE, CLOSE])
        self.assertEqual(self.twice(server, server.wait_until_idle), ["Tagus"] * 4)

    def test_nor_one_that_it_will_close_soon(self):
        for header in ("Connection: close", "Keep-Alive: timeout=0, max=5"):
            server = self.serve(http(scripted_whole(OpenAI.path, "Tagus"), 200, header))
            self.assertEqual((self.twice(server), server.connections), (["Tagus"] * 4, 4))

    def test_bytes_beyond_a_reply_are_not_taken_for_the_next(self):
        server = self.serve(WHOLE + http(scripted_whole(OpenAI.path, "stale")))
        self.assertEqual(self.twice(server), ["Tagus"] * 4)

    def test_a_request_that_dies_on_a_used_connection_is_not_sent_again(self):
        server = self.serve(lambda request: WHOLE if len(server.requests) % 2 else [CLOSE])
        self.assertEqual(self.twice(server), ["Tagus", "connection/cut"] * 2)

    def test_closing_the_adapter_or_the_loop_closes_idle_connections(self):
        server = self.serve(scripted_chat("Tagus"))
        adapter = self.connect(OpenAI, server.url)
        self.agreed(adapter, WAYS)
        adapter.close()
        self.assertTrue(server.wait_until_idle())

    def test_a_refusal_of_a_large_request_is_read_although_the_request_was_not(self):
        def refuse():
            with listener.accept()[0] as sock:
                sock.recv(1)
                sock.sendall(http(as_bytes({"error": "too big"}), 413))

        for way in ("complete", "acomplete"):
            with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
                listener.settimeout(PATIENCE)
                pool.submit(refuse)
                adapter = self.connect(OpenAI, f"127.0.0.1:{listener.getsockname()[1]}")
                error = call(way, adapter, "scripted", ChatRequest("x" * 2**23))
                self.assert_fails(error, "http/invalid_request", "too big")


class Memory(LoopbackCase):
    def test_a_failed_call_lets_go_of_its_reply_without_a_garbage_collection(self):
        large = b'{"a": "' + b"a" * 2**22
        scripts = http(large), [CHUNKED, chunk(large), CLOSE], [CHUNKED, chunk(b"data: " + large), CLOSE]
        gc.disable()
        self.addCleanup(gc.enable)
        for script in scripts:
            adapter = self.enterContext(OpenAI(self.serve(script).url, server="generic"))
            for way in WAYS:
                tracemalloc.start()
                try:
                    self.assertIsInstance(call(way, adapter, "m", ASK), AdapterError)
                    self.assertLess(tracemalloc.get_traced_memory()[0], len(large) // 2, way)
                finally:
                    tracemalloc.stop()
