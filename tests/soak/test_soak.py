"""The limits at full size, against scripted servers. Each client process is capped at 512 MB."""

import asyncio
import gzip
import json
import subprocess
import sys
import threading
import unittest
from itertools import cycle

from adapters import ChatRequest
from adapters import OllamaChatAdapter as Ollama
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    CHUNKED,
    CLOSE,
    PATIENCE,
    STREAM_WAYS,
    WAYS,
    WHOLE_WAYS,
    LoopbackCase,
    acall,
    chunk,
    echo,
    endless,
    head,
    http,
    outcome,
    scripted_chat,
    scripted_events,
    scripted_whole,
)
from tests.wire import test_properties

from . import soak

MIB = 2**20


@soak
@unittest.skipUnless(sys.platform == "linux", "only Linux enforces the cap on memory")
class Capped(LoopbackCase):
    def run_client(self, job, format, script, argument):
        url = self.serve(script).url
        command = [
            sys.executable,
            "-W",
            "error",
            "-m",
            "tests.support.soak_client",
            job,
            format.name,
            url,
            argument,
        ]
        done = subprocess.run(command, cwd=test_properties.ROOT, capture_output=True, text=True, timeout=600)
        self.assertEqual((done.returncode, done.stderr), (0, ""), done.stderr)
        return json.loads(done.stdout)

    def assert_ends(self, expected, format, script, ways=WAYS):
        self.assertEqual(self.run_client("once", format, script, ",".join(ways)), [expected] * len(ways))

    def test_an_endless_body(self):
        self.assert_ends("protocol/too_large", OpenAI, endless(head() + b'{"a": "', b"a"))

    def test_an_endless_event(self):
        self.assert_ends("protocol/too_large", OpenAI, endless(head() + b"data: ", b"a"), STREAM_WAYS)

    def test_endless_events(self):
        event = scripted_events(Ollama.path, "river " * 20)[0]
        self.assert_ends("protocol/too_large", Ollama, endless(head(), event), STREAM_WAYS)

    def test_endless_tool_calls(self):
        event = b'{"message":{"tool_calls":[%s]}}\n' % b",".join([b'{"function":{"name":"a"}}'] * 100)
        self.assert_ends("protocol/too_large", Ollama, endless(head(), event), STREAM_WAYS)

    def test_endless_small_chunks(self):
        self.assert_ends("protocol/too_large", OpenAI, endless(CHUNKED, chunk(b" " * 32)), WHOLE_WAYS)

    def test_a_gzip_bomb(self):
        bomb = gzip.compress(b" " * 16 * MIB) * 256
        self.assert_ends("protocol/too_large", OpenAI, http(bomb, 200, "Content-Encoding: gzip"))
        self.assert_ends("http/server_error", OpenAI, http(bomb, 500, "Content-Encoding: gzip"))

    def test_deep_or_dense_json(self):
        for body in (b"[" * 60 * MIB, b"[" + b"{}," * 20 * MIB + b"0]"):
            self.assert_ends("protocol/malformed", OpenAI, http(body))

    def test_text_that_swells_when_it_is_decoded(self):
        script = http(scripted_whole(OpenAI.path, "a" * 63 * MIB + "\N{WATER WAVE}"))
        self.assert_ends("protocol/too_large", OpenAI, script)

    def test_a_reply_just_under_the_limit_is_usable(self):
        self.assert_ends("a" * 40, OpenAI, http(scripted_whole(OpenAI.path, "a" * 63 * MIB)))
        self.assert_ends("a" * 40, OpenAI, scripted_chat(*["a" * 15 * MIB] * 4), STREAM_WAYS)

    def test_100_000_calls_leak_no_socket_and_no_memory(self):
        answer = scripted_chat("Ta", "gus")
        failures = {"failing": http(b"busy", 503), "cut": [CHUNKED, CLOSE]}
        seen = self.run_client("many", OpenAI, lambda r: failures.get(r.json["model"]) or answer(r), "100000")
        self.assertEqual(
            seen["outcomes"], {"Tagus": 98_000, "http/unavailable": 1000, "connection/cut": 1000}
        )
        self.assertLessEqual(seen["last"]["descriptors"], seen["first"]["descriptors"])
        self.assertLess(seen["last"]["blocks"] - seen["first"]["blocks"], 500, seen)


@soak
class Crowd(LoopbackCase):
    def test_500_tasks_in_flight_at_once_get_their_own_replies(self):
        import resource

        limits = resource.getrlimit(
            resource.RLIMIT_NOFILE
        )  # both ends of each connection are in this process
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        together = threading.Barrier(500)

        def script(request):
            together.wait(PATIENCE)
            return echo(request)

        async def ask(task, way):
            for turn in range(5):
                prompt = f"task {task}, turn {turn}"
                self.assertEqual(outcome(await acall(way, adapter, "scripted", ChatRequest(prompt))), prompt)

        async def ask_all():
            await asyncio.gather(*map(ask, range(500), cycle(("acomplete", "astream"))))

        server = self.serve(script)
        adapter = self.connect(OpenAI, server.url, timeout=3 * PATIENCE)
        asyncio.run(ask_all())
        self.assertEqual(len(server.requests), 2500)
        self.assertTrue(server.wait_until_idle())


@soak
class PropertiesAtLength(test_properties.Properties):
    tries = 30
