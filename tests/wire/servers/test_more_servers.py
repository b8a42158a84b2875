"""vLLM, LiteLLM, llama-cpp-python, transformers serve and SGLang: their recordings, and scripted faults."""

import json
from dataclasses import replace
from itertools import combinations

from adapter_tools.cases import CASES
from adapter_tools.recording.player import Player
from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapter_wire.stops import StopCutter
from adapters import ChatRequest, Message
from tests.support import evidence
from tests.support.scripted import PNG, ScriptedCase, ScriptedOllama, ScriptedServer, scripted

ASK = ChatRequest("Hi")
WEBP = ChatRequest([Message("user", "Hi", images=(PNG, b"RIFF\0\0\0\0WEBPVP8L"))])
TOO_MUCH = (
    "maximum context length is 1536 tokens. However, you requested 1024 output tokens "
    "and your prompt contains at least 513 input tokens"
)


def recorded(server, case, api=OPENAI):
    """A real entry, and how it ends."""
    player = Player(evidence.recording(server))
    entry = next(each for each in player.entries() if (each["case"], each["adapter"]) == (case, api))
    return entry, player.ending(entry)


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "m", **fields}]}}


def scripted_vllm(routes):
    return ScriptedServer(listing(owned_by="vllm", max_model_len=1536) | routes)


def scripted_llama(**props):
    return ScriptedServer(listing(owned_by="llamacpp") | {"/props": props})


class Recorded(ScriptedCase):
    def test_each_server_is_known_with_its_version(self):
        for name, version in (
            ("vllm", "0.28.0"),
            ("litellm", "1.108.22"),
            ("llama-cpp-python", "0.3.16"),
            ("transformers", None),
        ):
            found = recorded(name, "complete")[1].evidence
            self.assertEqual((found.server, found.server_version), (name, version))
        for name in ("vllm", "litellm"):
            self.assertEqual(recorded(name, "complete", ANTHROPIC)[1].evidence.server, name)

    def test_vllm_stops_thinking_on_both_formats_and_leaves_nothing_unchecked(self):
        own, other = (recorded("vllm", "complete", api)[1] for api in (OPENAI, ANTHROPIC))
        self.assertEqual((other.thinking, other.input_tokens), ("", own.input_tokens))
        self.assertEqual((own.evidence.unchecked, other.evidence.unchecked), ((), ()))

    def test_litellm_says_stop_at_the_limit_and_the_result_does_not(self):
        for api, word in ((OPENAI, "stop"), (ANTHROPIC, "end_turn")):
            reply = recorded("litellm-generate", "output-limit", api)[1]
            self.assertEqual((reply.evidence.raw_finish, reply.finish), (word, "length"))

    def test_only_a_stream_through_litellm_has_a_finish_that_is_unchecked(self):
        whole, streamed = (recorded("litellm", case)[1].evidence.unchecked for case in ("complete", "stream"))
        self.assertEqual(set(streamed) - set(whole), {"finish"})
        self.assertIn("context_overflow", whole)

    def test_transformers_leaves_the_stop_string_in_and_the_result_does_not(self):
        (stop,) = CASES["stop"].request.stop
        entry, reply = recorded("transformers", "stop")
        self.assertEqual(json.loads(entry["body"])["choices"][0]["message"]["content"], reply.text + stop)

    def test_the_vision_model_sees_the_image_on_every_format(self):
        for server, apis in (
            ("ollama-vision", (NATIVE, OPENAI, ANTHROPIC)),
            ("llama-server-vision", (OPENAI, ANTHROPIC)),
        ):
            for api in apis:
                reply = recorded(server, "image", api)[1]
                self.assertIn("red", reply.text.lower(), (server, api))
                self.assertNotIn("images", reply.evidence.unchecked)

    def test_webp_is_refused_for_the_recorded_vision_model(self):
        for server in ("ollama-vision", "llama-server-vision"):
            entry = recorded(server, "image")[0]
            adapter = Player(evidence.recording(server)).adapter(entry)
            error = self.failure("unsupported", adapter.complete, entry["model"], WEBP)
            self.assertEqual((error.feature, error.status), ("images", None))
            self.assertIn("WebP", str(error))


