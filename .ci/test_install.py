"""The package as users get it: from a wheel and from a git URL, in clean venvs outside the checkout.

Run by .ci/run with the dev tools' Python. The git URL installs the last commit.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from lab import servers
from tests.released.test_names import NAMES

ROOT = Path(__file__).resolve().parent.parent
MODEL = "smollm2-135m"
CONTRACT = """import unittest
from adapter_tools.contract import Contract
class MyServer(Contract, unittest.TestCase):
    recording = "wire-record.json"
"""
TYPED = """from dataclasses import dataclass
from adapters import AdapterError, ChatRequest, from_env
@dataclass
class Person:
    name: str
plain = ChatRequest("Hi")
adapter = from_env()
reveal_type(adapter.complete("model", ChatRequest("Hi", schema=Person)).data)
try:
    with adapter.stream("model", plain) as stream:
        for delta in stream:
            print(delta.thinking)
    print(stream.result.output_tokens)
except AdapterError as error:
    if error.reason == "rate_limited":
        print("later")
"""
# mypy --strict refuses an import from a package with no py.typed, and a name that is not exported.
TYPED += "".join(
    f"import {module}\nprint({module}.{name})\n" for module, names in NAMES.items() for name in names.split()
)
MISSPELT = {"thinking": "thinkng", "output_tokens": "ouput_tokens", "rate_limited": "rate_limit"}


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


class Installed(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.app = self.home / "app"
        self.bin = self.home / "venv" / "bin"
        shutil.copytree(
            ROOT / "examples" / "testing", self.app, ignore=shutil.ignore_patterns("*.json", "openai_app")
        )
        self.shell(sys.executable, "-m", "venv", self.bin.parent)

    def shell(self, *command, status=0, **variables):
        env = {
            k: v for k, v in os.environ.items() if not k.startswith(("ADAPTER_", "PYTHONPATH"))
        } | variables
        done = subprocess.run(
            command, cwd=self.app, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def use_both_commands(self):
        before = snapshot(self.bin.parent)
        with servers.ollama("ollama-0.24.0") as server:
            live = {"ADAPTER_BASE_URL": server.url, "ADAPTER_MODEL": MODEL}
            answer = json.loads(
                self.shell(self.bin / "adapters", "--max-tokens", "3", "Tell a story.", **live)
            )
            self.shell(self.bin / "record-wire", "record", **live)
            self.shell(self.bin / "python", "test_triage.py", ADAPTER_RECORD="1", **live)
        self.assertEqual((answer["finish"], answer["output_tokens"]), ("length", 3))
        self.assertRegex(self.shell(self.bin / "record-wire"), r"(\d+) of \1 cases agree")
        self.assertTrue((self.app / "contract-report.json").exists())
        self.assertEqual(snapshot(self.bin.parent), before)

    def test_from_a_git_url(self):
        self.shell(self.bin / "pip", "install", f"git+{ROOT.as_uri()}")
        self.use_both_commands()

    def install_a_wheel(self):
        self.shell(self.bin / "pip", "wheel", "--wheel-dir", self.home / "dist", ROOT)
        (wheel,) = (self.home / "dist").iterdir()  # a dependency would be a second one
        self.shell(self.bin / "pip", "install", wheel)

    def test_from_a_wheel_with_an_application_that_tests_offline(self):
        self.install_a_wheel()
        self.use_both_commands()

        # The server has stopped by now.
        (self.app / "test_server.py").write_text(CONTRACT)
        self.assertRegex(self.shell(self.bin / "python", "-m", "unittest"), r"Ran \d\d tests.*\n\nOK\n")
        (packages,) = self.bin.parent.glob("lib/*/site-packages")
        self.assertRegex(
            self.shell(sys.executable, "-m", "pytest", PYTHONPATH=str(packages)), r"= \d\d passed in"
        )

    def test_a_type_checker_passes_an_application_and_reports_each_misspelling(self):
        self.install_a_wheel()
        (self.app / "typed.py").write_text(TYPED)
        mypy = (sys.executable, "-m", "mypy", "--strict", "--python-executable", self.bin / "python")
        self.assertIn('Revealed type is "typed.Person"', self.shell(*mypy, "typed.py", "triage.py"))
        for right, wrong in MISSPELT.items():
            (self.app / f"{wrong}.py").write_text(TYPED.replace(right, wrong))
            report = self.shell(*mypy, f"{wrong}.py", status=1)
            self.assertRegex(report, rf"""error: .*["']{wrong}["']""")
            self.assertIn("Found 1 error", report)


if __name__ == "__main__":
    unittest.main()
