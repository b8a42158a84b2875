"""Runs that must fail the gate though no call in them went wrong, and a provenance that the user states."""

import json
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import record_wire
from adapter_tools import cli, manifest, wire_file
from adapter_tools.cases import CASES
from adapter_tools.manifest import CapabilityError, require
from adapter_tools.probe.catalogue import PROBES
from adapter_tools.provenance import Stated
from adapter_tools.recording import Recorder, Replay
from adapter_tools.traces import Traces
from adapter_tools.verdict import judge, shortfalls
from adapters import ADAPTERS, PROFILES, AdapterError, ChatRequest, OllamaChatAdapter, OpenAICompatibleAdapter
from tests.support import evidence
from tests.support.evidence import MODEL, NATIVE, OPENAI, cut, faulty, manifest_path, manifests, row
from tests.support.loopback import Loopback, http, scripted_chat

CALLER, THINKER = f"{MODEL}-tools", f"{MODEL}-think"


def without(field, value):
    """A request's body with no such key at any depth."""
    if not isinstance(value, dict):
        return value
    return {key: without(field, each) for key, each in value.items() if key != field}


class GateTest(evidence.FileTest):
    def gate(self, recording, *required):
        """The exit status, and what was printed on one line."""
        words = "--manifest", manifest_path(), *(f"--require={name}" for name in required)
        status, out, err = self.command(cli.main, "verdict", self.file(recording._asdict()), *words)
        return status, " ".join((out + err).split())

    def assert_fails(self, recording, why, *required):
        status, said = self.gate(recording, *required)
        self.assertEqual(status, 1, said)
        self.assertIn(why, said)


class Mapping(GateTest):
    def test_an_adapter_that_claims_a_seed_and_does_not_send_it(self):
        self.assertEqual(self.gate(cut(row(), row("seed")), "seed")[0], 0)

        def write(*arguments, whole=OllamaChatAdapter.write):
            return without("seed", whole(*arguments))

        with mock.patch.object(OllamaChatAdapter, "write", write):
            verdicts = judge(cut(row(), row("seed")), manifests(), ["seed"])
            self.assertEqual({(each.state, each.gate) for each in verdicts}, {("UNSUPPORTED", "mapping")})
            with self.assertRaisesRegex(CapabilityError, "does not map seed"):
                require(OllamaChatAdapter(transport=Replay(cut())), MODEL, manifest_path(), "seed")

    def test_a_request_that_was_sent_without_its_cases_setting(self):
        for entry, key, lost in (
            (row("seed"), "seed", "seed"),
            (row("seed", OPENAI), "temperature", "temperature"),
            (row("stop"), "stop", "stop"),
            (row("schema", OPENAI), "response_format", "schema"),
            (row("output-limit"), "num_predict", "max_tokens"),
            (row("tool-call", model=CALLER), "tools", "tools"),
            (row("thinking", model=THINKER), "think", "think"),
        ):
            self.assert_fails(cut(entry | {"request": without(key, entry["request"])}), f"case's {lost}")

    def test_a_request_that_was_sent_with_another_value(self):
        entry = row("seed", OPENAI)
        self.assert_fails(cut(entry | {"request": entry["request"] | {"seed": 0}}), "case's seed", "seed")

    def test_a_field_that_another_client_wrote_without_using_it(self):
        parts = [{"type": "document", "source": {"type": "text"}}, {"type": "text", "text": "Hi"}]
        for format, feature, body in (
            (OpenAICompatibleAdapter, "schema", {"response_format": {"type": "json_object"}}),
            (OllamaChatAdapter, "schema", {"format": "json"}),
            (OllamaChatAdapter, "logprobs", {"logprobs": False, "top_logprobs": 0}),
            (OpenAICompatibleAdapter, "stop", {"stop": ""}),
            (ADAPTERS["anthropic-compatible"], "images", {"messages": [{"content": parts}]}),
        ):
            self.assertFalse(Traces(format, PROFILES["ollama"]).is_in(feature, body), body)

    def test_each_setting_is_seen_in_a_body_that_has_it_and_in_no_other(self):
        for format in ADAPTERS.values():
            for server in ("generic", "ollama", "llama.cpp"):
                traces, adapter = Traces(format, PROFILES[server]), format(server=server)
                offer, plain = PROFILES[server].offer(format.name, format.carries), ChatRequest("Hi")
                for feature, request in (
                    ("seed", replace(plain, seed=0)),
                    ("think", replace(plain, think=True, max_tokens=4000)),
                    ("top_p", CASES["top-p"].request),
                    ("top_k", CASES["top-k"].request),
                    ("repeat_penalty", CASES["repeat-penalty"].request),
                    ("logprobs", replace(plain, logprobs=0)),
                    ("stop", CASES["stop"].request),
                    ("schema", replace(plain, schema={"type": "array"})),
                    ("images", CASES["image"].request),
                    ("tools", CASES["tool-call"].request),
                    ("tool_choice", CASES["tool-required"].request),
                    ("context_tokens", CASES["context"].request),
                ):
                    if not offer.refusal(feature):
                        found = [traces.is_in(feature, adapter.body("m", each)) for each in (request, plain)]
                        self.assertEqual(found, [True, False], (format.name, server, feature))


