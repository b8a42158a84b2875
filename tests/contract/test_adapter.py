"""Making an adapter, asking it about its server, and closing it."""

import asyncio
import json
import os
from time import monotonic
from typing import get_args
from unittest import mock

import adapters
from adapter_tools.canned import CannedResponse
from adapter_tools.contract.call_modes import MODES, run
from adapter_wire.faults import Fault
from adapters import ADAPTERS, Adapter, ChatRequest, Provenance, from_env, settings_from_env
from tests.support.rules import (
    ANTHROPIC,
    FORMATS,
    NATIVE,
    OPENAI,
    SCRIPTED_HI,
    Rules,
    offline,
    scripted_ollama,
)
from tests.support.scripted import ScriptedServer, scripted

PATHS = {NATIVE: "/api/chat", OPENAI: "/v1/chat/completions", ANTHROPIC: "/v1/messages"}
REMOTE = "https://models.example"  # only ever given to an adapter that sends nothing
FIELDS = "chat context_tokens images keep_alive schema seed stop think tool_choice tools top_p"


def environment(**variables):
    return mock.patch.dict(os.environ, variables, clear=True)


def headers_sent(format, **settings):
    server = ScriptedServer({format.path: SCRIPTED_HI[format]})
    offline(format, transport=server, **settings).complete("m", ChatRequest("Hi"))
    headers = {name.lower(): value for name, value in server.requests[-1].headers}
    return {
        name: headers[name] for name in headers.keys() - {"user-agent", "content-type", "accept-encoding"}
    }


def close_with(adapter):
    with adapter as entered:
        return entered


async def aclose_with(adapter):
    async with adapter as entered:
        return entered


