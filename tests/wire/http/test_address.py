"""Base URLs, OLLAMA_HOST and headers as people type them."""

import os
import unittest
from unittest import mock

from adapters import AnthropicCompatibleAdapter as Anthropic
from adapters import OllamaChatAdapter as Ollama
from adapters import OpenAICompatibleAdapter as OpenAI
from adapters import from_env
from tests.support.loopback import http, scripted_chat
from tests.support.network import KEY, SealedCase


class Spellings(unittest.TestCase):
    def test_hosts_and_ports(self):
        for typed, origin in {
            "localhost": "http://localhost:11434",
            "localhost:8080": "http://localhost:8080",
            ":8080": "http://127.0.0.1:8080",
            "0.0.0.0": "http://127.0.0.1:11434",
            "http://0.0.0.0:8080/": "http://127.0.0.1:8080",
            "[::]:8080": "http://[::1]:8080",
            "::": "http://[::1]:11434",
            "::1": "http://[::1]:11434",
            "HTTP://Ollama": "http://ollama",
            "https://gpu_2.internal:443": "https://gpu_2.internal",
            "b\N{LATIN SMALL LETTER U WITH DIAERESIS}ro.local": "http://xn--bro-hoa.local:11434",
            ' "127.0.0.1:8080"\r\n': "http://127.0.0.1:8080",
            "\N{BYTE ORDER MARK}127.0.0.1:8080": "http://127.0.0.1:8080",
        }.items():
            with self.subTest(typed), mock.patch.dict(os.environ, OLLAMA_HOST=typed):
                self.assertEqual(Ollama(typed).url, origin + "/api/chat")
                self.assertEqual(Ollama().url, origin + "/api/chat")

    def test_a_blank_ollama_host_is_the_default(self):
        for blank in ("", " ", '""'):
            with mock.patch.dict(os.environ, OLLAMA_HOST=blank):
                self.assertEqual(Ollama().url, "http://127.0.0.1:11434/api/chat")

    def test_any_formats_base_serves_every_format(self):
        tails = ("", "/", "/v1", "//v1//", "/api", "/api/chat", "/v1/messages", "/v1/chat/completions/")
        for format in (Ollama, OpenAI, Anthropic):
            for prefix in ("", "/engines", "/team/a"):
                for tail in tails:
                    with self.subTest(format.name, path=prefix + tail):
                        self.assertEqual(
                            format(f"http://box{prefix}{tail}").url, f"http://box{prefix}{format.path}"
                        )

    def test_gateways_keep_their_own_layout(self):
        for typed, path in {
            "/api/v1": "/api/v1/chat/completions",
            "/api/chat/completions": "/api/chat/completions",
            "/chat/completions": "/chat/completions",
            "/api/paas/v4": "/api/paas/v4/chat/completions",
            "/v1beta/openai/": "/v1beta/openai/chat/completions",
            "/vault": "/vault/v1/chat/completions",
            "/caf\N{LATIN SMALL LETTER E WITH ACUTE}/a%20b": "/caf%C3%A9/a%20b/v1/chat/completions",
        }.items():
            with self.subTest(typed):
                self.assertEqual(OpenAI("http://box" + typed).url, "http://box" + path)

    def test_what_is_not_a_base_url_is_refused_without_quoting_it(self):
        for typed in (
            "",
            "http://",
            "ftp://box",
            "box:0",
            "box:65536",
            "box:hunter2",
            "http://[::1",
            "http://box/a b",
            "http://box/\r\nX: y",
            "http://me:hunter2@box",
            "http://me:hunter2\N{FULLWIDTH COMMERCIAL AT}box",
            "http://box/?key=hunter2",
            "http://box/#hunter2",
            "?a=1",
            "http://box\\other",
            11434,
        ):
            with self.subTest(typed), self.assertRaisesRegex(ValueError, "^base_url: (?!.*hunter2)"):
                Ollama(typed, allow_remote=True)

    def test_a_bad_variable_is_named(self):
        with (
            mock.patch.dict(os.environ, OLLAMA_HOST="box:none"),
            self.assertRaisesRegex(ValueError, "^OLLAMA_HOST"),
        ):
            Ollama()


