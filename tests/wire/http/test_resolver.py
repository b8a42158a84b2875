"""Host names, with a scripted resolver."""

import asyncio
import threading
from unittest import mock

from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    PATIENCE,
    acall,
    outcome,
    scripted_chat,
)
from tests.support.network import SealedCase


class SlowResolver(SealedCase):
    def setUp(self):
        super().setUp()
        self.server = self.serve(scripted_chat("Tagus"))
        self.adapter = self.connect(OpenAI, f"ollama:{self.server.port}")
        self.asked, self.may_answer, resolve = [], threading.Event(), self.resolver.side_effect
        self.addCleanup(self.may_answer.set)

        def slowly(host, *rest, **named):
            if host == "ollama":
                self.asked.append(host)
                self.may_answer.wait(PATIENCE)
            return resolve(host, *rest, **named)

        self.resolver.side_effect = slowly

    def test_it_is_held_to_the_timeout_and_a_later_call_works(self):
        self.adapter.timeout = 0.02
        self.assert_fails(self.agreed(self.adapter), "timeout/timeout", "resolving")
        self.assertEqual((self.asked, self.server.connections), (["ollama"], 0))
        self.may_answer.set()
        self.adapter.timeout = PATIENCE
        self.assertEqual(outcome(self.agreed(self.adapter)), "Tagus")

    def test_a_burst_shares_one_look_up_which_outlives_the_caller_who_began_it(self):
        async def burst():
            first, *rest = [
                asyncio.create_task(acall("acomplete", self.adapter, "scripted", ASK)) for _ in range(51)
            ]
            await asyncio.sleep(0)
            first.cancel()
            await asyncio.wait([first])
            self.may_answer.set()
            return await asyncio.gather(*rest)

        self.assertEqual(list(map(outcome, asyncio.run(burst()))), ["Tagus"] * 50)
        self.assertEqual(self.asked, ["ollama"])

    def test_no_answer_is_kept_for_a_later_connection(self):
        self.may_answer.set()
        self.assertEqual(outcome(self.agreed(self.adapter, ("acomplete", "astream"))), "Tagus")
        self.assertEqual(len(self.asked), 2)

    def test_a_program_that_can_start_no_thread_still_resolves(self):
        self.may_answer.set()
        with mock.patch("adapter_wire.http.resolver.Thread") as thread:
            thread.return_value.start.side_effect = RuntimeError("can't start new thread")
            self.assertEqual(outcome(self.agreed(self.adapter)), "Tagus")