class AdapterRules(Rules):
    def test_the_formats_by_name(self):
        names = {"ollama-native": NATIVE, "openai-compatible": OPENAI, "anthropic-compatible": ANTHROPIC}
        self.assertEqual(ADAPTERS, names)
        for name, format in names.items():
            self.assertEqual((format.name, offline(format).url), (name, f"http://127.0.0.1:1{PATHS[format]}"))

    def test_every_exported_name_exists(self):
        self.assertEqual([name for name in adapters.__all__ if not hasattr(adapters, name)], [])

    def test_type_checkers_are_told_the_words_that_come_back(self):
        self.assertEqual(get_args(adapters.Finish), ("stop", "length", "tool", "unknown"))
        self.assertEqual(get_args(adapters.Support), ("supported", "unsupported", "unknown"))

    def test_a_format_that_lacks_a_method_says_so(self):
        class Unwritten(Adapter):
            name, path, carries = "unwritten", "/chat", frozenset()

        adapter = offline(Unwritten)
        self.assertRaises(NotImplementedError, adapter.body, "m", ChatRequest("Hi"))
        self.assertRaises(NotImplementedError, adapter.parse, 200, "{}")
        self.assertRaises(NotImplementedError, adapter.parse, 200, "data: {}\n\n", stream=True)

    # Settings

    def test_by_default_it_is_for_the_local_ollama_and_sends_nothing_yet(self):
        server = ScriptedServer()
        for variables, origin in (({}, "127.0.0.1:11434"), ({"OLLAMA_HOST": "0.0.0.0:9"}, "127.0.0.1:9")):
            with environment(**variables):
                adapter = NATIVE(transport=server)
            self.assertEqual((adapter.url, adapter.timeout), (f"http://{origin}/api/chat", 300))
        self.assertEqual(server.requests, [])

    def test_a_remote_host_needs_the_flag(self):
        self.assert_invalid("base_url: models.example is not a local host", offline, NATIVE, base_url=REMOTE)
        self.assertEqual(offline(NATIVE, base_url=REMOTE, allow_remote=True).url, f"{REMOTE}/api/chat")

    def test_a_wrong_setting_is_named(self):
        for name, values in {
            "timeout": (0, 0.0009, 10**6 + 1, None, True, "5"),
            "api_key": (7, b"key", "clé", "two\nlines"),
            "allow_remote": (None, 1, "false"),
            "server": (None, "Ollama"),
            "headers": (["X-Team"],),
        }.items():
            for value in values:
                self.assert_invalid(f"{name}: expected", offline, NATIVE, **{name: value})
        for timeout in (0.001, 10**6):
            self.assertEqual(offline(NATIVE, timeout=timeout).timeout, timeout)

    def test_a_model_has_a_name(self):
        for model in (None, "", " ", "two\nlines"):
            self.assert_invalid("model: expected", offline(NATIVE).body, model, ChatRequest("Hi"))

    def test_the_key_goes_in_the_formats_own_header_and_only_if_there_is_one(self):
        version = {"anthropic-version": "2023-06-01"}
        for format, always, key_header in (
            (NATIVE, {}, {"authorization": "Bearer key"}),
            (OPENAI, {}, {"authorization": "Bearer key"}),
            (ANTHROPIC, version, {"x-api-key": "key"}),
        ):
            self.assertEqual(headers_sent(format, api_key=" key\n"), always | key_header)
            self.assertEqual(headers_sent(format, headers={"X-Team": "a"}), always | {"x-team": "a"})
            self.assertEqual(headers_sent(format, api_key=" "), always)

    def test_repr_shows_the_address_and_not_the_key(self):
        shown = repr(offline(NATIVE, api_key="secret"))
        self.assertEqual(shown, "<OllamaChatAdapter http://127.0.0.1:1/api/chat>")

    def test_each_way_sends_one_request_that_the_timeout_bounds(self):
        for way in MODES:
            server = ScriptedServer({"/prefix/api/chat": SCRIPTED_HI[NATIVE]})
            spy = mock.Mock(wraps=server, replayable=False, call_failed=None)
            adapter = offline(NATIVE, transport=spy, base_url="127.0.0.1:1/prefix", timeout=1000)
            before = monotonic()
            self.assertEqual(run(way, adapter, "m", ChatRequest("Hi")).ending.text, "Hi")
            [(_, (request, deadline), _)] = spy.method_calls
            self.assertTrue(before + 1000 <= deadline <= monotonic() + 1000, way)
            self.assertIs(json.loads(request.body)["stream"], way.endswith("stream"))

    def test_the_timeout_bounds_a_look_up_too(self):
        spy, before = mock.Mock(wraps=scripted_ollama()), monotonic()
        offline(NATIVE, transport=spy, timeout=1000).models()
        self.assertTrue(before + 1000 <= spy.open.call_args.args[1] <= monotonic() + 1000)

    # The environment

    def test_from_env_defaults_to_the_native_format(self):
        with environment(ADAPTER_API=" ", ADAPTER_API_KEY="", OPENAI_API_KEY="another provider's"):
            self.assertIs(type(from_env()), NATIVE)
            self.assertEqual(settings_from_env(), {"base_url": None, "api_key": None, "allow_remote": False})

    def test_from_env_reads_four_variables_and_arguments_win(self):
        with environment(
            ADAPTER_API=OPENAI.name,
            ADAPTER_BASE_URL=REMOTE,
            ADAPTER_API_KEY=" key ",
            ADAPTER_ALLOW_REMOTE="1",
        ):
            self.assertEqual(
                settings_from_env(), {"base_url": REMOTE, "api_key": "key", "allow_remote": True}
            )
            self.assertEqual(from_env().url, f"{REMOTE}/v1/chat/completions")
            self.assertEqual(from_env(NATIVE.name, base_url="127.0.0.1:1").url, "http://127.0.0.1:1/api/chat")

    def test_allow_remote_is_a_yes_or_a_no(self):
        for allowed, words in ((True, "1 true yes on TRUE"), (False, "0 false no off Off")):
            for word in words.split():
                with environment(ADAPTER_ALLOW_REMOTE=word):
                    self.assertIs(settings_from_env()["allow_remote"], allowed, word)

    def test_a_wrong_variable_is_named(self):
        for name, expected in (
            ("ADAPTER_API", f"one of {', '.join(ADAPTERS)}"),
            ("ADAPTER_ALLOW_REMOTE", "1 or 0"),
        ):
            with environment(**{name: "maybe"}):
                self.assert_invalid(f"{name}: expected {expected}, not 'maybe'", from_env)

    # The server

    def test_the_server_is_asked_what_it_is_once_unless_it_is_named(self):
        server = scripted_ollama()
        adapter = NATIVE("127.0.0.1:1", transport=server)
        self.assertEqual((adapter.server(), adapter.server()), ("ollama", "ollama"))
        self.assertEqual(offline(NATIVE, "llama.cpp", server).server(), "llama.cpp")
        self.assertEqual(server.paths, ["/api/version", "/api/tags"])

    def test_a_server_that_will_not_say_is_generic_but_an_outage_is_an_error(self):
        self.assertEqual(offline(NATIVE, "auto").server(), "generic")
        adapter = offline(NATIVE, "auto", ScriptedServer({"/api/version": scripted(503, {})}))
        self.assert_says(self.assert_fails("http/unavailable", adapter.server), "(http://127.0.0.1:1)")

    def test_a_model_is_looked_up_once_except_for_a_transport_that_records(self):
        for replayable, look_ups in ((False, 1), (True, 2)):
            server = scripted_ollama("completion")
            server.replayable = replayable
            adapter = offline(NATIVE, "auto", server)
            with mock.patch("adapter_wire.servers.base.monotonic", return_value=0):
                for _ in range(2):
                    adapter.complete("m", ChatRequest("Hi"))
            self.assertEqual(server.paths.count("/api/tags"), 1 + look_ups)

    def test_models_are_listed_beside_the_chat_endpoint(self):
        listing = {"data": [{"id": "one"}, {"id": "two"}]}
        for format, base, path in (
            (NATIVE, "", "/api/tags"),
            (NATIVE, "/prefix", "/prefix/api/tags"),
            (OPENAI, "", "/v1/models"),
            (OPENAI, "/engines/v1", "/engines/v1/models"),
            (OPENAI, "/api/paas/v4", "/api/paas/v4/models"),
            (ANTHROPIC, "/v1/messages", "/v1/models"),
        ):
            adapter = offline(
                format, transport=ScriptedServer({path: listing}), base_url=f"127.0.0.1:1{base}"
            )
            self.assertEqual(adapter.models(), ["one", "two"])

    def test_a_failed_listing_names_its_address(self):
        error = self.assert_fails("http/wrong_path", offline(OPENAI).models)
        self.assert_says(error, "http://127.0.0.1:1/v1/models")

    def test_capabilities_join_the_format_the_server_and_the_model_without_guessing(self):
        able = ("completion", "tools")
        for format, server, unsupported, unknown in (
            (NATIVE, scripted_ollama(*able), "images think tool_choice", ""),
            (NATIVE, scripted_ollama("embedding"), "chat images think tools tool_choice", ""),
            (
                OPENAI,
                scripted_ollama(*able, "vision", "thinking"),
                "context_tokens keep_alive tool_choice",
                "",
            ),
            (ANTHROPIC, scripted_ollama(*able, version="0.13.0"), FIELDS, ""),
            (NATIVE, scripted_ollama(capabilities=None), "tool_choice", "chat images think tools"),
            (ANTHROPIC, ScriptedServer(), "context_tokens keep_alive seed", FIELDS),
        ):
            expected = dict.fromkeys(FIELDS.split(), "supported") | dict.fromkeys(unknown.split(), "unknown")
            expected |= dict.fromkeys(unsupported.split(), "unsupported")
            found = offline(format, "auto", server).capabilities("m")
            self.assertEqual({name: found[name] for name in expected}, expected)

    def test_provenance_is_asked_afresh(self):
        for format in FORMATS:
            server = scripted_ollama("completion")
            adapter = offline(format, "auto", server)
            first = Provenance(format.name, "ollama", "0.24.0", "m", "d1", adapters.__version__, 1)
            self.assertEqual(adapter.provenance("m"), first)
            server.digest = "d2"
            self.assertEqual(adapter.provenance("m"), first._replace(digest="d2"))

    def test_a_missing_model_has_no_capabilities_or_provenance(self):
        server = scripted_ollama()
        del server.routes["/api/show"]
        adapter = offline(NATIVE, "auto", server)
        for ask in (adapter.capabilities, adapter.provenance):
            self.assert_says(self.assert_fails("model_not_found/model_not_found", ask, "other"), "'other'")

    def test_send_is_one_raw_exchange_on_a_connection_of_its_own(self):
        server = ScriptedServer({"/v4/chat/completions": scripted(400, "raw")})
        adapter = offline(OPENAI, transport=server, base_url="127.0.0.1:1/v4")
        answer = adapter.send(OPENAI.path, {"n": 2})
        self.assertEqual(
            (answer.status, answer.body, adapter.send("/Health?a=1").status), (400, b'"raw"', 404)
        )
        self.assertEqual(
            [(sent.method, sent.path, sent.body, sent.api, sent.reuse) for sent in server.requests],
            [
                ("POST", "/v4/chat/completions", b'{"n":2}', OPENAI.name, False),
                ("GET", "/v4/Health?a=1", b"", OPENAI.name, False),
            ],
        )

    def test_a_failed_send_names_its_address(self):
        lost = CannedResponse(200, [], failure=Fault("cut", "scripted fault"))
        adapter = offline(NATIVE, transport=ScriptedServer({"/health": lost}))
        error = self.assert_fails("connection/cut", adapter.send, "/health")
        self.assert_says(error, "http://127.0.0.1:1/health")

    def test_send_takes_only_a_path(self):
        for path in ("", "health", "/two words", "/two\r\nlines", "/é"):
            self.assert_invalid("path: expected a slash", offline(NATIVE).send, path)

    # Closing

    def test_closing_closes_its_own_transport_and_not_the_callers(self):
        for close, method in (
            (close_with, "close"),
            (lambda adapter: asyncio.run(aclose_with(adapter)), "aclose"),
        ):
            own, lent = mock.Mock(spec=ScriptedServer), mock.Mock(spec=ScriptedServer)
            with mock.patch("adapters.HttpTransport", return_value=own):
                for adapter in (NATIVE("127.0.0.1:1"), NATIVE("127.0.0.1:1", transport=lent)):
                    self.assertIs(close(adapter), adapter)
            self.assertEqual(([name for name, _, _ in own.method_calls], lent.method_calls), ([method], []))

    def test_a_server_that_only_seemed_generic_is_asked_again(self):
        server = ScriptedServer()
        adapter = offline(NATIVE, "auto", server)
        self.assertEqual(adapter.server(), "generic")
        server.routes = scripted_ollama().routes
        self.assertEqual(adapter.server(), "ollama")
