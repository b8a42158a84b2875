"""What moved between two manifests or two recordings."""

import json

import record_wire
from adapter_tools import diff, wire_file
from adapter_tools.probe.findings import Finding
from tests.support import evidence
from tests.support.evidence import LLAMA, MODEL, NATIVE, NEW, OLD, cut, faulty, manifest_path, row


def kinds(found):
    return [change.kind for change in found.changes]


def with_states(model=MODEL, **states):
    first = evidence.manifests(LLAMA)[0]
    probes = {name: Finding(state, f"evidence for {model}") for name, state in states.items()}
    return [first._replace(provenance=first.provenance._replace(model=model), probes=probes)]


class Manifests(evidence.FileTest):
    def test_the_upgrade_gains_and_the_way_back_regresses(self):
        status, out, _ = self.command(record_wire.main, "diff", manifest_path(OLD), manifest_path(NEW))
        self.assertEqual(status, 0, out)
        self.assertRegex(
            out, r"server_version 0.12.10 -> 0.24.0(?s:.*)improved logprobs: ignored -> supported"
        )
        status, out, _ = self.command(record_wire.main, "diff", manifest_path(NEW), manifest_path(OLD))
        self.assertEqual(status, 1)
        self.assertRegex(out, r"anthropic-compatible\n  REGRESSION \(all\): present -> absent")

    def test_each_probe_says_what_is_good(self):
        for name, old, new, kind in (
            ("seed", "supported", "rejected", "REGRESSION"),
            ("seed", "supported", "unknown", "REGRESSION"),
            ("seed", "ignored", "rejected", "changed"),
            ("context_overflow", "rejected", "ignored", "REGRESSION"),
            ("context_overflow", "ignored", "rejected", "improved"),
            ("from_a_later_release", "supported", "ignored", "REGRESSION"),
        ):
            found = diff.of_manifests(with_states(**{name: old}), with_states(**{name: new}))
            self.assertEqual(kinds(found), [kind], (name, old, new))

    def test_a_good_probe_that_is_gone(self):
        found = diff.of_manifests(with_states(seed="supported", n="ignored"), with_states(stop="ignored"))
        self.assertEqual(kinds(found), ["REGRESSION", "changed", "added"])

    def test_one_model_against_another(self):
        found = diff.of_manifests(with_states("a", seed="supported"), with_states("b", seed="supported"))
        self.assertEqual(found, (["model a -> b"], []))

    def test_what_cannot_be_paired_is_an_error(self):
        with self.assertRaisesRegex(ValueError, "in common"):
            diff.of_manifests(with_states("a") + with_states("b"), with_states("c"))
        with self.assertRaisesRegex(ValueError, "two manifests"):
            diff.of_manifests(with_states() * 2, with_states())

    def test_a_model_and_its_latest_tag_are_one(self):
        others = with_states("other", seed="supported")
        sides = (with_states(model, seed="supported") + others for model in ("a", "a:latest"))
        self.assertEqual(diff.of_manifests(*sides), ([], []))


class Narrowing(evidence.FileTest):
    def rolled_back(self, *words, path=manifest_path):
        return self.command(record_wire.main, "diff", path(NEW), path(OLD), *words)

    def test_by_model_format_and_probe_as_json(self):
        status, out, _ = self.rolled_back(
            "--model", f"{MODEL}:latest", "--api", NATIVE, "--probe=logprobs", "--json"
        )
        change = {"kind": "regression", "model": MODEL, "api": NATIVE, "name": "logprobs"}
        change |= {"old": "supported", "new": "ignored", "why": "the reply has no logprobs"}
        expected = {"regressions": 1, "moved": ["server_version 0.24.0 -> 0.12.10"], "changes": [change]}
        self.assertEqual((status, json.loads(out)), (1, expected))

    def test_only_what_is_kept_decides_the_exit(self):
        self.assertEqual(self.rolled_back("--api", NATIVE, "--probe", "seed")[0], 0)
        self.assertEqual(self.rolled_back("--probe", "n")[0], 0)  # the format that is gone never had it
        self.assertEqual(self.rolled_back("--probe", "stop")[0], 1)
        chosen = "--api", NATIVE, "--case", "missing-model"
        self.assertEqual(self.rolled_back(*chosen, path=evidence.recording_path)[0], 0)

    def test_a_choice_that_keeps_nothing_is_no_pass(self):
        for words, cause in (
            (["--probe", "logprob"], "did you mean logprobs"),
            (["--model", "smollm-135m"], f"did you mean {MODEL}"),
            (["--api", "olama-native"], f"did you mean {NATIVE}"),
            (["--api", NATIVE, "--probe", "n"], "neither file has"),
        ):
            status, out, err = self.rolled_back(*words)
            self.assertEqual((status, out), (1, ""))
            self.assertIn(cause, err)


