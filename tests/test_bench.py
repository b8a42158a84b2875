"""The benchmark's quick form, with nothing installed. What it produces is checked, and its times are not."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from bench import run, tables, works
from bench.clients import FLOOR, FORMATS, NATIVE, OURS, SDK_OF, Entrant, entrants
from bench.results import Result

ROOT = Path(__file__).parent.parent
SECTIONS = [name for name, section in run.SECTIONS.items() if not section.uses_lab]


def with_peers(figures, times):
    """Made-up peers that cost so many `times` what this library does."""
    return {
        work: samples
        | {
            Entrant(SDK_OF[api], api).title: {"value": times * samples[ours]["value"]}
            for api in FORMATS
            if (ours := Entrant(OURS, api).title) in samples
        }
        for work, samples in figures.items()
    }


@unittest.skipUnless(os.name == "posix", "the benchmark needs a POSIX system")
class QuickForm(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cache = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))

        def measure(section):
            command = [sys.executable, ROOT / "bench" / "run.py", section, "--quick", "--only", OURS, FLOOR]
            env = os.environ | {"ADAPTER_BENCH_CACHE": str(cache)}
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
            if done.returncode:
                raise AssertionError(done.stderr)
            return Result(**json.loads((cache / "results" / f"{section}.json").read_bytes()))

        with ThreadPoolExecutor(len(SECTIONS)) as pool:  # most of the time goes in waiting
            cls.results = dict(zip(SECTIONS, pool.map(measure, SECTIONS), strict=True))
        cls.growth = cls.results.pop("scaling").data
        cls.figures = {work: each for result in cls.results.values() for work, each in result.data.items()}

    def test_every_work_is_measured_on_every_format(self):
        everyone = {entrant.title for entrant in entrants([OURS, FLOOR])}
        fewer = {
            works.COMMAND: {entrant.title for entrant in entrants([OURS])},
            works.IMPORTS: {entrant.title for entrant in entrants([FLOOR])},
            works.IMPORTS_MEMORY: {entrant.title for entrant in entrants([FLOOR])},
            works.VECTORS: {title for title in everyone if "Anthropic" not in title},
        }
        for work in set(works.WORKS) - {works.LIVE_SHORT, works.LIVE_LONG}:
            with self.subTest(work.title):
                self.assertEqual(set(self.figures[work.title]), fewer.get(work, everyone))
                self.assertGreater(min(each["value"] for each in self.figures[work.title].values()), 0)

    def test_a_spaced_call_shares_no_look_up(self):
        for entrant in entrants([OURS, FLOOR]):
            is_guarded = entrant.client == OURS and entrant.guise == "Ollama"
            requests = self.figures[works.SPACED_CALL.title][entrant.title]["requests"]
            self.assertEqual(requests, 3 if is_guarded else 1, entrant.title)

    def test_the_large_prompt_is_checked_on_the_formats_that_would_cut_it(self):
        for api in FORMATS:
            requests = self.figures[works.LARGE_CALL.title][Entrant(OURS, api).title]["requests"]
            self.assertEqual(requests, 3 if api == NATIVE else 4, api)

    def test_each_kind_of_input_is_scaled(self):
        for kind in ("OpenAI dicts", "Anthropic dicts", "MCP tools", "Logprobs", "embeddings", "serve"):
            self.assertTrue(
                [row for row in self.growth if kind in row and self.growth[row][NATIVE][0] > 0], kind
            )

    def test_a_target_is_met_or_missed_by_its_ratio(self):
        for times, cell in ((4.6, r"4\.6x met"), (4.4, r"\*\*4\.4x missed")):
            printed = tables.targets(with_peers(self.figures, times))
            self.assertRegex(printed, rf"Small call, spaced +\| 4\.5x faster +\| {cell}")

    def test_writing_fills_in_the_pages_and_the_chart(self):
        docs = shutil.copytree(ROOT / "docs", Path(self.enterContext(tempfile.TemporaryDirectory())) / "docs")
        run.write(
            {name: each._replace(data=with_peers(each.data, 77)) for name, each in self.results.items()}, docs
        )
        page = (docs / "benchmarks.md").read_text("utf-8")
        for work in (works.SMALL_CALL, works.SPACED_CALL, works.FIRST_ANSWER):
            self.assertRegex(page, rf"\| {work.title} +\| \*\*77\.0x\*\*")
        self.assertIn("quick run", page)
        self.assertEqual(re.findall(r"\|[^|\n]*\b(?:met|missed)\b", page), [])
        details = (docs / "contributing" / "benchmarks.md").read_text("utf-8")
        self.assertIn("77x met", details)
        for name in run.SECTIONS:
            self.assertIn(f"<!-- /{name} -->", details)
        labels = set(ElementTree.parse(docs / "benchmarks.svg").getroot().itertext())
        self.assertLessEqual({work.title for work in works.CHARTED}, labels)
