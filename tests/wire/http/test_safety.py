"""Where prompts and keys go. Servers and proxies are scripted, and every name resolves to loopback."""

import asyncio
import logging
import os
import pickle
import select
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import traceback
import unittest
from base64 import b64encode
from pathlib import Path
from unittest import mock
from urllib.parse import quote

from adapter_wire.http.address import is_global
from adapter_wire.http.client import HttpTransport
from adapter_wire.redaction import printable
from adapters import ADAPTERS, AdapterError, ChatRequest, Tool
from adapters import AnthropicCompatibleAdapter as Anthropic
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    CHUNKED,
    CLOSE,
    HOLD,
    PATIENCE,
    LoopbackCase,
    acall,
    as_bytes,
    call,
    chunk,
    four_ways,
    head,
    http,
    outcome,
    scripted_chat,
    scripted_events,
)

KEY = "sk-made/Up+quince=key"
REMOTE = "models.example"


class SealedCase(LoopbackCase):
    """No proxy variable is inherited, and no name can lead off this machine."""

    def setUp(self):
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.enterContext(mock.patch.dict(os.environ, inherited, clear=True))
        os.environ["no_proxy"] = "unused.example"  # with none at all, macOS and Windows use their settings
        resolve = socket.getaddrinfo
        self.resolver = self.enterContext(mock.patch("socket.getaddrinfo"))
        self.resolver.side_effect = lambda host, *rest, **named: resolve("127.0.0.1", *rest, **named)

    def remote(self, url, **settings):
        return self.connect(OpenAI, url, allow_remote=True, **settings)


def tunnel_to(server):
    def script(request):
        with socket.create_connection(("127.0.0.1", server.port)) as onward:
            yield head(200)
            other_end = {request.socket: onward, onward: request.socket}
            while data := (source := select.select(list(other_end), [], [])[0][0]).recv(2**16):
                other_end[source].sendall(data)
        yield CLOSE

    return script


