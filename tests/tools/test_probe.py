"""The probes on servers with scripted faults, and the states that the real servers gave."""

import json

from adapter_tools import cli, manifest, probe
from adapter_tools.canned import CannedResponse, CannedTransport
from adapter_tools.probe.measuring import probes_for
from adapter_tools.recording.replay import response_of
from adapters import ADAPTERS, AdapterError
from tests.support import evidence
from tests.support.evidence import ANTHROPIC, LLAMA, MODEL, NATIVE, NEW, OLD, OPENAI, faulty, row
from tests.support.loopback import Loopback, http

KEY = "sk-test-0123456789"


def scripted_error(status, message):
    return {"status": status, "body": json.dumps({"error": {"message": message}})}


def scripted_fault_on(field, entry):
    """A server that is deaf, except that a request with `field` gets `entry`."""
    return lambda body: entry if field in body else None


class ProbeTest(evidence.FileTest):
    def setUp(self):
        super().setUp()
        self.sent = []

    def measure(self, *names, fault=lambda body: None, api=OPENAI, model=MODEL, listing=None):
        """Probe an unknown server whose fault is to be deaf: it gives one real reply to any request."""

        def answer(request):
            if request.path == "/v1/models" and listing:
                return CannedResponse(200, [json.dumps({"data": [listing]}).encode()])
            if request.path != ADAPTERS[api].path:
                return CannedResponse(404, [])
            self.sent.append(body := json.loads(request.body))
            return response_of(fault(body) or row("complete", api))

        return probe.measure(ADAPTERS[api](api_key=KEY, transport=CannedTransport(answer)), model, names)

    def finding(self, name, **options):
        return self.measure(name, **options).probes[name]


class Predicates(ProbeTest):
    def test_a_200_alone_is_never_support(self):
        for api in ADAPTERS:
            states = {name: found.state for name, found in self.measure(api=api).probes.items()}
            with self.subTest(api):
                self.assertNotIn("supported", states.values())
                for name in ("max_tokens", "stop", "json_schema", "stream", "tools", "images", "model_name"):
                    self.assertEqual(states[name], "ignored", name)

    def test_the_adapters_own_refusals_are_bypassed(self):
        self.measure("seed", api=ANTHROPIC)
        self.assertTrue(any("seed" in body for body in self.sent))

    def test_a_limit_that_holds(self):
        limited = lambda body: row("output-limit", OPENAI) if body["max_tokens"] == 3 else None  # noqa: E731
        self.assertEqual(self.finding("max_tokens", fault=limited).state, "supported")

    def test_sampling_is_unknown_where_replies_cannot_be_compared(self):
        def never_the_same(body):
            choice = {"message": {"content": str(len(self.sent))}, "finish_reason": "stop"}
            return faulty(row(api=OPENAI), choices=[choice])

        for name in ("seed", "top_p", "frequency_penalty", "logit_bias"):
            with self.subTest(name):
                state, why = self.finding(name, fault=never_the_same)
                self.assertEqual(state, "unknown")
                self.assertIn("even at temperature 0", why)

    def test_a_seed_is_unknown_where_nothing_is_random(self):
        self.assertIn("no randomness", self.finding("seed").evidence)

    def test_a_stream_without_usage(self):
        streamed = row("stream", OPENAI)
        events = [event for event in streamed["body"].split("\n\n") if '"usage"' not in event]
        bare = streamed | {"body": "\n\n".join(events)}
        found = self.measure("stream", "stream_usage", fault=lambda body: body["stream"] and bare).probes
        self.assertEqual([each.state for each in found.values()], ["supported", "ignored"])

    def test_thinking_that_stays_on(self):
        thinking = row("thinking", OPENAI, f"{MODEL}-think")
        self.assertEqual(self.finding("thinking_off", fault=lambda body: thinking).state, "ignored")

    def test_a_rejected_switch_does_not_spoil_the_other_probes(self):
        fault = scripted_fault_on("reasoning_effort", scripted_error(400, "unknown field"))
        found = self.measure("logprobs", "thinking_off", fault=fault).probes
        self.assertEqual([each.state for each in found.values()], ["ignored", "rejected"])

    def test_a_refused_control_is_not_a_rejected_field(self):
        def no_sampling(body):
            return body.get("temperature") and "seed" not in body and scripted_error(400, "only 0")

        self.assertEqual(self.finding("seed", fault=no_sampling).state, "unknown")

    def test_a_refusal_of_something_else_is_blamed_on_no_field(self):
        def least_16(body):
            limit = body.get("max_tokens") or body["max_completion_tokens"]
            return limit < 16 and scripted_error(400, "max_tokens must be at least 16")

        def no_temperature(body):
            return "temperature" in body and scripted_error(400, "temperature is not supported")

        listing = {"id": MODEL, "max_model_len": 512}
        for fault, rejected in ((least_16, []), (no_temperature, ["temperature"])):
            found = self.measure(fault=fault, listing=listing).probes
            chat = [name for name in found if not name.startswith(("completions", "embeddings"))]
            self.assertEqual([name for name in chat if found[name].state == "rejected"], rejected)
            self.assertNotEqual(found["model_name"].state, "supported")

    def test_a_body_that_is_too_large_says_nothing_of_the_context_or_a_field(self):
        def proxy(body):
            return len(json.dumps(body)) > 1000 and scripted_error(413, "Request Entity Too Large")

        listing = {"id": MODEL, "max_model_len": 512}
        for name in ("context_overflow", "images"):
            self.assertEqual(self.finding(name, fault=proxy, listing=listing).state, "unknown")

    def test_the_right_reasons_for_a_name_and_an_overflow(self):
        def strict(body):
            if body["model"] != MODEL:
                return scripted_error(400, "Invalid model name")
            return len(json.dumps(body)) > 1000 and scripted_error(400, "prompt is too long")

        listing = {"id": MODEL, "max_model_len": 512}
        found = self.measure("model_name", "context_overflow", fault=strict, listing=listing).probes
        self.assertEqual([each.state for each in found.values()], ["supported", "rejected"])

    def test_a_missing_endpoint_is_rejected(self):
        found = self.measure("completions", "embeddings", "embeddings_tokens").probes
        self.assertEqual({each.state for each in found.values()}, {"rejected"})

    def test_a_probe_that_does_not_fit_is_unknown(self):
        fault = scripted_fault_on("tools", scripted_error(400, "the input exceeds the context length"))
        self.assertEqual(self.finding("tools", fault=fault).state, "unknown")

    def test_no_long_prompt_is_sent_to_a_large_or_unknown_window(self):
        for listing, why in ((None, "does not say"), ({"id": MODEL, "max_model_len": 10**6}, "too large")):
            found = self.finding("context_overflow", listing=listing)
            self.assertEqual(found.state, "unknown")
            self.assertIn(why, found.evidence)
        self.assertLess(len(json.dumps(self.sent)), 2000)

    def test_a_cut_prompt(self):
        found = self.finding("context_overflow", listing={"id": MODEL, "max_model_len": 512})
        self.assertEqual(found.state, "ignored")


