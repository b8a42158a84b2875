"""The fault cases provoke their faults on the lab's models. An ordinary model need not show them."""

import unittest

from adapter_tools.report import make_report
from tests.support.evidence import LLAMA, NEW, OLD, recording

REASONS = {"thinking-left-on": "empty", "tool-call-cut": "incomplete", "second-call-cut": "incomplete"}


class Faults(unittest.TestCase):
    def test_each_really_happened_on_every_server(self):
        for server in (NEW, OLD, LLAMA):
            report = make_report(recording(server))
            for name, reason in REASONS.items():
                on_each_model = [
                    {outcome.get("reason") for api, outcome in cases[name].items() if api != "agree"}
                    for cases in report.values()
                    if name in cases
                ]
                self.assertIn({reason}, on_each_model, f"{server} {name}")
