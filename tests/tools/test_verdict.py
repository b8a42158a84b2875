"""The five gates, on exchanges cut from real recordings."""

import json

from adapter_tools import cli, wire_file
from adapter_tools.cases import CASES, ask
from adapter_tools.probe.findings import Finding
from adapter_tools.recording import Recorder, Replay
from adapter_tools.verdict import judge
from adapters import OllamaChatAdapter
from tests.support import evidence
from tests.support.evidence import (
    ANTHROPIC,
    LLAMA,
    MODEL,
    NATIVE,
    NEW,
    OLD,
    OPENAI,
    cut,
    faulty,
    manifests,
    row,
)


class VerdictTest(evidence.FileTest):
    def decided(self, recording, state, gate, *required, server=NEW, formats=()):
        (verdict,) = judge(recording, manifests(server), required, formats)
        self.assertEqual((verdict.state, verdict.gate), (state, gate), verdict.why)
        return verdict


class Fixtures(VerdictTest):
    def test_a_clean_native_reply(self):
        verdict = self.decided(cut(row()), "PASS", "usage", "seed", "stop")
        self.assertEqual((verdict.required, verdict.error, verdict.expected), (("seed", "stop"), None, True))
        self.assertIn(verdict.provenance, [each.provenance for each in manifests()])

    def test_a_compatible_reply_without_usage(self):
        verdict = self.decided(cut(faulty(row(api=OPENAI), usage=None)), "PASS_USAGE_UNKNOWN", "usage")
        self.assertEqual((verdict.ending.input_tokens, verdict.ending.output_tokens), (None, None))
        self.assertTrue(verdict.expected)

    def test_an_error_after_some_chunks(self):
        verdict = self.decided(cut(killed := row("stream-killed")), "STREAM_FAILED_AFTER_PARTIAL", "terminal")
        *chunks, _ = map(json.loads, verdict.raw["body"].splitlines())
        self.assertEqual((verdict.error.status, verdict.raw), (200, killed))
        self.assertEqual(verdict.error.partial.text, "".join(chunk["message"]["content"] for chunk in chunks))

    def test_a_required_capability_that_is_unsupported_or_never_probed(self):
        self.assertFalse(self.decided(cut(row()), "UNSUPPORTED", "capability", "tools").expected)
        self.decided(cut(row()), "UNKNOWN", "capability", "thinking_off")
        self.decided(cut(row()), "UNKNOWN", "capability", "keep_alive")
        self.decided(cut(row(api=ANTHROPIC)), "UNKNOWN", "capability", "stop", server=OLD)

    def test_a_missing_model(self):
        verdict = self.decided(cut(row("missing-model")), "MODEL_NOT_FOUND", "terminal")
        self.assertEqual((verdict.error.status, verdict.error.raw), (404, verdict.raw["body"]))
        self.assertTrue(verdict.expected)

    def test_no_model_identity_or_adapter_version(self):
        whole = cut(row())
        for key, part in (("digests", "digest"), ("adapter_version", "adapter_version")):
            lacking = whole._replace(environment={k: v for k, v in whole.environment.items() if k != key})
            self.assertIn(part, self.decided(lacking, "INCOMPLETE_PROVENANCE", "provenance").why)

    def test_an_output_format_that_this_adapter_does_not_map(self):
        self.decided(cut(row(api=ANTHROPIC)), "UNSUPPORTED", "mapping", "json_schema")
        self.decided(cut(row(api=OPENAI)), "PASS", "usage", "json_schema")

    def test_a_new_capability_name(self):
        self.decided(cut(row()), "UNSUPPORTED", "mapping", "audio_output")

        class Speaking(OllamaChatAdapter):
            carries = OllamaChatAdapter.carries | {"audio_output"}

        self.decided(cut(row()), "UNKNOWN", "capability", "audio_output", formats=[Speaking])