class Failures(ProbeTest):
    def test_an_error_about_the_field_is_a_rejection(self):
        for status, message in ((400, "no"), (422, "no"), (501, "no"), (500, "logprobs is not supported")):
            with self.subTest(status):
                found = self.finding(
                    "logprobs", fault=scripted_fault_on("logprobs", scripted_error(status, message))
                )
                self.assertEqual(found, ("rejected", f"HTTP {status}: {message}"))

    def test_any_other_failure_gives_no_state(self):
        for entry in (
            scripted_error(503, "logprobs is not supported while busy"),
            scripted_error(429, "slow down"),
            scripted_error(401, "who are you"),
            row("missing-model", OPENAI),
            {"status": 200, "body": "<html>"},
            {"status": None, "body": "", "failure": {"reason": "timeout", "message": "no reply"}},
        ):
            with self.subTest(entry["body"]), self.assertRaisesRegex(AdapterError, "while probing logprobs"):
                self.measure("logprobs", fault=scripted_fault_on("logprobs", entry))

    def test_a_500_that_only_one_field_gets_is_a_rejection(self):
        fault = scripted_fault_on("response_format", scripted_error(500, "Internal Server Error"))
        found = self.measure("json_schema", "stream", fault=fault).probes
        self.assertEqual(found["json_schema"], ("rejected", "HTTP 500: Internal Server Error"))
        self.assertEqual(found["stream"].state, "ignored")

    def test_a_500_for_a_missing_model_or_the_thinking_switch_does_not_end_the_run(self):
        def crashing(body):
            return (body["model"] != MODEL or "reasoning_effort" in body) and scripted_error(500, "")

        found = self.measure("thinking_off", "model_name", fault=crashing).probes
        self.assertEqual([each.state for each in found.values()], ["rejected", "unknown"])

    def test_a_500_is_an_outage_if_the_plain_request_gets_it_too_or_it_does_not_come_again(self):
        for is_down in (lambda: len(self.sent) > 1, lambda: len(self.sent) == 2, lambda: True):
            self.sent.clear()
            with self.assertRaisesRegex(AdapterError, "HTTP 500"):
                self.measure(
                    "logprobs", fault=lambda _, down=is_down: down() and scripted_error(500, "crash")
                )

    def test_a_stream_that_dies_gives_no_state(self):
        with self.assertRaises(AdapterError) as raised:
            self.measure("stream", fault=lambda body: body["stream"] and row("stream-killed", OPENAI))
        self.assertEqual(raised.exception.reason, "incomplete")

    def test_keys_and_paths_stay_out_of_a_manifest(self):
        said = f'{KEY} cannot use /home/ada/m.gguf or "C:\\Users\\Ada Byron\\m" at http://10.0.0.7/ \x1b[2J'
        fault = scripted_fault_on("logprobs", scripted_error(400, said))
        manifest.save(
            path := self.folder / "m.json", [self.measure("logprobs", fault=fault, model="/home/ada/m.gguf")]
        )
        for private in (KEY, "/ada", "Byron", "10.0.0.7", "\\u001b"):
            self.assertNotIn(private, path.read_text())
        self.assertEqual(manifest.load(path)[0].provenance.model, "m.gguf")


