"""A real server gives the states in its committed manifest."""

import os
import unittest

from adapter_tools import manifest, probe
from adapters import AdapterError, from_env
from lab import servers
from lab.record import SLOTS_MODEL, SLOTS_PROBES
from tests.support import evidence
from tests.support.evidence import LLAMA, MODEL, OPENAI


@unittest.skipUnless(os.environ.get("ADAPTER_LAB"), "needs a real server: run it under lab/run.py")
class Probe(unittest.TestCase):
    def setUp(self):
        self.adapter = self.enterContext(from_env(OPENAI))
        found = self.adapter.provenance(MODEL)
        self.server = f"ollama-{found.server_version}" if found.server == "ollama" else LLAMA

    def committed(self, server=None):
        if not (path := evidence.manifest_path(server or self.server)).exists():
            self.skipTest(f"there is no {path.name}")
        return path

    def check(self, model, *names, server=None, **settings):
        expected = [m for m in manifest.load(self.committed(server)) if m.provenance.model == model]
        self.assertTrue(expected)
        for each in expected:
            with self.subTest(each.provenance.api), from_env(each.provenance.api, **settings) as adapter:
                states = {
                    name: found.state for name, found in probe.measure(adapter, model, names).probes.items()
                }
                wanted = {
                    name: found.state for name, found in each.probes.items() if not names or name in names
                }
                self.assertEqual(states, wanted)

    def test_every_probe(self):
        self.check(MODEL)

    def test_thinking_and_tools(self):
        if self.server == LLAMA:
            self.skipTest("its main model thinks and calls tools, so test_every_probe has them")
        self.check(f"{MODEL}-think", "thinking", "thinking_off")
        self.check(f"{MODEL}-tools", "tools", "tool_choice")

    def test_a_small_context(self):
        server = f"{LLAMA}-ctx256" if self.server == LLAMA else None
        url = os.environ["ADAPTER_LAB_SMALL_URL"]
        self.check(f"{MODEL}-ctx256", "tools", "context_overflow", server=server, base_url=url)

    def test_two_slots_and_embeddings(self):
        if self.server != LLAMA:
            self.skipTest("only llama-server has these flags")
        with servers.llama_server(*servers.SLOTS_FLAGS) as slots:
            self.check(SLOTS_MODEL, *SLOTS_PROBES, server=f"{LLAMA}-slots", base_url=slots.url)

    def test_a_missing_model_fails_the_run(self):
        with self.assertRaises(AdapterError) as raised:
            probe.measure(self.adapter, "absent")
        self.assertEqual(raised.exception.kind, "model_not_found")
