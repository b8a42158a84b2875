"""The lab's download checks and first-run messages. No model, and no network beyond loopback."""

import hashlib
import io
import os
import subprocess
import sys
import tempfile
import threading
import unittest
import venv
from contextlib import redirect_stderr
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

from lab import LabError, download

RUN = Path(__file__).resolve().parent.parent / "lab" / "run.py"
WEIGHTS = b"pretend weights"
SNAPSHOT = download.Snapshot(
    "owner/model", "abc123", (download.File("weights", len(WEIGHTS), hashlib.sha256(WEIGHTS).hexdigest()),)
)


class DownloadTest(unittest.TestCase):
    def setUp(self) -> None:
        self.cache = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, ADAPTER_LAB_CACHE=str(self.cache), no_proxy="*"))
        self.enterContext(redirect_stderr(io.StringIO()))
        self.status, self.body = 200, WEIGHTS
        self.requested: list[str] = []
        test = self

        class Hub(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                test.requested.append(self.path)
                self.send_response(test.status)
                self.send_header("Content-Length", str(len(WEIGHTS)))
                self.end_headers()
                self.wfile.write(test.body)

        server = self.enterContext(HTTPServer(("127.0.0.1", 0), Hub))
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        self.addCleanup(server.shutdown)
        self.hub = f"http://127.0.0.1:{server.server_port}"

    def fetch(self) -> bytes:
        return (download.fetch(SNAPSHOT, self.hub) / "weights").read_bytes()

    def assert_refused_and_not_cached(self, message: str) -> None:
        with self.assertRaisesRegex(LabError, message):
            self.fetch()
        self.assertEqual(list(self.cache.rglob("weights")), [])
        self.status, self.body = 200, WEIGHTS
        self.assertEqual(self.fetch(), WEIGHTS)

    def test_downloads_the_pinned_revision_once(self) -> None:
        self.assertEqual([self.fetch(), self.fetch()], [WEIGHTS, WEIGHTS])
        self.assertEqual(self.requested, ["/owner/model/resolve/abc123/weights"])

    def test_refuses_other_bytes_of_the_right_size(self) -> None:
        self.body = WEIGHTS.upper()
        self.assert_refused_and_not_cached("sha256")

    def test_refuses_a_download_that_was_cut(self) -> None:
        self.body = WEIGHTS[:4]
        self.assert_refused_and_not_cached("4 bytes instead of 15")

    def test_names_an_http_error(self) -> None:
        self.status = 404
        self.assert_refused_and_not_cached("cannot download .*404")


class FirstRunTest(unittest.TestCase):
    def test_without_ollama_or_micromamba_one_line_says_what_to_install(self) -> None:
        empty = self.enterContext(tempfile.TemporaryDirectory())
        lab = subprocess.run(
            [sys.executable, RUN, "--", sys.executable, "--version"],
            env={**os.environ, "PATH": empty, "ADAPTER_LAB_CACHE": empty},
            capture_output=True,
            text=True,
        )
        self.assertEqual((lab.returncode, lab.stdout), (1, ""))
        self.assertRegex(lab.stderr, r"\Alab: .*ollama\.com/download.*micromamba.*\n\Z")

    def test_a_server_that_the_user_has_not_installed_is_named_and_not_installed(self) -> None:
        empty = Path(self.enterContext(tempfile.TemporaryDirectory()))
        venv.create(empty / "bare")
        for python in (empty / "bare/bin/python", empty / "missing"):
            lab = subprocess.run(
                [sys.executable, RUN, "--server", "vllm", "--", sys.executable, "--version"],
                env={
                    **os.environ,
                    "ADAPTER_LAB_PYTHON": str(python),
                    "ADAPTER_LAB_CACHE": str(empty / "cache"),
                },
                capture_output=True,
                text=True,
            )
            self.assertEqual((lab.returncode, lab.stdout, (empty / "cache").exists()), (1, "", False))
            self.assertRegex(lab.stderr, r"\Alab: found no vllm: .*ADAPTER_LAB_PYTHON.*\n\Z")
