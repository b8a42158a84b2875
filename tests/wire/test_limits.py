"""Sizes, against scripted servers. tests/soak has these at full size."""

import gzip
import sys
from unittest import mock

from adapters import ADAPTERS, AdapterError, ChatRequest, Tool
from adapters import OllamaChatAdapter as Ollama
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import CHUNKED, STREAM_WAYS, LoopbackCase, chunked, endless, head, http, sse


class Sizes(LoopbackCase):
    def setUp(self):
        self.enterContext(mock.patch.multiple("adapter_wire.limits", REPLY=2**20, EVENT=2**18))

    def test_an_endless_body(self):
        for format, opening, filler in (
            (OpenAI, b"", b" "),
            (OpenAI, b"{", b"a"),
            (OpenAI, b"data: ", b"a"),
            (OpenAI, b"", b"data: " + b"a" * 999 + b"\n"),
            (OpenAI, b"", b":" + b"a" * 999 + b"\n\n"),
            (Ollama, b"", b"a"),
        ):
            with self.subTest(opening=opening, filler=filler[:9]):
                self.assert_fails(
                    self.ending(format, endless(head() + opening, filler)), "protocol/too_large"
                )

    def test_endless_http_with_no_body_in_it(self):
        padding = b"X-Padding: " + b"a" * 9999 + b"\r\n"
        for opening, filler in (
            (b"HTTP/1.1 200 OK\r\nX: ", b"a"),
            (b"HTTP/1.1 200 OK\r\n", padding),
            (b"", b"HTTP/1.1 100 Continue\r\n" + padding + b"\r\n"),
            (CHUNKED + b"1;", b"a"),
            (CHUNKED + b"0\r\n", padding),
        ):
            with self.subTest(opening=opening, filler=filler[:9]):
                self.assert_fails(self.ending(OpenAI, endless(opening, filler)), "protocol/malformed")

    def test_an_endless_error_gives_its_status_and_a_bounded_piece(self):
        error = self.ending(OpenAI, endless(head(500), b"a"))
        self.assert_fails(error, "http/server_error")
        self.assertLessEqual(len(error.raw), 4096)

    def test_a_gzip_bomb(self):
        script = http(gzip.compress(b" " * 2**20) * 1000, 200, "Content-Encoding: gzip")
        self.assert_fails(self.ending(OpenAI, script), "protocol/too_large")

    def test_endless_tool_calls(self):
        self.enterContext(mock.patch("adapter_wire.limits.PARTS", 50))
        event = b'{"message": {"tool_calls": [{"function": {"name": "tide"}}]}}\n'
        error = self.ending(Ollama, endless(head(), event), STREAM_WAYS)
        self.assert_fails(error, "protocol/too_large", "tool calls")

    def test_deep_nesting(self):
        for format in ADAPTERS.values():
            self.assert_fails(
                self.ending(format, http(b"[" * 200_000 + b"\n")), "protocol/malformed", "nested"
            )
        self.assert_fails(
            self.ending(OpenAI, chunked(sse(b"[" * 200_000 + b"]")), STREAM_WAYS), "protocol/malformed"
        )

    def test_nesting_that_only_just_parses_breaks_nothing_later(self):
        tools = ChatRequest("Tide?", tools=[Tool("tide", "", {"additionalProperties": {"const": 1}})])
        schema = ChatRequest("Tide?", schema={"items": {"$ref": "#"}, "minItems": 1})
        adapter, limit = Ollama("127.0.0.1:1"), sys.getrecursionlimit()
        for depth in range(limit - 100, limit):
            nest = "[" * depth + "]" * depth
            for status, body, request in (
                (200, '{"error": {"code": NEST}}', None),
                (400, '{"error": {"param": NEST, "message": NEST}}', None),
                (200, '{"message": {"content": NEST}}', None),
                (200, '{"message": {"content": "NEST"}, "done": true}', schema),
                (200, '{"message": {"tool_calls": [{"function": CALL}]}, "done": true}', tools),
            ):
                body = body.replace("CALL", '{"name": "tide", "arguments": {"at": NEST}}').replace(
                    "NEST", nest
                )
                with self.assertRaises(AdapterError):
                    adapter.parse(status, body, request)
