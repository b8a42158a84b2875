"""Record one ordinary model, report on it and run the contract suite, in a copy of the project."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tests.support.evidence import ROOT
from tests.support.live import LAB, PLAIN, LiveCase


class OwnRecording(LiveCase):
    @unittest.skipUnless(LAB == "ollama-0.24.0", "test_contract.py expects all three formats")
    def test_it_passes_the_contract_and_the_gate(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        folder = shutil.copytree(ROOT, home / "project", ignore=shutil.ignore_patterns(".*"))
        required = ("seed", "top_p", "context_tokens", "context_overflow")
        probes = "".join(f" --probe {name}" for name in (*required, "context_guard"))
        judge = f"adapters.py verdict wire-record.json --manifest own.json --model {PLAIN}:latest"
        for command in (
            "record_wire.py record",
            "record_wire.py",
            "-m unittest test_contract.py",
            f"adapters.py probe --model {PLAIN}:latest --out own.json {probes}",
            f"{judge} --api ollama-native --require {' '.join(required)}",
            f"{judge} --require context_overflow",
        ):
            done = subprocess.run(
                [sys.executable, *command.split()],
                cwd=folder,
                env=os.environ | {"ADAPTER_MODEL": PLAIN},
                capture_output=True,
                text=True,
            )
            self.assertEqual(done.returncode, 0, f"{command}\n{done.stdout}\n{done.stderr}")