class Command(ProbeTest):
    def probe(self, chat, *words):
        """Against a server that has only the OpenAI chat endpoint."""

        def script(request):
            entry = chat(request.json) if request.path == "/v1/chat/completions" else None
            return http(json.loads(entry["body"]), entry["status"]) if entry else http({}, 404)

        self.out = self.folder / "out.json"
        with Loopback(script) as server:
            options = ("--base-url", server.url, "--model", MODEL, "--probe", "n", "--out", self.out)
            return self.command(cli.main, "probe", *options, *words)

    def test_it_writes_the_formats_that_the_server_has(self):
        status, out, _ = self.probe(lambda body: row(api=OPENAI))
        (written,) = manifest.load(self.out)
        self.assertEqual((status, written.provenance.api, written.probes["n"].state), (0, OPENAI, "ignored"))
        self.assertRegex(out, r"^1 probe: 0 good, 1 ignored.(?s:.*)n is ignored: asked for 2 choices")

    def test_a_failed_run_exits_1_and_writes_nothing(self):
        for chat, words, kind in (
            (lambda body: scripted_error(503, "busy") if "n" in body else row(api=OPENAI), (), "http:"),
            (lambda body: row("missing-model", OPENAI), (), "model_not_found:"),
            (lambda body: row(api=OPENAI), ("--api", OPENAI, "--api", NATIVE, "--probe", "stop"), "http:"),
            (lambda body: row(api=OPENAI), ("--api", NATIVE), "request: ollama-native has no probe"),
            (lambda body: None, (), "http:"),
            (lambda body: row(api=OPENAI), ("--probe", "sead"), "request: there is no probe named sead (did"),
        ):
            status, out, err = self.probe(chat, *words)
            self.assertEqual((status, out, self.out.exists()), (1, "", False))
            self.assertTrue(err.splitlines()[-1].startswith(kind), err)


class RealServers(evidence.FileTest):
    def test_what_the_committed_manifests_say(self):
        for server, api, model, name, state in (
            (NEW, OPENAI, MODEL, "max_completion_tokens", "ignored"),
            (NEW, OPENAI, MODEL, "logprobs", "supported"),
            (OLD, OPENAI, MODEL, "logprobs", "ignored"),
            (NEW, ANTHROPIC, MODEL, "seed", "ignored"),
            (NEW, NATIVE, MODEL, "images", "ignored"),
            (NEW, NATIVE, f"{MODEL}-ctx256", "context_overflow", "rejected"),
            (NEW, OPENAI, f"{MODEL}-ctx256", "context_overflow", "ignored"),
            (NEW, OPENAI, f"{MODEL}-tools", "tool_choice", "ignored"),
            (NEW, NATIVE, f"{MODEL}-think", "thinking_off", "supported"),
            (LLAMA, OPENAI, MODEL, "model_name", "ignored"),
            (LLAMA, OPENAI, MODEL, "logit_bias", "supported"),
            (f"{LLAMA}-slots", OPENAI, f"{MODEL}-slots", "n", "supported"),
            (f"{LLAMA}-slots", OPENAI, f"{MODEL}-slots", "completions_n", "supported"),
            (f"{LLAMA}-slots", OPENAI, f"{MODEL}-slots", "embeddings", "supported"),
            (f"{LLAMA}-ctx256", OPENAI, f"{MODEL}-ctx256", "tools", "ignored"),
        ):
            with self.subTest(server=server, api=api, name=name):
                (found,) = (
                    m
                    for m in evidence.manifests(server)
                    if (m.provenance.api, m.provenance.model) == (api, model)
                )
                self.assertEqual(found.probes[name].state, state)

    def test_they_have_every_probe_of_this_release(self):
        for server in (NEW, OLD, LLAMA):
            for each in evidence.manifests(server):
                self.assertEqual(list(each.probes), probes_for(each.provenance.api, ()), server)
