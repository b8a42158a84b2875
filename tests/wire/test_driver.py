"""Plans under interruption, shared look-ups, and a stream that was never entered. Replies are scripted."""

import asyncio
import sys
import threading
import unittest
from functools import partial
from itertools import count, product

from adapter_wire import driver
from adapter_wire.transport import Address, HttpRequest, HttpResponse
from adapters import ChatRequest
from tests.support.loopback import PATIENCE
from tests.support.scripted import MODEL, ScriptedCase, ScriptedOllama

HELLO = ChatRequest("Hello")


def interrupting(at):
    """A trace function that raises KeyboardInterrupt at that line, of all that the driver runs."""
    lines = count()

    def trace(frame, event, _):
        if frame.f_code.co_filename != driver.__file__:
            return None
        if event == "line" and next(lines) == at:
            raise KeyboardInterrupt
        return trace

    return trace


class Interruptions(ScriptedCase):
    def test_ctrl_c_at_any_line_leaves_no_look_up_to_wait_for_or_to_believe(self):
        self.addCleanup(sys.settrace, sys.gettrace())
        for at in count():
            server = ScriptedOllama()
            adapter = server.adapter(timeout=3600)  # a wedged look-up would hang this test
            sys.settrace(interrupting(at))
            try:
                adapter.provenance(MODEL)
            except KeyboardInterrupt:
                server.digest = "digest-2"
            else:
                break
            finally:
                sys.settrace(None)
            self.assertEqual(adapter.provenance(MODEL).digest, "digest-2", at)
        self.assertGreater(at, 50)


class SharedLookups(unittest.IsolatedAsyncioTestCase):
    """The first look-up hangs until `release` is set, and each answers with its own number."""

    def setUp(self):
        self.release, self.asked = threading.Event(), []
        self.addCleanup(self.release.set)
        self.driver = driver.Driver(transport=None)
        self.driver._fetch, self.driver._afetch = self.fetch, partial(asyncio.to_thread, self.fetch)

    def fetch(self, request, deadline):
        self.asked.append(deadline)
        if (number := len(self.asked)) == 1:
            self.release.wait(PATIENCE)
        return HttpResponse(number, {}, b"")

    async def asking(self, is_sync, timeout):
        def plan():
            return (yield HttpRequest("GET", Address("http", "127.0.0.1", 1, True), "/api/tags", ())).status

        in_thread = partial(asyncio.to_thread, self.driver.run)
        task = asyncio.create_task((in_thread if is_sync else self.driver.arun)(plan(), timeout))
        while not self.asked:
            await asyncio.sleep(0.001)
        return task

    async def test_a_waiter_asks_alone_once_either_deadline_has_passed(self):
        for is_sync, timeouts in product((True, False), ((3600, 0.02), (0.1, 3600))):
            with self.subTest(is_sync=is_sync, timeouts=timeouts):
                self.setUp()
                first, second = [await self.asking(is_sync, timeout) for timeout in timeouts]
                self.assertEqual(await second, 2)
                self.assertFalse(first.done())
                self.release.set()
                self.assertEqual(await first, 1)

    async def test_a_cancelled_waiter_leaves_the_answer_to_the_rest(self):
        first, leaving, staying = [await self.asking(False, 3600) for _ in range(3)]
        await asyncio.sleep(0)
        leaving.cancel()
        self.release.set()
        self.assertEqual(await asyncio.wait_for(asyncio.gather(first, staying), PATIENCE), [1, 1])

    async def test_a_waiter_asks_alone_if_the_first_caller_is_cancelled(self):
        first, second = [await self.asking(False, 3600) for _ in range(2)]
        await asyncio.sleep(0)
        first.cancel()
        self.assertEqual(await asyncio.wait_for(second, PATIENCE), 2)
        self.release.set()


class Streams(ScriptedCase):
    def test_one_that_is_closed_during_a_look_up_was_left(self):
        server = ScriptedOllama()
        stream = server.adapter().stream(MODEL, HELLO)
        server.routes["/api/ps"] = lambda request: stream.close() or server.running(request)
        with self.assertLogs("adapters") as logs:
            self.failure("incomplete", lambda: list(stream.__enter__()))
        self.assertEqual([record.outcome for record in logs.records], ["left"])

    def test_one_that_was_not_entered_says_so_sync_and_async(self):
        adapter = ScriptedOllama().adapter()
        self.assertRaisesRegex(RuntimeError, "enter the stream first", next, adapter.stream(MODEL, HELLO))
        with self.assertRaisesRegex(RuntimeError, "enter the stream first"):
            asyncio.run(adapter.astream(MODEL, HELLO).__anext__())
