"""The committed evidence as fixtures, and a command run in this process."""

import io
import json
import os
import tempfile
import unittest
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from unittest import mock

from adapter_tools import manifest, wire_file

ROOT = Path(__file__).parents[2]
NATIVE, OPENAI, ANTHROPIC = "ollama-native", "openai-compatible", "anthropic-compatible"
MODEL = "smollm2-135m"
NEW, OLD, LLAMA = "ollama-0.24.0", "ollama-0.12.10", "llama-server"


def recording_path(server=NEW):
    return ROOT / ("wire-record.json" if server == NEW else f"evidence/{server}.recording.json")


def manifest_path(server=NEW):
    return ROOT / f"evidence/{server}.manifest.json"


@cache
def recording(server=NEW):
    return wire_file.load(recording_path(server))


@cache
def manifests(server=NEW):
    return manifest.load(manifest_path(server))


def row(case="complete", api=NATIVE, model=MODEL, server=NEW):
    """A copy of one real entry."""
    entries = (*recording(server).rows, *recording(server).unsent)
    return next(dict(e) for e in entries if (e["case"], e["adapter"], e["model"]) == (case, api, model))


def cut(*entries, server=NEW):
    """The real recording, with only these entries."""
    rows, unsent = ([e for e in entries if ("status" in e) is sent] for sent in (True, False))
    return recording(server)._replace(rows=rows, unsent=unsent)


def faulty(entry, **fields):
    """A real whole reply with a fault put in: top-level fields replaced, or removed by None."""
    document = {
        key: value for key, value in (json.loads(entry["body"]) | fields).items() if value is not None
    }
    return entry | {"body": json.dumps(document), "chunks": ""}


def minimal(*rows):
    """A recording with only the keys that every one has."""
    keys = ("model", "adapter", "case", "request", "status", "body", "client_ms")
    environment = {key: recording().environment[key] for key in ("python", "platform", "ollama", "digests")}
    return {"environment": environment, "rows": [{key: each[key] for key in keys} for each in rows]}


class FileTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("ADAPTER_", "OLLAMA_", "NO_COLOR"))}
        self.enterContext(mock.patch.dict(os.environ, kept, clear=True))

    def file(self, document, name="file.json"):
        (path := self.folder / name).write_text(json.dumps(document))
        return path

    def command(self, main, *words):
        """The exit status, stdout and stderr."""
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = main(list(map(str, words)))
        return status, out.getvalue(), err.getvalue()