class Recordings(evidence.FileTest):
    def moved(self, old, new):
        """Through minimal recordings, where only the replies can show anything."""
        sides = (evidence.minimal(entry | {"case": old["case"], "model": MODEL}) for entry in (old, new))
        return kinds(diff.of_recordings(*map(wire_file.from_document, sides)))

    def test_the_two_ollamas(self):
        found = diff.of_files(evidence.recording_path(OLD), evidence.recording_path(NEW))
        self.assertEqual(found.moved, ["server_version 0.12.10 -> 0.24.0"])
        # Whether a reply ends just before its limit depends on the wording that was recorded.
        self.assertEqual([each for each in found.regressions if each.new != "finish length"], [])
        self.assertIn("added", kinds(found))

    def test_ids_times_and_wording_are_ignored(self):
        reworded = faulty(row(), created_at="1999", message={"content": "Other words."}, eval_count=4)
        self.assertEqual(self.moved(row(), reworded), [])
        self.assertEqual(
            self.moved(row("missing-model"), faulty(row("missing-model"), error="no such model")), []
        )

    def test_scripted_faults_are_regressions(self):
        whole, call = faulty(row(), done_reason="stop"), row("tool-call", model=f"{MODEL}-tools")
        for name, old, new in (
            ("a failure", whole, whole | {"status": 500, "body": '{"error": "crash"}'}),
            ("usage lost", whole, faulty(whole, eval_count=None)),
            ("now cut", whole, faulty(whole, done_reason="length")),
            ("finish lost", whole, faulty(whole, done_reason=None)),
            ("limit ignored", row("output-limit"), faulty(whole, eval_count=40)),
            ("any name answered", row("missing-model"), whole),
            ("call lost", call, faulty(call, message={"content": "It is foggy."})),
            ("thinks unasked", whole, faulty(whole, message={"content": "Yes.", "thinking": "Hm."})),
        ):
            self.assertEqual(self.moved(old, new), ["REGRESSION"], name)

    def test_what_is_shown_and_is_no_regression(self):
        sampled = faulty(row("seed"), done_reason="stop")
        self.assertEqual(self.moved(sampled, faulty(sampled, done_reason="length")), ["changed"])
        self.assertEqual(self.moved(row(), faulty(row(), prompt_eval_count=999)), ["changed"])
        self.assertEqual(self.moved(faulty(row(), eval_count=None), row()), ["improved"])

    def test_a_lost_limit_shows_without_a_count(self):
        held = faulty(row("output-limit"), eval_count=None)
        self.assertEqual(self.moved(held, faulty(held, done_reason="stop")), ["REGRESSION"])
        other = faulty(row(), eval_count=None, done_reason="length")
        self.assertEqual(self.moved(other, faulty(other, done_reason="stop")), ["changed"])

    def test_a_case_that_is_gone(self):
        self.assertEqual(kinds(diff.of_recordings(cut(row(), row("stop")), cut(row()))), ["REGRESSION"])

    def test_files_that_cannot_be_compared(self):
        recorded, measured = evidence.recording_path(LLAMA), manifest_path(LLAMA)
        empty = self.file({"rows": []})
        for old, new, cause in (
            (recorded, measured, "it is a manifest"),
            (measured, recorded, "it is a recording"),
            (empty, empty, "no exchanges"),
            (recorded, self.folder / "absent.json", "cannot read"),
        ):
            status, out, err = self.command(record_wire.main, "diff", old, new)
            self.assertEqual((status, out), (1, ""))
            self.assertIn(cause, err)
