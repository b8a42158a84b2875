"""The example programs, recordings and manifests of 0.1.0, exactly as they were released."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASED = ROOT / "tests" / "released" / "0.1.0"


class ProgramCase(unittest.TestCase):
    """Runs a released program on today's code, in a folder of its own."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def python(self, *words, status=0, **variables):
        """What it wrote to stdout and to stderr."""
        # RECORD would have the testing example write over its released recording.
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("ADAPTER_", "OLLAMA_", "RECORD"))}
        done = subprocess.run(
            [sys.executable, *words],
            cwd=self.folder,
            env=kept | {"PYTHONPATH": str(ROOT)} | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotIn("Traceback", done.stderr)
        return done.stdout, done.stderr

    def example(self, name, *words, url, api, model, status=0):
        settings = {"ADAPTER_BASE_URL": url, "ADAPTER_API": api, "ADAPTER_MODEL": model}
        return self.python(RELEASED / "examples" / name, *words, status=status, **settings)
