"""Every snippet in the README and docs/, run as it stands. Each page has a fresh copy of the project.

The model that the docs name is replaced by one of the lab's. A block that follows a `<!-- run by ... -->`
comment is left to what the comment names.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from lab import servers
from tests.support.manual import PAGES, ROOT, snippets

MODEL = "smollm2-135m-tools"
WALK_THROUGH = ROOT / "docs" / "upgrading.md"
COMMANDS = {"adapters": "adapters.py", "record-wire": "record_wire.py"}


def blocks(page, language):
    own = [each for each in snippets(page) if each.language == language and not each.run_by]
    return [each.code.replace("gemma4:e2b", MODEL) for each in own]


def without_dates(text):
    return re.sub(r"\d{4}-\d\d-\d\d", "DATE", text).split()


@unittest.skipUnless(os.environ.get("ADAPTER_LAB"), "needs a real server: run it under lab/run.py")
@unittest.skipUnless(os.environ.get("ADAPTER_LAB") == "ollama-0.24.0", "the docs show Ollama 0.24.0")
class Docs(unittest.TestCase):
    def begin_in_a_fresh_copy(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        hidden = {path.name for path in ROOT.glob(".*")} - {".ci"}
        self.folder = shutil.copytree(ROOT, home / "project", ignore=shutil.ignore_patterns(*hidden))
        for name, script in COMMANDS.items():
            (home / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "{self.folder / script}" "$@"\n')
            (home / name).chmod(0o755)
        self.env = os.environ | {
            "PATH": f"{home}:{os.environ['PATH']}",
            "OLLAMA_HOST": os.environ["ADAPTER_BASE_URL"],
            "ADAPTER_LAB": "",  # or the README's test command would start these tests again
        }

    def execute(self, *command, may_fail=False, **variables):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        self.assertTrue(may_fail or done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}")
        return done.stdout

    def test_every_snippet_runs(self):
        ran = 0
        for page in PAGES:
            commands, program = blocks(page, "sh"), blocks(page, "python")
            if page == WALK_THROUGH or not (commands or program):
                continue
            with self.subTest(str(page.relative_to(ROOT))):
                self.begin_in_a_fresh_copy()
                for code in commands:
                    self.execute("bash", "-eo", "pipefail", "-c", code)
                self.execute(sys.executable, "-c", "\n".join(program))
                ran += len(commands + program)
        self.assertGreater(ran, 15)

    def test_the_readmes_program_prints_the_same_with_no_server(self):
        self.begin_in_a_fresh_copy()
        (program,) = [each.code for each in snippets(ROOT / "README.md") if each.run_by]
        (self.folder / "notes").mkdir()
        for name, note in (("a.txt", "The meeting moved to Friday."), ("b.txt", "Buy milk.")):
            (self.folder / "notes" / name).write_text(note)
        command = (sys.executable, "-c", program.replace("gemma4:e2b", "smollm2-135m"))
        with servers.ollama() as own:
            live = self.execute(*command, ADAPTER_BASE_URL=own.url, ADAPTER_RECORD="1")
        self.assertRegex(live, r"^2 \S")
        self.assertEqual(self.execute(*command, ADAPTER_BASE_URL=own.url), live)

    def test_the_upgrade_prints_what_its_page_shows(self):
        self.begin_in_a_fresh_copy()
        (measure,) = blocks(WALK_THROUGH, "sh")
        with servers.ollama("ollama-0.12.10") as old:
            self.execute("bash", "-ec", measure, ADAPTER_BASE_URL=old.url)
        self.execute("bash", "-ec", measure.replace("old.", "new."))
        steps = "".join(blocks(WALK_THROUGH, "console")).split("$ ")[1:]
        self.assertGreater(len(steps), 3)
        for step in steps:
            command, _, shown = step.partition("\n")
            printed = self.execute("bash", "-c", command, may_fail=True)
            self.assertEqual(without_dates(printed), without_dates(shown), command)