class Scripted(ScriptedCase):
    def test_an_unknown_server_is_asked_two_things_and_a_lookalike_one_more(self):
        for fields, more in (
            ({"owned_by": "someone"}, []),
            ({"owned_by": "me"}, ["/openapi.json"]),
            ({"owned_by": "openai", "created": 1677610602}, ["/health/liveliness"]),
        ):
            server = ScriptedServer(listing(**fields) | dict.fromkeys(more, lambda _: scripted(500, b"")))
            self.assertEqual(server.adapter().server(), "generic")
            self.assertEqual(server.paths, ["/api/version", "/v1/models", *more])

    def test_litellm_is_known_while_it_cannot_give_its_version(self):
        health = {"/health/liveliness": "I'm alive!", "/health/readiness/details": scripted(503, b"")}
        found = ScriptedServer(listing(created=1677610602) | health).adapter().complete("m", ASK).evidence
        self.assertEqual((found.server, found.server_version), ("litellm", None))

    def test_vllm_gives_the_largest_limit_that_fits_or_says_that_the_prompt_does_not(self):
        for counted, advice in (
            ({"count": 600}, "the prompt fits.*set max_tokens to 936 or less$"),
            ({"count": 1536}, "shorten the prompt, or use a larger context$"),
            (None, "lower it, or shorten the prompt$"),
        ):
            refusing = lambda request: scripted(400 if request.api else 503, {"error": TOO_MUCH})  # noqa: E731
            server = scripted_vllm({"/v1/chat/completions": refusing, "/tokenize": counted})
            error = self.failure("context_overflow", server.adapter().complete, "m", ASK)
            self.assertRegex(str(error), advice)
            self.assertEqual(
                (error.prompt_tokens, error.context_tokens), (counted and counted["count"], 1536)
            )

    def test_vllm_is_not_vouched_for_when_it_is_told_to_cut(self):
        reply = scripted_vllm({}).adapter().complete("m", replace(ASK, extra={"truncate_prompt_tokens": 9}))
        self.assertIn("context_overflow", reply.evidence.unchecked)

    def test_vllm_refuses_a_system_text_that_the_template_leaves_out(self):
        server = scripted_vllm({"/tokenize": {"token_strs": ["Hel", "lo"]}})
        request = ChatRequest([("system", "Be brief."), ("user", "Hi")])
        self.assertEqual(
            self.failure("unsupported", server.adapter().complete, "m", request).feature, "messages"
        )

    def test_a_template_that_vllm_fails_to_render_is_not_taken_for_checked(self):
        server = scripted_vllm({"/tokenize": lambda _: scripted(500, b"{}")})
        reply = server.adapter().complete("m", ChatRequest([("system", "Be brief."), ("user", "Hi")]))
        self.assertIn("messages", reply.evidence.unchecked)

    def test_a_stream_that_llama_cpp_python_ends_for_another_request_is_incomplete(self):
        ended = b'data: {"choices": [{"delta": {"content": "As she"}}]}\n\ndata: [DONE]\n\n'
        server = ScriptedServer({"/v1/chat/completions": lambda _: scripted(200, ended)})
        with server.adapter(server="llama-cpp-python").stream("m", ASK) as stream:
            error = self.failure("incomplete", list, stream)
        self.assertEqual(error.partial.text, "As she")
        self.assertIn("--interrupt_requests false", str(error))

    def test_a_stop_string_is_cut_out_however_the_text_is_split(self):
        for text, kept in (("a<e<end>b", "a<e"), ("ab<en", "ab<en"), ("a\n\n<end>", "a"), ("<end>", "")):
            for cuts in combinations(range(len(text) + 1), 2):
                cutter = StopCutter(("<end>", "\n\n"))
                pieces = [text[start:end] for start, end in zip((0, *cuts), (*cuts, None), strict=True)]
                self.assertEqual("".join(map(cutter.take, pieces)) + cutter.rest(), kept, pieces)

    def test_text_that_only_began_like_a_stop_string_is_kept(self):
        adapter = ScriptedServer(text="To Fran").adapter(server="transformers")
        self.assertEqual(adapter.complete("m", replace(ASK, stop="France")).text, "To Fran")

    def test_sglangs_native_format_is_refused(self):
        server = ScriptedServer(listing(owned_by="sglang"))
        self.assertIn(OPENAI, str(self.failure("unsupported", server.adapter(NATIVE).complete, "m", ASK)))
        self.assertNotIn("chat", server.sent())
        self.assertEqual(server.adapter().complete("m", ASK).evidence.server, "sglang")

    def test_webp_is_sent_where_the_runner_reads_it(self):
        projected = {"projector_info": {"general.architecture": "clip"}}
        for server in (
            ScriptedOllama(window=4096).declare("vision"),
            ScriptedOllama(window=4096, version="0.33.0").declare("vision", **projected),
        ):
            self.assertEqual(server.adapter(NATIVE).complete("tiny", WEBP).text, "Hello.")
        newer = scripted_llama(modalities={"vision": True, "video": True})
        self.assertEqual(newer.adapter().complete("m", WEBP).text, "Hello.")

    def test_a_newer_llama_server_gets_only_the_efforts_that_its_template_lists(self):
        server = scripted_llama(chat_template_caps={"reasoning_effort_levels": ["none", "low", "high"]})
        for think, effort in ((True, None), ("high", "high")):
            server.adapter().complete("m", replace(ASK, think=think))
            self.assertEqual(server.last_chat().get("reasoning_effort"), effort)
        self.failure("unsupported", server.adapter().complete, "m", replace(ASK, think="medium"))

    def test_a_shared_context_that_others_filled_is_worth_retrying(self):
        server = scripted_llama()
        server.routes["/v1/chat/completions"] = scripted(500, {"error": "Context size has been exceeded."})
        self.assertTrue(self.failure("unavailable", server.adapter().complete, "m", ASK).retryable)

    def test_a_field_that_the_caller_did_not_set_is_not_blamed(self):
        for said, reason, feature in (
            ("seed is not supported", "invalid_request", None),
            ("seed is not supported beside temperature", "unsupported", "temperature"),
        ):
            server = ScriptedServer({"/v1/chat/completions": scripted(400, {"error": said})})
            self.assertEqual(self.failure(reason, server.adapter().complete, "m", ASK).feature, feature)

    def test_another_format_is_advised_only_if_the_server_would_take_the_field_there(self):
        for server, field, advice in (
            ("ollama", "context_tokens", f"; or use {NATIVE}"),
            ("llama.cpp", "context_tokens", ""),
            ("llama.cpp", "seed", f"; or use {OPENAI}"),
            ("anthropic", "seed", ""),
            ("generic", "keep_alive", f"; or use {NATIVE}, if the server has it"),
        ):
            adapter = ScriptedServer().adapter(ANTHROPIC, server=server)
            error = self.failure("unsupported", adapter.complete, "m", replace(ASK, **{field: 512}))
            self.assertEqual(str(error).partition("unset it")[2], advice)