@unittest.skipUnless(shutil.which("openssl"), "the openssl command makes the throw-away certificate")
class Tls(SealedCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
            " -keyout key.pem -out cert.pem"
            f" -subj /CN=throw-away -addext subjectAltName=IP:127.0.0.1,DNS:{REMOTE}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        cls.certificate = folder / "cert.pem"
        cls.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        cls.tls.load_cert_chain(cls.certificate, folder / "key.pem")

    def setUp(self):
        super().setUp()
        os.environ["SSL_CERT_FILE"] = str(self.certificate)
        self.server = self.serve(scripted_chat("Ta", "gus"), self.tls)

    def test_a_trusted_server_is_reached_with_the_key(self):
        adapter = self.remote(f"https://{REMOTE}:{self.server.port}", api_key=KEY)
        self.assertEqual(outcome(self.agreed(adapter)), "Tagus")
        self.assertEqual({each.headers["authorization"] for each in self.server.requests}, {f"Bearer {KEY}"})

    def test_async_calls_share_a_connection_and_start_no_thread(self):
        start, starters = threading.Thread.start, set()

        def watched_start(thread):
            starters.add(threading.current_thread())
            start(thread)

        async def ask_thrice():
            async with OpenAI(self.server.url, server="generic") as adapter:
                return [
                    await acall(way, adapter, "scripted", ASK)
                    for way in ("acomplete", "acomplete", "astream")
                ]

        with mock.patch.object(threading.Thread, "start", watched_start):
            self.assertEqual(list(map(outcome, asyncio.run(ask_thrice()))), ["Tagus"] * 3)
        self.assertNotIn(threading.current_thread(), starters)
        self.assertEqual(self.server.connections, 1)

    def test_an_untrusted_certificate_gets_no_request(self):
        os.environ["SSL_CERT_FILE"] = os.devnull
        error = self.agreed(self.connect(OpenAI, self.server.url))
        self.assert_fails(error, "connection/tls", "certificate verify failed")
        self.assertEqual((self.server.requests, error.retryable), ([], False))

    def test_a_certificate_for_another_name_gets_no_request(self):
        error = self.agreed(self.remote(f"https://other.example:{self.server.port}"))
        self.assert_fails(error, "connection/tls", "other.example")
        self.assertEqual(self.server.requests, [])

    def test_a_handshake_that_is_never_answered_times_out(self):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            adapter = self.connect(OpenAI, f"https://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
            self.assert_fails(self.agreed(adapter, ("complete", "acomplete")), "timeout/timeout")

    def test_a_stream_that_loses_its_connection_is_cut(self):
        self.server.script = [CHUNKED, chunk(scripted_events(OpenAI.path, "Ta")[0]), CLOSE]
        error = self.agreed(self.connect(OpenAI, self.server.url), ("stream", "astream"))
        self.assert_fails(error, "connection/cut")
        self.assertEqual(error.partial.text, "Ta")

    def test_leaving_an_async_stream_closes_the_connection(self):
        self.server.script = [CHUNKED, chunk(scripted_events(OpenAI.path, "Ta")[0]), HOLD]

        async def leave():
            async with self.connect(OpenAI, self.server.url).astream("scripted", ASK) as stream:
                await anext(stream)
            return await asyncio.to_thread(self.server.hung_up.wait, PATIENCE)

        self.assertTrue(asyncio.run(leave()))

    def test_a_proxy_sees_only_the_tunnel_and_its_own_login(self):
        proxy = self.serve(tunnel_to(self.server))
        os.environ["HTTPS_PROXY"] = f"http://me:p%40ss@127.0.0.1:{proxy.port}"
        self.assertEqual(
            outcome(self.agreed(self.remote(f"https://{REMOTE}:{self.server.port}", api_key=KEY))), "Tagus"
        )
        target = f"{REMOTE}:{self.server.port}"
        headers = {"host": target, "proxy-authorization": f"Basic {b64encode(b'me:p@ss').decode()}"}
        self.assertEqual(
            [each[:3] for each in proxy.requests], [("CONNECT", target, headers)] * proxy.connections
        )
        self.assertFalse([each for each in self.server.requests if "proxy-authorization" in each.headers])

    def test_the_certificate_is_verified_through_a_proxy(self):
        os.environ["HTTPS_PROXY"] = self.serve(tunnel_to(self.server)).url
        self.assert_fails(
            self.agreed(self.remote(f"https://other.example:{self.server.port}")), "connection/tls"
        )
        self.assertEqual(self.server.requests, [])


class Proxies(SealedCase):
    def setUp(self):
        super().setUp()
        self.server = self.serve(scripted_chat("direct"))
        self.proxy = self.serve(scripted_chat("proxied"))
        self.url = f"http://{REMOTE}:{self.server.port}"
        os.environ["HTTP_PROXY"] = os.environ["HTTPS_PROXY"] = self.proxy.url

    def test_a_remote_host_goes_through_the_proxy(self):
        self.assertEqual(outcome(self.agreed(self.remote(self.url))), "proxied")
        self.assertEqual({each.path for each in self.proxy.requests}, {self.url + OpenAI.path})

    def test_a_local_name_does_not(self):
        for host in ("localhost", "ollama", "gpu.internal"):
            self.assertEqual(outcome(self.agreed(self.remote(f"{host}:{self.server.port}"))), "direct")
        self.assertEqual(self.proxy.connections, 0)

    def test_no_proxy_is_honoured(self):
        os.environ["no_proxy"] = "other.test, .example"
        self.assertEqual(outcome(self.agreed(self.remote(self.url))), "direct")

    def test_a_proxy_that_cannot_be_used_is_named_and_not_bypassed(self):
        unused = self.enterContext(socket.socket())
        unused.bind(("127.0.0.1", 0))
        for scheme, saying in (("socks5h", "socks5h"), ("http", "cannot connect through")):
            os.environ["HTTP_PROXY"] = f"{scheme}://me:hunter2@127.0.0.1:{unused.getsockname()[1]}"
            error = self.agreed(self.remote(self.url))
            self.assert_fails(error, "connection/unreachable", saying)
            self.assertIn("NO_PROXY", str(error))
            self.assertNotIn("hunter2", str(error))
        self.assertEqual(self.server.connections, 0)

    def test_a_refused_tunnel_gives_its_status(self):
        self.proxy.script = http(b"", 407)
        self.assert_fails(
            self.agreed(self.remote(f"https://{REMOTE}:{self.server.port}")), "connection/unreachable", "407"
        )

    def test_a_key_is_not_handed_to_a_proxy_in_clear(self):
        self.assert_fails(self.agreed(self.remote(self.url, api_key=KEY)), "connection/tls", "use https")
        self.assertEqual(self.proxy.connections + self.server.connections, 0)


class Destinations(SealedCase):
    def pretend_loopback_is_public(self):
        self.enterContext(mock.patch("adapter_wire.http.route.is_global", lambda ip: is_global(ip) or True))

    def test_a_key_does_not_travel_in_clear_to_a_public_address(self):
        self.pretend_loopback_is_public()
        server = self.serve(scripted_chat("Tagus"))
        for settings in ({"api_key": KEY}, {"headers": {"X-Auth-Token": KEY}}):
            adapter = self.connect(OpenAI, f"ollama:{server.port}", **settings)
            self.assert_fails(self.agreed(adapter), "connection/tls", "use https")
        self.assertEqual(server.connections, 0)

    def test_nor_over_a_connection_that_an_adapter_without_a_key_left_open(self):
        self.pretend_loopback_is_public()
        server, transport = self.serve(scripted_chat("Tagus")), HttpTransport()
        self.addCleanup(transport.close)
        adapters = [self.connect(OpenAI, server.url, transport=transport, api_key=key) for key in (None, KEY)]

        async def ask_each():
            return [await acall("acomplete", adapter, "scripted", ASK) for adapter in adapters]

        for endings in (
            [call("complete", each, "scripted", ASK) for each in adapters],
            asyncio.run(ask_each()),
        ):
            self.assertEqual(list(map(outcome, endings)), ["Tagus", "connection/tls"])

    def test_a_name_that_does_not_resolve_is_unreachable(self):
        self.resolver.side_effect = socket.gaierror(socket.EAI_NONAME, "no such name")
        self.assert_fails(
            self.agreed(self.connect(OpenAI, "ollama:1")), "connection/unreachable", "no such name"
        )

    def test_a_redirect_is_reported_and_not_followed(self):
        elsewhere = self.serve(scripted_chat("Tagus"))
        for status in (301, 302, 307, 308):
            script = http(b"", status, f"Location: {elsewhere.url}{OpenAI.path}")
            error = self.ending(OpenAI, script, api_key=KEY, server="auto")
            self.assert_fails(error, "http/redirect", elsewhere.url)
        self.assertEqual(elsewhere.connections, 0)

    def test_no_other_providers_key_is_sent(self):
        os.environ.update(OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY, OLLAMA_API_KEY=KEY)
        server = self.serve(scripted_chat("Tagus"))
        for format in ADAPTERS.values():
            self.assertEqual(outcome(self.agreed(self.connect(format, server.url), ["complete"])), "Tagus")
        self.assertNotIn(KEY, str(server.requests))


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


class WhatIsShown(SealedCase):
    def test_a_key_is_removed_also_where_it_is_clipped_or_spelled_by_go(self):
        key = "sk-a&b" + "0123456789" * 6
        adapter = OpenAI("127.0.0.1:1", api_key=key)
        clipped = {"choices": [{"message": {"content": f'"{key}"'}, "finish_reason": "stop"}]}
        for status, body in ((200, as_bytes(clipped)), (401, key.replace("&", "\\u0026"))):
            with self.assertRaises(AdapterError) as caught:
                adapter.parse(status, body, ChatRequest("Hi", schema={"type": "integer"}))
            self.assertNotIn("0123456789", f"{caught.exception} {caught.exception.raw}")

    def test_a_key_that_the_server_echoes_shows_nowhere(self):
        key = KEY.encode()
        named_call = {"tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": {"at": KEY}}}]}
        tide = Tool("tide", "The tide.", {"properties": {"at": {"enum": ["noon"]}}})
        for name, script in {
            "error": http({"error": {"message": f"bad key {KEY}"}}, 401),
            "escaped": http(as_bytes({"error": KEY}).replace(b"/", b"\\/"), 401),
            "error in a 200": http({"error": KEY}),
            "where the message is cut": http(b"x" * 480 + key, 500),
            "where raw is cut": http(b"x" * 4080 + key, 500),
            "redirect": http(b"", 302, f"Location: /login?key={quote(KEY, safe='')}"),
            "not JSON": http(b"{" + key),
            "not HTTP": [b"x" * 65 + key + b"\r\n\r\n", CLOSE],
            "encoding": http(b"", 200, f"Content-Encoding: {KEY}"),
            "transfer coding": head(200, f"Transfer-Encoding: {KEY}"),
            "finish": http({"choices": [{"message": {}, "finish_reason": KEY}]}),
            "problem": http({"choices": [{"message": named_call, "finish_reason": "stop"}]}),
        }.items():
            adapter = self.connect(OpenAI, self.serve(script).url, api_key=KEY)
            with self.assertLogs("adapters", logging.DEBUG) as logs:
                errors = four_ways(adapter, "scripted", ChatRequest("Tide?", tools=[tide]))
            for way, error in errors.items():
                shown = [repr(adapter), repr(error), error.raw, error.problems, *map(vars, logs.records)]
                shown += traceback.format_exception(error)
                cause = error
                while cause := cause.__context__:
                    shown += [repr(cause), vars(cause)]
                if error.partial is None:  # the model's own output is never rewritten
                    shown.append(pickle.dumps(error))
                with self.subTest(name, way=way):
                    self.assertNotRegex(str(shown), "quince|sk-made")

    def test_an_error_survives_pickling_whole(self):
        script = [CHUNKED, chunk(scripted_events(OpenAI.path, "Ta")[0]), CLOSE]
        error = self.ending(OpenAI, script, ["stream"])
        copy = pickle.loads(pickle.dumps(error))
        self.assertEqual((vars(copy), str(copy), copy.partial.text), (vars(error), str(error), "Ta"))

    def test_a_servers_words_cannot_drive_the_terminal(self):
        said = "\x1b]0;title\x07\x9b2J\r\n\ud800 sorry"
        body = b'{"error": "\\u001b]0;title\\u0007\\u009b2J\\r\\n\\ud800 sorry"}'
        error = self.ending(OpenAI, http(body, 500))
        self.assert_fails(error, "http/server_error", "sorry")
        self.assertTrue(str(error).isprintable(), ascii(error))
        self.assertEqual(printable(said), "\\x1b]0;title\\x07\\x9b2J\\x0d\n\\ud800 sorry")


