"""Proxy variables, with a scripted proxy."""

import os
import socket

from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import http, outcome, scripted_chat
from tests.support.network import KEY, REMOTE, SealedCase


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
