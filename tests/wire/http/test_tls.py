"""TLS against scripted servers with throw-away certificates."""

import asyncio
import copy
import errno
import os
import pickle
import select
import shutil
import socket
import ssl
import tempfile
import threading
import unittest
from base64 import b64encode
from importlib.util import find_spec
from unittest import mock

from adapters import ChatRequest
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    CHUNKED,
    CLOSE,
    HOLD,
    PATIENCE,
    RESET,
    acall,
    as_bytes,
    chunk,
    echo,
    head,
    outcome,
    scripted_chat,
    scripted_events,
    scripted_whole,
)
from tests.support.network import KEY, REMOTE, SealedCase, certificate

VERSIONS = (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3)
LARGE = ChatRequest("river " * 2**19, allow_truncation=True)  # the scripted server counts 7 tokens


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
class TlsCase(SealedCase):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        cls.own, cls.client, cls.stranger = (certificate(folder, name) for name in ("own", "client", "other"))

    def serve_tls(self, script=None, version=None, wants_certificate=False):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self.own)
        tls.set_alpn_protocols(["h2", "http/1.1"])
        if version:
            tls.minimum_version = tls.maximum_version = version
        if wants_certificate:
            tls.verify_mode = ssl.CERT_REQUIRED
            tls.load_verify_locations(self.client[0])
        return self.serve(script or scripted_chat("Ta", "gus"), tls)

    def context(self, identity=None):
        context = ssl.create_default_context(cafile=self.own[0])
        if identity:
            context.load_cert_chain(*identity)
        return context


class DefaultContext(TlsCase):
    def setUp(self):
        super().setUp()
        os.environ["SSL_CERT_FILE"] = str(self.own[0])
        self.server = self.serve_tls()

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

    def test_a_ca_file_that_could_not_be_opened_is_read_again(self):
        adapter = self.connect(OpenAI, self.server.url)
        with (
            mock.patch.dict(os.environ, SSL_CERT_FILE=os.devnull),
            mock.patch("socket.create_connection", side_effect=OSError(errno.EMFILE, "Too many open files")),
        ):
            self.assert_fails(self.agreed(adapter, ["complete"]), "connection/unreachable", "ulimit")
        self.assertEqual(outcome(self.agreed(adapter)), "Tagus")


class OwnContext(TlsCase):
    def test_a_private_ca_is_trusted_only_by_the_adapter_that_was_given_it(self):
        url = self.serve_tls().url
        self.assertEqual(outcome(self.agreed(self.connect(OpenAI, url, ssl_context=self.context()))), "Tagus")
        other = ssl.create_default_context(cafile=self.stranger[0])
        self.assert_fails(
            self.agreed(self.connect(OpenAI, url, ssl_context=other)), "connection/tls", "private CA"
        )

    def test_a_client_certificate_is_presented_and_large_bodies_cross_whole(self):
        for version in VERSIONS:
            server = self.serve_tls(echo, version, wants_certificate=True)
            adapter = self.connect(OpenAI, server.url, ssl_context=self.context(self.client))
            with self.subTest(version):
                self.assertTrue(outcome(self.agreed(adapter, request=LARGE)) == "river " * 2**19)

    def test_a_missing_or_refused_client_certificate_is_a_tls_error(self):
        for version in VERSIONS:
            server = self.serve_tls(None, version, wants_certificate=True)
            for identity in (None, self.stranger):
                adapter = self.connect(OpenAI, server.url, ssl_context=self.context(identity))
                for request in (ASK, LARGE):  # the write of a large one fails before the alert is read
                    with self.subTest(version, identity=identity, large=request is LARGE):
                        error = self.agreed(adapter, request=request)
                        self.assert_fails(error, "connection/tls", "client certificate")
                        self.assertFalse(error.retryable)
            self.assertEqual(server.requests, [])

    @unittest.skipUnless(find_spec("uvloop"), "uvloop is not installed")
    def test_the_same_holds_on_uvloop(self):
        import uvloop

        server = self.serve_tls(wants_certificate=True)
        for identity, expected in ((self.client, "Tagus"), (self.stranger, "connection/tls")):
            adapter = self.connect(OpenAI, server.url, ssl_context=self.context(identity))
            for request in (ASK, LARGE):
                self.assertEqual(
                    outcome(uvloop.run(acall("astream", adapter, "scripted", request))), expected
                )

    def test_a_server_that_hangs_up_without_an_alert_may_have_wanted_one(self):
        for ending in (CLOSE, RESET):
            adapter = self.connect(OpenAI, self.serve_tls([ending]).url, ssl_context=self.context())
            self.assert_fails(self.agreed(adapter), "connection/cut", "client certificate")

    def test_bytes_put_into_the_encrypted_stream_are_not_taken_for_the_reply(self):
        def script(request):
            yield head(200)
            socket.socket.sendall(request.socket, as_bytes(scripted_whole(OpenAI.path, "forged")))
            yield CLOSE

        adapter = self.connect(OpenAI, self.serve_tls(script).url, ssl_context=self.context())
        self.assert_fails(self.agreed(adapter), "connection/cut")

    def test_a_context_that_another_client_set_to_http_2_is_named(self):
        context = self.context()
        context.set_alpn_protocols(["h2", "http/1.1"])
        adapter = self.connect(OpenAI, self.serve_tls().url, ssl_context=context)
        self.assert_fails(self.agreed(adapter), "connection/tls", "only HTTP/1.1")

    def test_what_cannot_verify_a_server_is_refused(self):
        trusting = self.context()
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        for context in (False, "ca.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trusting):
            with self.subTest(context), self.assertRaisesRegex(ValueError, "^ssl_context: "):
                OpenAI("https://127.0.0.1:1", ssl_context=context)

    def test_a_copy_keeps_the_context_and_pickling_says_why_it_cannot(self):
        adapter = self.connect(OpenAI, self.serve_tls().url, ssl_context=self.context())
        for each in (adapter, copy.copy(adapter), self.enterContext(copy.deepcopy(adapter))):
            self.assertEqual(outcome(self.agreed(each)), "Tagus")
        with self.assertRaisesRegex(TypeError, "ssl_context.*make it in the process"):
            pickle.dumps(adapter)