# It runs in a process of its own, since forking one that has the server's threads is unsafe.
FORKING_CLIENT = """
import asyncio, os, sys
from adapters import ChatRequest, OpenAICompatibleAdapter

adapter = OpenAICompatibleAdapter(sys.argv[1], server="generic", timeout=20)

def ask(who):
    adapter.complete(who, ChatRequest("Hi"))

def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
            adapter.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)

async def aask(who):
    await adapter.acomplete(who, ChatRequest("Hi"))

async def main():
    await aask("async parent")
    in_child(lambda: asyncio.run(aask("async child")))
    await aask("async parent")

ask("parent")
in_child(lambda: ask("child"))
ask("parent")
asyncio.run(main())
"""
ABANDONING_CLIENT = """
import asyncio, os, sys
from adapters import ChatRequest, OpenAICompatibleAdapter

def fork_a_bystander():
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)

async def main():
    async with adapter.astream("scripted", ChatRequest("Hi")):
        fork_a_bystander()

adapter = OpenAICompatibleAdapter(sys.argv[1], server="generic")
with adapter.stream("scripted", ChatRequest("Hi")):
    fork_a_bystander()
asyncio.run(main())
print(flush=True)
os.wait(), os.wait()
"""


@unittest.skipUnless(hasattr(os, "fork"), "this platform has no fork")
class Fork(LoopbackCase):
    def start(self, program, server):
        command = [sys.executable, "-c", program, server.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return self.enterContext(subprocess.Popen(command, cwd=Path(__file__).parents[3], **pipes))

    def test_a_child_neither_uses_nor_ends_its_parents_connection(self):
        server = self.serve(scripted_chat("Tagus"))
        self.assertEqual(self.start(FORKING_CLIENT, server).wait(3 * PATIENCE), 0)
        users = {}
        for request in server.requests:
            users.setdefault(request.connection, set()).add(request.json["model"])
        self.assertEqual(len(server.requests), 6)
        self.assertEqual({len(names) for names in users.values()}, {1})

    def test_leaving_a_stream_ends_it_although_a_child_has_its_socket(self):
        server = self.serve([CHUNKED, HOLD])
        self.start(ABANDONING_CLIENT, server).stdout.readline()
        self.assertEqual(server.connections, 2)
        self.assertTrue(server.wait_until_idle())
