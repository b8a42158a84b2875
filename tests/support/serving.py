"""`record-wire serve`, run as a user runs it."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .loopback import PATIENCE

ROOT = Path(__file__).parents[2]


class Serving:
    """Has `url` inside its `with`, and `status` and `said`, its stderr, afterwards."""

    def __init__(self, *words, stop=signal.SIGTERM):
        self._command = [sys.executable, ROOT / "record_wire.py", "serve", *words]
        self._stop = stop

    def __enter__(self):
        self._log = tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, stderr=self._log, text=True)
        self.url = self._process.stdout.readline().strip()
        return self

    def __exit__(self, *exception):
        with self._process as process, self._log as log:
            try:
                if self.url:
                    process.send_signal(self._stop)
                self.status = process.wait(PATIENCE)
            finally:
                process.kill()
            log.seek(0)
            self.said = log.read()
