"""Record once, with a server up, and from then on test with none:

python3 lab/run.py -- env ADAPTER_RECORD=1 PYTHONPATH=. python3 examples/testing/test_triage.py
PYTHONPATH=. python3 examples/testing/test_triage.py
"""

import unittest
from pathlib import Path

from triage import Triage, triage

from adapter_tools.recording import recorded
from adapter_tools.scripted import ScriptedAdapter
from adapters import AdapterError, from_env

MODEL = "smollm2-360m"
TRAFFIC = Path(__file__).with_name("triage.recording.json")


class TriageTest(unittest.TestCase):
    def test_a_real_reply(self):
        with recorded(TRAFFIC) as transport:
            queue = triage(from_env(transport=transport), MODEL, "My invoice shows a double charge.")
        self.assertIn(queue, ("billing", "technical", "other"))

    def test_the_models_choice_is_the_queue(self):
        self.assertEqual(triage(ScriptedAdapter([Triage("technical")]), MODEL, "It crashes."), "technical")

    def test_a_busy_server_is_tried_later(self):
        adapter = ScriptedAdapter([AdapterError("http", "busy", reason="unavailable")])
        self.assertEqual(triage(adapter, MODEL, "Help"), "retry later")
        self.assertEqual(adapter.requests[0].messages[-1], ("user", "Help"))


if __name__ == "__main__":
    unittest.main()