class Runs(GateTest):
    def test_no_pass_at_all(self):
        self.assert_fails(cut(row("missing-model"), row("stream-killed")), "no exchange passed")
        self.assert_fails(cut(row(), row("missing-model", OPENAI)), f"{OPENAI}: no exchange passed")

    def test_no_exchange_used_what_is_required(self):
        for name, case, model in (
            ("seed", "seed", MODEL),
            ("stop", "stop", MODEL),
            ("json_schema", "schema", MODEL),
            ("stream_usage", "stream", MODEL),
            ("tools", "tool-call", CALLER),
            ("thinking", "thinking", THINKER),
        ):
            plain = row(model=model)
            self.assert_fails(cut(plain), f"used {name}", name)
            self.assert_fails(
                cut(plain, row(case, OPENAI, model)), f"{NATIVE}: no exchange that passed", name
            )
            self.assertEqual(self.gate(cut(plain, row(case, model=model)), name)[0], 0, name)

    def test_the_default_top_p_or_a_tool_that_was_only_offered_is_no_use(self):
        self.assert_fails(cut(row()), "used top_p", "top_p")
        self.assert_fails(cut(row("tool-result", model=CALLER)), "used tools", "tools")

    def test_a_tool_case_with_no_call(self):
        talking = faulty(row("tool-call", model=CALLER), message={"content": "It is foggy."})
        self.assert_fails(cut(row(model=CALLER), talking), "the reply has no tool call")

    def test_json_fails_too_and_says_why_on_stderr(self):
        words = self.file(cut(row())._asdict()), "--manifest", manifest_path(), "--json", "--require", "seed"
        status, out, err = self.command(cli.main, "verdict", *words)
        self.assertEqual((status, json.loads(out)["used"]), (1, []))
        self.assertIn("used seed", err)

    def test_a_users_own_calls_are_judged_by_what_they_sent(self):
        for case, count in (("complete", 1), ("seed", 0)):
            with Recorder(path := self.folder / f"{case}.json", Replay(evidence.recording())) as transport:
                OllamaChatAdapter(transport=transport).complete(MODEL, CASES[case].request)
            self.assertEqual(len(shortfalls(judge(wire_file.load(path), manifests(), ["seed"]))), count)

    def test_a_mistyped_name_suggests_the_right_one(self):
        for typed, meant in (("sead", "seed"), ("schema", "json_schema"), ("think", "thinking")):
            said = f"request: there is no probe named {typed} (did you mean {meant}?)"
            self.assertEqual(self.gate(cut(row()), "stop", typed), (1, said))

    def test_a_model_and_its_latest_tag_are_one(self):
        tagged = [
            m._replace(provenance=m.provenance._replace(model=f"{m.provenance.model}:latest"))
            for m in manifests()
        ]
        self.assertEqual([each.state for each in judge(cut(row()), tagged)], ["PASS"])

    def test_whatever_can_be_required_has_a_case_that_uses_it(self):
        for format in ADAPTERS.values():
            traces, adapter = Traces(format, PROFILES["generic"]), format(server="generic")
            bodies = []
            for case in CASES.values():
                with suppress(AdapterError):
                    bodies.append(adapter.body("m", case.request))
            for feature in map(manifest.feature_of, PROBES):
                if feature.partition(".")[0] in format.carries:
                    self.assertTrue(
                        any(traces.is_in(feature, body) for body in bodies), (format.name, feature)
                    )


class StatedProvenance(GateTest):
    STATING = ("--server-version", "1.2", "--digest", "abc")

    def setUp(self):
        super().setUp()

        def script(request):  # Docker Model Runner's sign, and no version or digest
            return (
                http({"version": "0.1.0"}) if request.path == "/api/version" else scripted_chat("Hi")(request)
            )

        self.url = self.enterContext(Loopback(script)).url
        self.manifest, self.recording = self.folder / "manifest.json", self.folder / "recording.json"
        self.live(cli.main, "probe", "--probe=n", "--out", self.manifest, *self.STATING)

    def live(self, main, *words):
        status, _, err = self.command(main, *words, "--base-url", self.url, "--model=m", "--api", OPENAI)
        self.assertEqual(status, 0, err)

    def verdict(self, recorded_with, *words):
        self.live(record_wire.main, "record", "--case=complete", "--out", self.recording, *recorded_with)
        status, out, err = self.command(
            cli.main, "verdict", self.recording, "--manifest", self.manifest, *words
        )
        return status, out + err

    def test_it_passes_and_is_marked(self):
        (measured,) = manifest.load(self.manifest)
        self.assertEqual(measured.provenance[1:5], ("docker-model-runner", "stated:1.2", "m", "stated:abc"))
        for status, said in (self.verdict(self.STATING), self.verdict((), *self.STATING)):
            self.assertEqual(status, 0, said)
            self.assertIn("Stated by the user, and not checked: server_version, digest", said)

    def test_none_or_another_does_not_pass(self):
        for (status, said), why in (
            (self.verdict(()), "INCOMPLETE_PROVENANCE"),
            (self.verdict((), "--server-version", "1.3", "--digest", "abc"), "STALE"),
            (self.verdict(self.STATING, "--digest", "other"), "cannot be stated"),
            (self.verdict((), "--server-version", " "), "blank"),
        ):
            self.assertEqual(status, 1)
            self.assertIn(why, said)

    def test_the_start_up_check(self):
        with OpenAICompatibleAdapter(self.url) as adapter:
            require(adapter, "m", self.manifest, stated=Stated("1.2", "abc"))
            for stated in (Stated(), Stated("1.3", "abc")):
                with self.assertRaisesRegex(CapabilityError, "^stale"):
                    require(adapter, "m", self.manifest, stated=stated)

    def test_it_never_replaces_what_a_server_gives_or_covers_two_models(self):
        with self.assertRaisesRegex(ValueError, "known to be 0.12.10"):
            judge(evidence.recording(evidence.OLD), manifests(), stated=Stated("0.24.0"))
        with self.assertRaisesRegex(ValueError, "one model"):
            judge(evidence.recording(), manifests(), stated=Stated(digest="abc"))
