"""Manifests side by side, and the copy of that in the docs."""

import os
import sys
from unittest import mock

from adapter_tools import cli, matrix
from adapter_tools.cli.matrix import for_markdown, for_people
from adapter_tools.probe.catalogue import PROBES
from adapter_tools.probe.findings import Finding
from lab import record
from tests.support import evidence
from tests.support.evidence import LLAMA, MODEL, NEW, OLD, manifest_path


def relabelled(**parts):
    first = evidence.manifests(LLAMA)[0]
    return first._replace(provenance=first.provenance._replace(**parts))


class Matrix(evidence.FileTest):
    def test_markdown_when_piped(self):
        files = map(manifest_path, (OLD, NEW))
        status, out, _ = self.command(cli.main, "matrix", *files, "--model", MODEL, "--probe", "logprobs")
        header, _, logprobs = (line for line in out.splitlines() if line.startswith("|"))
        self.assertTrue(out.startswith("5 probes: 2 good, 3 ignored.\n"))
        self.assertEqual(status, 0)
        self.assertTrue(header.startswith(f"| {MODEL} | ollama 0.12.10 native | ollama 0.12.10 openai |"))
        self.assertEqual(logprobs, "| logprobs | ignored | ignored | supported | supported | ignored |")

    def test_colours_on_a_terminal(self):
        with mock.patch.object(sys, "stdout", mock.Mock(isatty=lambda: True)):
            shown = for_people([relabelled(server_version="\x1b]0;title\x07")])
        self.assertIn("\x1b[32msupported\x1b[0m", shown)
        self.assertNotIn("\x1b]", shown)

    def test_a_terminal_gets_every_column_and_no_wrapped_line(self):
        measured = [*evidence.manifests(OLD), *evidence.manifests(NEW)]
        for width in (60, 80, 100):
            os.environ.update(COLUMNS=str(width), NO_COLOR="1")
            lines = for_people(measured).splitlines()
            self.assertLessEqual(max(map(len, lines)), width)
            cells = [cell for line in lines if line.startswith("max_tokens ") for cell in line.split()[1:]]
            self.assertEqual(len(cells), len(measured))

    def test_server_text_stays_text_in_markdown(self):
        hostile = relabelled(server_version="a|b\n<i>[x](http://www.y) _z_ \\")
        header, _, row = matrix.markdown([hostile._replace(probes={"`p`": Finding("unknown", "")})]).split(
            "\n"
        )
        self.assertIn(r"a\|b \<i\>\[x\](http\://www\.y) \_z\_ \\ ", header)
        self.assertEqual(row, r"| \`p\` | unknown |")

    def test_columns_can_be_told_apart(self):
        header = matrix.markdown([relabelled(digest="aaa"), relabelled(digest="bbb")]).split("\n")[0]
        self.assertRegex(header, r"aaa \| .* bbb \|$")

    def test_a_filter_that_matches_nothing_is_an_error(self):
        status, _, err = self.command(cli.main, "matrix", manifest_path(LLAMA), "--model", "other")
        self.assertEqual(
            (status, err), (1, f"request: there is no probed model named other; choose from {MODEL}\n")
        )
        self.assertIn(
            "did you mean seed", self.command(cli.main, "matrix", manifest_path(), "--probe", "sead")[2]
        )

    def test_a_model_and_its_latest_tag_share_a_table(self):
        both = [relabelled(), relabelled(model=f"{MODEL}:latest", server_version="2")]
        self.assertEqual(for_people(both).splitlines().count(MODEL), 1)
        self.assertEqual(
            self.command(cli.main, "matrix", manifest_path(), "--model", f"{MODEL}:latest")[0], 0
        )

    def test_a_reason_stays_text_in_markdown_wherever_it_is_wrapped(self):
        hostile = relabelled()._replace(probes={"n": Finding("rejected", "<b> " + "- 1. " * 40)})
        reason = for_markdown([hostile]).split("\n\n")[3]
        self.assertTrue(reason.startswith(r"- n is rejected: \<b\>"))
        self.assertNotRegex(reason, r"\n *(-|1\.)")

    def test_the_docs_are_current(self):
        page = record.PAGE.read_text("utf-8")
        self.assertEqual(page, record.page_with_matrix(), "run `python3 lab/record.py manifests`")
        self.assertEqual([name for name in PROBES if f"`{name}`" not in page], [])
