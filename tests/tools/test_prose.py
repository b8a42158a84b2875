"""The reports fit 80 columns, open with a summary, give a failure's reason and end with a legend."""

import os

import record_wire
from adapter_tools import cli
from adapter_tools.cli.matrix import for_people
from adapter_tools.cli.prose import wrapped
from tests.support import evidence
from tests.support.evidence import NEW, OLD, manifest_path, recording_path


class Reports(evidence.FileTest):
    def setUp(self):
        super().setUp()
        os.environ["COLUMNS"] = "80"

    def check(self, text, summary, reason, term):
        self.assertEqual([line for line in text.splitlines() if len(line) > 80], [])
        self.assertRegex(text.splitlines()[0], summary)
        body, _, legend = text.partition("\nLegend:\n")
        self.assertIn(reason, " ".join(body.split()))
        self.assertIn(f"  {term}: ", legend)

    def test_verdict(self):
        _, out, _ = self.command(cli.main, "verdict", recording_path(), "--manifest", manifest_path(OLD))
        self.check(out, r"^FAIL: \d+ of \d+ exchanges", "server_version 0.12.10 -> 0.24.0", "STALE")

    def test_diff(self):
        _, out, _ = self.command(record_wire.main, "diff", manifest_path(NEW), manifest_path(OLD))
        self.check(out, r"^FAIL: \d+ regressions", "Why: the reply has no logprobs", "REGRESSION")

    def test_probe_and_matrix(self):
        shown = for_people([*evidence.manifests(OLD), *evidence.manifests(NEW)])
        self.check(shown, r"^\d+ probes: \d+ good", "n is ignored: asked for 2 choices and got 1", "ignored")

    def test_no_word_is_split_and_no_escape_gets_through(self):
        words = ["smollm2-135m-tools"] * 9 + ["x" * 90]
        self.assertEqual(wrapped(" ".join(words), 4).split(), words)
        self.assertNotIn("\x1b", wrapped("a \x1b[2J"))
