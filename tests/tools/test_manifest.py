"""Reading manifests, and the start-up check against a real server's recorded look-ups."""

import json
import pickle

from adapter_tools import manifest, provenance
from adapter_tools.canned import CannedResponse, CannedTransport
from adapter_tools.manifest import CapabilityError, require
from adapter_tools.probe.findings import Finding
from adapter_tools.recording import Replay
from adapters import ADAPTERS, AdapterError, OpenAICompatibleAdapter
from tests.support import evidence
from tests.support.evidence import ANTHROPIC, LLAMA, MODEL, NATIVE, NEW, OLD, OPENAI, manifest_path


def adapter(api=NATIVE, server=NEW):
    """It has no chat replies, so a check that asked the model would fail."""
    return ADAPTERS[api](transport=Replay(evidence.cut(server=server)))


class StartUp(evidence.FileTest):
    def failure(self, adapter, path, *features, model=MODEL):
        with self.assertRaises(CapabilityError) as raised:
            require(adapter, model, path, *features)
        return raised.exception

    def saved(self, *manifests):
        manifest.save(path := self.folder / "saved.json", manifests)
        return path

    def test_a_match(self):
        for server, api in ((NEW, NATIVE), (OLD, NATIVE), (LLAMA, OPENAI)):
            found = require(adapter(api, server), MODEL, manifest_path(server), "seed", "context_overflow")
            self.assertEqual(found.provenance, adapter(api, server).provenance(MODEL))

    def test_a_model_and_its_latest_tag_are_one(self):
        measured = require(adapter(), MODEL, manifest_path())
        tagged = measured._replace(provenance=measured.provenance._replace(model=f"{MODEL}:latest"))
        self.assertEqual(require(adapter(), MODEL, self.saved(tagged), "seed"), tagged)
        other = measured._replace(provenance=measured.provenance._replace(model=f"{MODEL}:q4"))
        self.assertEqual(self.failure(adapter(), self.saved(other)).problem, "unknown")

    def test_a_context_and_an_overflow_that_the_adapter_guards(self):
        require(adapter(), MODEL, manifest_path(), "context_tokens")
        self.assertEqual(
            self.failure(adapter(OPENAI), manifest_path(), "context_tokens").problem, "unsupported"
        )
        measured = require(adapter(OPENAI), MODEL, manifest_path(), "context_overflow")
        cut = {"context_overflow": measured.probes["context_overflow"]}
        self.assertEqual(cut["context_overflow"].state, "ignored")
        for probes in (cut, cut | {"context_guard": Finding("unknown", "")}):
            path = self.saved(measured._replace(probes=probes))
            self.assertEqual(self.failure(adapter(OPENAI), path, "context_overflow").problem, "unsupported")

    def test_a_field_for_extra_needs_only_the_server(self):
        found = require(adapter(), MODEL, manifest_path(), "top_k")
        self.assertEqual(found.probes["top_k"].state, "supported")

    def test_unsupported(self):
        error = self.failure(adapter(), manifest_path(), "thinking_off", "tools", "images")
        self.assertEqual((error.problem, error.names), ("unsupported", ("tools", "images")))
        self.assertRegex(str(error), "^unsupported: tools is rejected .* images is ignored")
        self.assertEqual(str(pickle.loads(pickle.dumps(error))), str(error))

    def test_what_the_adapter_would_refuse_is_unsupported_whatever_the_server_does(self):
        measured = require(adapter(ANTHROPIC), MODEL, manifest_path())
        path = self.saved(measured._replace(probes={"seed": Finding("supported", "")}))
        self.assertIn("does not map seed", str(self.failure(adapter(ANTHROPIC), path, "seed")))

    def test_unknown(self):
        for name, why in (
            ("thinking_off", "no thinking"),
            ("teleport", "never probed"),
            ("schema", "json_schema"),
        ):
            self.assertRegex(str(self.failure(adapter(), manifest_path(), name)), f"^unknown: .*{why}")
        self.assertIn("has no manifest for", str(self.failure(adapter(ANTHROPIC), manifest_path(OLD))))

    def test_stale_names_the_part_that_moved(self):
        self.assertRegex(str(self.failure(adapter(), manifest_path(OLD))), "^stale: .*0.12.10 -> 0.24.0")
        measured = require(adapter(), MODEL, manifest_path())
        others = {"server": "x", "digest": "0" * 64, "adapter_version": "0.0", "mapping_version": 0}
        for part, value in others.items():
            other = measured._replace(provenance=measured.provenance._replace(**{part: value}))
            error = self.failure(adapter(), self.saved(other))
            self.assertEqual((error.problem, error.names), ("stale", (part,)))

    def test_one_file_can_hold_both_sides_of_an_upgrade(self):
        path = self.saved(*evidence.manifests(OLD), *evidence.manifests(NEW))
        versions = [require(adapter(server=s), MODEL, path).provenance.server_version for s in (OLD, NEW)]
        self.assertEqual(versions, ["0.12.10", "0.24.0"])

    def test_a_server_with_no_identity_must_be_accepted_by_name(self):
        generic = OpenAICompatibleAdapter(transport=CannedTransport(lambda request: CannedResponse(404, [])))
        measured = manifest.Manifest(provenance.live(generic, MODEL), "2026-01-01", {})
        error = self.failure(generic, path := self.saved(measured))
        self.assertEqual((error.problem, error.names), ("unknown", ("server_version", "digest")))
        self.assertEqual(require(generic, MODEL, path, allow_unidentified=True), measured)

    def test_a_scripted_outage_is_not_a_capability_error(self):
        down = OpenAICompatibleAdapter(transport=CannedTransport(lambda request: CannedResponse(503, [])))
        with self.assertRaises(AdapterError):
            require(down, MODEL, manifest_path())


class Files(evidence.FileTest):
    def test_saving_what_was_loaded_changes_nothing(self):
        manifest.save(path := self.folder / "copy.json", evidence.manifests(LLAMA))
        self.assertEqual(path.read_bytes(), manifest_path(LLAMA).read_bytes())

    def test_a_wrong_file_is_named_with_its_cause(self):
        entry = json.loads(manifest_path(LLAMA).read_bytes())["manifests"][0]
        for document, cause in (
            ([], "not a manifest"),
            ({"rows": []}, "it is a recording"),
            ({"format_version": 2, "other": []}, "format 2"),
            ({"manifests": []}, "at least one"),
            ({"manifests": [7]}, "not an object"),
            ({"manifests": [entry, {}]}, r"manifests\[1\] has no api"),
            ({"manifests": [entry | {"mapping_version": True}]}, "mapping_version of the wrong type"),
            ({"manifests": [entry | {"probes": {"n": "supported"}}]}, "without a state"),
            ({"manifests": [entry | {"probes": {"n": {"state": "yes", "evidence": ""}}}]}, "state 'yes'"),
        ):
            with self.subTest(cause), self.assertRaisesRegex(ValueError, f"file.json .*{cause}"):
                manifest.load(self.file(document))
