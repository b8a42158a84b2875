"""Event loops of each kind and fate, against scripted servers."""

import asyncio
import gc
import unittest
import warnings
import weakref
from importlib.util import find_spec

from adapters import ChatRequest
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    HOLD,
    LoopbackCase,
    acall,
    echo,
    outcome,
)


class Loops(LoopbackCase):
    def setUp(self):
        self.server = self.serve(echo)
        self.adapter = self.connect(OpenAI, self.server.url)

    def test_a_dropped_loop_is_freed_with_its_connection(self):
        self.enterContext(warnings.catch_warnings(action="ignore", category=ResourceWarning))
        for is_closed in (False, True):
            loop = asyncio.new_event_loop()
            loop.run_until_complete(self.adapter.acomplete("scripted", ASK))
            if is_closed:
                loop.close()
            loop = weakref.ref(loop)
            gc.collect()
            self.assertIsNone(loop())
            self.assertTrue(self.server.wait_until_idle())

    def test_a_loop_keeps_its_connection_between_runs_and_closes_it_at_its_end(self):
        with asyncio.Runner() as runner:
            for _ in range(2):
                runner.run(self.adapter.acomplete("scripted", ASK))
                gc.collect()
        self.assertEqual(self.server.connections, 1)
        self.assertTrue(self.server.wait_until_idle())

    def test_closing_from_outside_the_loop_or_dropping_the_adapter_closes_its_connection(self):
        with asyncio.Runner() as runner:
            runner.run(self.adapter.acomplete("scripted", ASK))
            self.adapter.close()
            runner.run(OpenAI(self.server.url).acomplete("scripted", ASK))
            gc.collect()
            self.assertTrue(runner.run(asyncio.to_thread(self.server.wait_until_idle)))

    @unittest.skipUnless(find_spec("trio"), "trio is not installed")
    def test_under_trio_the_error_says_that_asyncio_is_needed(self):
        import trio

        async def ask(way, server):
            async with OpenAI(self.server.url, server=server) as adapter:
                await acall(way, adapter, "scripted", ASK)

        for way in ("acomplete", "astream"):
            for server in ("auto", "generic"):
                with self.subTest(way, server=server), self.assertRaisesRegex(RuntimeError, "need asyncio"):
                    trio.run(ask, way, server)

    @unittest.skipUnless(find_spec("uvloop"), "uvloop is not installed")
    def test_uvloop_reuses_times_out_and_hangs_up(self):
        import uvloop

        async def ask():
            for way, text in (("acomplete", "river " * 2**18), ("astream", "Tagus")):
                self.assertTrue(
                    outcome(
                        await acall(way, self.adapter, "scripted", ChatRequest(text, allow_truncation=True))
                    )
                    == text
                )
            self.assertEqual(self.server.connections, 1)
            self.server.script, self.adapter.timeout = [HOLD], 0.05
            self.assert_fails(await acall("astream", self.adapter, "scripted", ASK), "timeout/timeout")
            self.assertTrue(await asyncio.to_thread(self.server.wait_until_idle))

        uvloop.run(ask())