class LocalOrRemote(unittest.TestCase):
    def test_local_hosts_need_no_flag(self):
        hosts = (
            "127.9.9.9",
            "10.1.2.3",
            "192.168.0.7",
            "100.64.0.1",
            "[fd00::1]",
            "ollama",
            "a.local.",
            "a.b.internal",
        )
        for host in hosts:
            self.assertEqual(Ollama(f"http://{host}").url, f"http://{host}/api/chat")

    def test_any_other_host_needs_allow_remote(self):
        for host in (
            "models.example",
            "localhost.example",
            "127.0.0.1.example",
            "models\N{IDEOGRAPHIC FULL STOP}example",
            "11.0.0.1",
            "[::ffff:11.0.0.1]",
            "[2002:b00:1::]",
        ):
            with self.subTest(host):
                with self.assertRaisesRegex(ValueError, "allow_remote=True"):
                    Ollama(f"http://{host}")
                self.assertTrue(Ollama(f"http://{host}", allow_remote=True).url.endswith("/api/chat"))

    def test_a_number_is_not_a_one_word_name(self):
        for host in ("184549377", "0xb000001", "013.0.0.1", "11.1", "184549377."):
            with self.subTest(host), self.assertRaisesRegex(ValueError, "neither a name nor an IP address"):
                Ollama(f"http://{host}")

    def test_the_variable_allows_remote_hosts_only_when_it_says_yes(self):
        with mock.patch.dict(os.environ, ADAPTER_BASE_URL="https://models.example", ADAPTER_API=OpenAI.name):
            os.environ["ADAPTER_ALLOW_REMOTE"] = "1"
            self.assertEqual(from_env().url, "https://models.example/v1/chat/completions")
            for other in ("", "0", "false", "maybe"):
                os.environ["ADAPTER_ALLOW_REMOTE"] = other
                with self.subTest(other), self.assertRaisesRegex(ValueError, "ADAPTER_ALLOW_REMOTE"):
                    from_env()


class Headers(SealedCase):
    def test_what_could_split_a_request_is_refused_without_quoting_it(self):
        for settings in (
            {"api_key": "hunter2\r\nX-Other: 1"},
            {"api_key": "hunter2\N{EN DASH}"},
            {"api_key": b"hunter2"},
            {"headers": {"X-Token": "hunter2\nX-Other: 1"}},
            {"headers": {"X-Token": "hunter2\0"}},
            {"headers": {"X-Token: hunter2": ""}},
            {"headers": {"X-Count": 1}},
            {"headers": {"content-length": "0"}},
            {"headers": [("X-Token", "hunter2")]},
        ):
            with (
                self.subTest(settings),
                self.assertRaisesRegex(ValueError, "^(api_key|headers): (?!.*hunter2)"),
            ):
                OpenAI("127.0.0.1:1", **settings)

    def test_a_raw_path_cannot_add_a_header_or_change_the_host(self):
        server = self.serve(http(b""))
        for path in ("/a HTTP/1.1\r\nX-Other: 1", ".other.example/", ""):
            with self.subTest(path), self.assertRaisesRegex(ValueError, "^path: "):
                self.connect(OpenAI, server.url).send(path)
        self.assertEqual(server.connections, 0)

    def test_the_callers_headers_replace_the_librarys_and_a_pasted_key_is_trimmed(self):
        server = self.serve(scripted_chat("Tagus"))
        self.agreed(
            self.connect(Anthropic, server.url, api_key=f" {KEY}\r\n", headers={"user-agent": "mine"})
        )
        sent = {(each.headers["x-api-key"], each.headers["user-agent"]) for each in server.requests}
        self.assertEqual(sent, {(KEY, "mine")})
