"""Recordings and manifests that 0.1.0 wrote still open, replay and judge.

Nothing here depends on the version, on which look-ups are sent, or on the wording of an error.
"""

import hashlib
import json
import unittest

from adapter_tools import manifest, wire_file
from adapter_tools.cases import CASES, ask
from adapter_tools.contract import Contract
from adapter_tools.recording import Replay
from adapter_tools.report import make_report, outcome_of
from adapter_tools.verdict import judge
from adapters import ADAPTERS
from tests.support.released import RELEASED

OLLAMA = RELEASED / "wire-record.json"
OLD_OLLAMA = RELEASED / "evidence" / "ollama-0.12.10.recording.json"
LLAMA_SERVER = RELEASED / "evidence" / "llama-server.recording.json"
MANIFEST_OF = {
    OLLAMA: RELEASED / "evidence" / "ollama-0.24.0.manifest.json",
    OLD_OLLAMA: RELEASED / "evidence" / "ollama-0.12.10.manifest.json",
    LLAMA_SERVER: RELEASED / "evidence" / "llama-server.manifest.json",
}


def stored(path):
    return json.loads(path.read_bytes())


def unworded(value):
    """A report, or a part of one, without its errors' messages."""
    if not isinstance(value, dict):
        return value
    return {key: unworded(each) for key, each in value.items() if not (key == "message" and "error" in value)}


class Copies(unittest.TestCase):
    def test_they_are_still_the_released_bytes(self):
        files = sorted(path for path in RELEASED.rglob("*") if path.suffix in (".py", ".json"))
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
        self.assertEqual(
            digest[:16], "11ebd6718a103456", "change the code to suit these files, and never the files"
        )


class Recordings(unittest.TestCase):
    maxDiff = None

    def test_they_open_whole(self):
        for path in (OLLAMA, *RELEASED.rglob("*recording.json")):
            document, recording = stored(path), wire_file.load(path)
            self.assertLessEqual(document["environment"].items(), recording.environment.items())
            for section in ("rows", "unsent", "lookups"):
                for written, read in zip(document[section], getattr(recording, section), strict=True):
                    self.assertEqual({key: read.get(key) for key in written}, written, path.name)

    def test_the_report_is_the_released_one(self):
        released = stored(RELEASED / "contract-report.json")
        self.assertEqual(unworded(make_report(wire_file.load(OLLAMA))), unworded(released))

    def test_each_call_ends_through_replay_as_it_did(self):
        for path in MANIFEST_OF:
            recording = wire_file.load(path)
            report = make_report(recording)
            for entry in (*recording.rows, *recording.unsent):
                model, case, api = entry["model"], entry["case"], entry["adapter"]
                with self.subTest(path.name, model=model, case=case, api=api):
                    replay = Replay(recording._replace(rows=[entry] if "status" in entry else []))
                    adapter = ADAPTERS[api](replay.base_url, server=replay.server, transport=replay)
                    outcome = outcome_of(ask(adapter, model, CASES[case]))
                    self.assertEqual(outcome.get("reason"), entry.get("reason"), outcome)
                    self.assertLessEqual(outcome.items(), report[model][case][api].items())


class OnOllama(Contract, unittest.TestCase):
    recording = OLLAMA


class OnOldOllama(Contract, unittest.TestCase):
    recording = OLD_OLLAMA


class OnLlamaServer(Contract, unittest.TestCase):
    recording = LLAMA_SERVER


class Manifests(unittest.TestCase):
    def test_they_open_whole(self):
        for path in (*MANIFEST_OF.values(), RELEASED / "evidence" / "llama-server-ctx256.manifest.json"):
            for written, read in zip(stored(path)["manifests"], manifest.load(path), strict=True):
                probes = {name: {"state": f.state, "evidence": f.evidence} for name, f in read.probes.items()}
                found = read.provenance._asdict() | {"observed_at": read.observed_at, "probes": probes}
                self.assertEqual({key: found[key] for key in written}, written, path.name)

    def states(self, recording, manifests, case, *required):
        verdicts = judge(wire_file.load(recording), manifest.load(manifests), required)
        return {each.state for each in verdicts if (each.case, each.raw["model"]) == (case, "smollm2-135m")}

    def test_they_pass_their_own_recordings(self):
        for recording, manifests in MANIFEST_OF.items():
            self.assertEqual(self.states(recording, manifests, "stop", "stop"), {"PASS"})
            verdicts = judge(wire_file.load(recording), manifest.load(manifests))
            self.assertEqual([(each.case, each.why) for each in verdicts if not each.expected], [])

    def test_they_fail_what_they_failed(self):
        self.assertEqual(self.states(OLLAMA, MANIFEST_OF[OLLAMA], "complete", "images"), {"UNSUPPORTED"})
        self.assertEqual(self.states(OLD_OLLAMA, MANIFEST_OF[OLLAMA], "complete"), {"STALE"})
