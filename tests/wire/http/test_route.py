"""Where prompts and keys go, and what is said when they cannot."""

import asyncio
import os
import socket
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from adapter_tools.recording import Recorder
from adapter_wire.http.address import is_global
from adapter_wire.http.route import Route
from adapter_wire.transport import Address, HttpRequest
from adapters import ADAPTERS, HttpTransport, Observer
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    acall,
    call,
    http,
    outcome,
    scripted_chat,
)
from tests.support.network import KEY, SealedCase, run_program

OUT_OF_DESCRIPTORS = """
import asyncio, resource, socket, sys
from adapters import AdapterError, ChatRequest, OpenAICompatibleAdapter

def no_such_name(*asked, **named):
    raise socket.gaierror(socket.EAI_NONAME, "no such name")

if "ollama" in sys.argv[1]:
    socket.getaddrinfo = no_such_name

async def main():
    adapter = OpenAICompatibleAdapter(sys.argv[1], server="generic")
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for ask in (adapter.complete, adapter.acomplete):
        try:
            await ask("scripted", ChatRequest("Hi"))
        except AdapterError as error:
            print(error)

asyncio.run(main())
"""


class Rendering(unittest.TestCase):
    def test_a_post_says_its_length_even_with_no_body(self):
        address = Address("http", "127.0.0.1", 1, local=True)
        for method, has_length in (("POST", True), ("GET", False)):
            [sent] = Route(address, None).render(HttpRequest(method, address, "/", ()))
            self.assertEqual(b"\r\nContent-Length: 0\r\n" in sent, has_length)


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

    @unittest.skipUnless(find_spec("resource"), "this platform has no limit to lower")
    def test_running_out_of_descriptors_is_not_blamed_on_the_server(self):
        port = self.serve(scripted_chat("Tagus")).port
        for origin in ("http://127.0.0.1", "https://127.0.0.1", "http://ollama"):
            said = run_program(OUT_OF_DESCRIPTORS, f"{origin}:{port}")
            self.assertEqual(said.count("ulimit -n"), 2, said)
            self.assertNotIn("start the server", said)


class Queries(SealedCase):
    QUERY = "api-version=2025-04-01-preview"
    PATH = "/openai/deployments/mini/chat/completions"

    def test_it_goes_with_every_request(self):
        server = self.serve(scripted_chat("Tagus"))
        adapter = self.connect(OpenAI, f"{server.url}{self.PATH}?{self.QUERY}", server="auto")
        self.assertEqual(outcome(self.agreed(adapter)), "Tagus")
        *look_ups, last = [request.path for request in server.requests]
        self.assertEqual(last, f"{self.PATH}?{self.QUERY}")
        self.assertEqual({path.partition("?")[2] for path in look_ups}, {self.QUERY})
        adapter.send("/v1/files?limit=1")
        self.assertEqual(server.requests[-1].path, f"/openai/deployments/mini/files?limit=1&{self.QUERY}")

    def test_it_is_shown_nowhere(self):
        saved = Path(self.enterContext(tempfile.TemporaryDirectory()), "traffic.json")
        server, observer, recorder = self.serve(http(b"", 500)), mock.Mock(Observer), Recorder(saved)
        self.addCleanup(recorder.close)
        url = f"{server.url}{self.PATH}?{self.QUERY}"
        adapter = self.connect(OpenAI, url, observers=[observer], transport=recorder)
        error = self.agreed(adapter, ["complete"])
        recorder.save()
        for shown in (str(error), repr(adapter), saved.read_text()):
            self.assertIn(self.PATH, shown)
            self.assertNotIn("api-version", shown)
        self.assertIn(server.url, str(observer.mock_calls))
        self.assertNotIn("api-version", str(observer.mock_calls))

    def test_one_that_seems_to_hold_a_key_is_refused_without_quoting_it(self):
        for query in (
            "key=hunter2",
            "api-version=1&Subscription-Key=hunter2",
            "a=1;access_token=hunter2",
            "%6Bey=hunter2",
            "code=hunter2",
            "sig=hunter2",
            "k=hunter2" + "a1" * 8,
            "id=hunter2a-1111-2222-3333-444444444444",
            "hunter2" + "a1" * 8,
        ):
            with (
                self.subTest(query),
                self.assertRaisesRegex(ValueError, "^base_url: (?!.*hunter2).*api_key="),
            ):
                OpenAI(f"https://box{self.PATH}?{query}")