class Gates(VerdictTest):
    def test_the_first_gate_that_fails_decides(self):
        missing = cut(row("missing-model"))
        self.decided(missing, "STALE", "provenance", "tools", "audio_output", server=OLD)
        self.decided(missing, "UNSUPPORTED", "mapping", "tools", "audio_output")
        self.assertFalse(self.decided(missing, "UNSUPPORTED", "capability", "tools").expected)

    def test_what_the_server_supports_may_still_be_unmapped(self):
        self.decided(cut(row(api=OPENAI)), "UNSUPPORTED", "mapping", "completions")

    def test_a_recording_of_another_mapping(self):
        class Revised(OllamaChatAdapter):
            mapping_version = OllamaChatAdapter.mapping_version + 1

        self.decided(cut(row()), "STALE", "mapping", formats=[Revised])
        self.decided(cut(row() | {"adapter": "other"}), "UNSUPPORTED", "mapping")

    def test_a_negative_case_that_answers_is_not_expected(self):
        self.assertFalse(self.decided(cut(row() | {"case": "missing-model"}), "PASS", "usage").expected)

    def test_a_reply_with_text_and_no_end(self):
        cut_short = faulty(row(), done=False, done_reason=None)
        self.assertFalse(self.decided(cut(cut_short), "FAILED", "terminal").expected)

    def test_a_limit_that_did_not_hold_and_no_count(self):
        whole = faulty(row("output-limit"), done_reason="stop", eval_count=None)
        self.assertFalse(self.decided(cut(whole), "FAILED", "terminal").expected)

    def test_an_unrelated_manifest_passes_nothing(self):
        self.assertFalse(self.decided(cut(row()), "UNKNOWN", "capability", server=LLAMA).expected)

    def test_partial_manifests_count_in_any_order(self):
        (measured,) = (m for m in manifests() if (m.provenance.api, m.provenance.model) == (NATIVE, MODEL))
        seed, stop, no_stop = (
            measured._replace(probes={name: Finding(state, "")})
            for name, state in (("seed", "supported"), ("stop", "supported"), ("stop", "ignored"))
        )
        for parts, state in (
            ([seed, stop], "PASS"),
            ([seed, stop, no_stop], "UNSUPPORTED"),
            ([seed, stop, no_stop._replace(observed_at="2001-01-01")], "PASS"),
        ):
            for ordered in (parts, parts[::-1]):
                self.assertEqual(judge(cut(row()), ordered, ["seed", "stop"])[0].state, state)

    def test_a_users_call_that_was_refused_is_not_expected(self):
        with Recorder(path := self.folder / "own.json", Replay(evidence.recording())) as transport:
            ask(OllamaChatAdapter(transport=transport), MODEL, CASES["image"])
        self.assertFalse(self.decided(wire_file.load(path), "UNSUPPORTED", "terminal").expected)

    def test_llama_server_is_identified_by_its_fingerprint(self):
        recording = cut(row(api=OPENAI, server=LLAMA), server=LLAMA)
        self.assertRegex(
            self.decided(recording, "PASS", "usage", server=LLAMA).provenance.digest, "^fingerprint:"
        )

    def test_a_minimal_recording(self):
        document = evidence.minimal(row())
        verdict = self.decided(wire_file.from_document(document), "INCOMPLETE_PROVENANCE", "provenance")
        self.assertEqual(verdict.why, "the recording gives no adapter_version, mapping_version")
        document["environment"]["adapter_version"] = manifests()[0].provenance.adapter_version
        self.decided(wire_file.from_document(document), "PASS", "usage", "stop")

    def test_a_users_own_recording_is_identified_by_its_look_ups(self):
        with Recorder(path := self.folder / "own.json", Replay(evidence.recording())) as transport:
            OllamaChatAdapter(transport=transport).complete(MODEL, CASES["complete"].request)
        own = wire_file.load(path)
        self.decided(own, "PASS", "usage", "stop")
        self.decided(own._replace(lookups=[]), "INCOMPLETE_PROVENANCE", "provenance")
        upgraded = {"path": "/api/version", "status": 200, "body": '{"version": "9.0.0"}'}
        self.decided(own._replace(lookups=[*own.lookups, upgraded]), "INCOMPLETE_PROVENANCE", "provenance")


class Command(VerdictTest):
    def verdict(self, path, *words, server=LLAMA):
        return self.command(cli.main, "verdict", path, "--manifest", evidence.manifest_path(server), *words)

    def test_every_committed_recording_is_as_expected(self):
        for server in (NEW, OLD, LLAMA):
            status, out, _ = self.verdict(evidence.recording_path(server), "--require", "stop", server=server)
            self.assertEqual(status, 0, out)

    def test_one_format_can_fail_the_run(self):
        path = evidence.recording_path(LLAMA)
        status, out, _ = self.verdict(path, "--require", "seed")
        self.assertEqual((status, out.count("anthropic-compatible does not map seed")), (1, 1))
        self.assertEqual(self.verdict(path, "--require", "seed", "--api", OPENAI)[0], 0)

    def test_json_has_the_error_and_the_raw_exchange(self):
        _, out, _ = self.verdict(evidence.recording_path(LLAMA), "--json", "--api", OPENAI)
        (killed,) = (each for each in map(json.loads, out.splitlines()) if each["case"] == "stream-killed")
        self.assertEqual(
            (killed["outcome"]["status"], killed["raw"]), (200, row(killed["case"], OPENAI, server=LLAMA))
        )

    def test_no_exchanges_is_never_a_pass(self):
        refused = {"rows": [], "unsent": [row("image")], "environment": evidence.recording().environment}
        for words in ([self.file({"rows": []}, "empty.json")], [self.file(refused)]):
            status, _, err = self.verdict(*words, server=NEW)
            self.assertEqual(status, 1)
            self.assertIn("no exchanges", err)
        self.assertEqual(self.verdict(evidence.recording_path(LLAMA), "--model", "other")[0], 1)
