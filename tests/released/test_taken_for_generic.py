"""A program's recording of a server that 0.1.0 took for generic still replays, though it has a profile now.

The files were written by the Recorder of 0.1.0, from the lab's servers, for the calls that are made here.
"""

import json
import tempfile
import unittest
from pathlib import Path

from adapter_tools.recording import Recorder, Replay
from adapters import ADAPTERS, ChatRequest
from tests.support.scripted import ScriptedServer

FOLDER = Path(__file__).with_name("taken-for-generic")
TURNS = (("system", "Be brief."), ("user", "What is the capital of France?"))


class TakenForGeneric(unittest.TestCase):
    def test_each_call_gets_its_recorded_reply(self):
        for name in ("vllm", "litellm", "llama-cpp-python", "transformers"):
            replay = Replay(FOLDER / f"{name}.json")
            self.assertTrue(replay.recording.rows)
            for row in replay.recording.rows:
                turns = TURNS if row["adapter"] == "openai-compatible" else TURNS[1:]
                request = ChatRequest(
                    turns, 80, temperature=0.5, stop="France" if name == "transformers" else ()
                )
                with self.subTest(name, api=row["adapter"]):
                    reply = ADAPTERS[row["adapter"]](transport=replay).complete("smollm2-135m", request)
                    self.assertEqual(reply.evidence.server, "generic")
                    self.assertIn(json.dumps(reply.text, ensure_ascii=False), row["body"])

    def test_a_scripted_host_replays_with_the_profile_that_it_was_recorded_with(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "recording.json")

        def ask(transport, server):
            url = "https://api.deepseek.com"
            adapter = ADAPTERS["openai-compatible"](
                url, allow_remote=True, server=server, transport=transport
            )
            return adapter.complete("m", ChatRequest("Hi")).evidence.server

        for recorded_as, expected in (("generic", "generic"), ("auto", "deepseek")):
            with Recorder(path, ScriptedServer()) as recorder:
                ask(recorder, recorded_as)
            self.assertEqual(ask(Replay(path), "auto"), expected)
