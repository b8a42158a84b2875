"""One transport among threads, tasks, copies and processes, against scripted servers."""

import asyncio
import copy
import multiprocessing
import os
import pickle
import socket
import threading
import unittest
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import cycle

from adapters import ChatRequest, HttpTransport
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    ASK,
    CHUNKED,
    HOLD,
    PATIENCE,
    WAYS,
    LoopbackCase,
    acall,
    call,
    echo,
    outcome,
    scripted_chat,
)
from tests.support.network import KEY, run_program, start_program


class Crowds(LoopbackCase):
    def setUp(self):
        self.server = self.serve(echo)
        self.adapter = self.connect(OpenAI, self.server.url, server="auto", timeout=3 * PATIENCE)

    def assert_each_was_sent_once(self, count):
        self.assertEqual(sum(request.method == "POST" for request in self.server.requests), count)

    def test_32_threads_some_with_loops_of_their_own_get_their_own_replies(self):
        together = threading.Barrier(32)

        def ask(number):
            together.wait(PATIENCE)
            return [
                outcome(call(way, self.adapter, "scripted", ChatRequest(f"{number} {way}"))) for way in WAYS
            ]

        with ThreadPoolExecutor(32) as pool:
            self.assertEqual(
                list(pool.map(ask, range(32))), [[f"{n} {way}" for way in WAYS] for n in range(32)]
            )
        self.assert_each_was_sent_once(32 * len(WAYS))

    def test_100_tasks_get_their_own_replies_and_ask_once_what_the_server_is(self):
        prompts = [f"task {number}" for number in range(100)]

        async def ask_all():
            ways = zip(cycle(("acomplete", "astream")), prompts, strict=False)
            return await asyncio.gather(
                *(acall(way, self.adapter, "scripted", ChatRequest(p)) for way, p in ways)
            )

        self.assertEqual(list(map(outcome, asyncio.run(ask_all(), debug=False))), prompts)
        self.assert_each_was_sent_once(len(prompts))
        self.assertEqual(sum(request.path == "/api/version" for request in self.server.requests), 1)

    def test_adapters_that_share_a_transport_each_send_their_own_key(self):
        self.addCleanup((transport := HttpTransport()).close)
        keys = ["first-key", None, "second-key", "first-key"]
        for key in keys:
            self.connect(OpenAI, self.server.url, api_key=key, transport=transport).complete("scripted", ASK)
        sent = [each.headers.get("authorization") for each in self.server.requests if each.method == "POST"]
        self.assertEqual(sent, [key and f"Bearer {key}" for key in keys])


class Copies(LoopbackCase):
    def setUp(self):
        self.server = self.serve(scripted_chat("Tagus"))
        self.adapter = self.connect(OpenAI, self.server.url, server="auto", api_key=KEY)
        self.agreed(self.adapter)

    def test_a_used_adapter_pickles_and_copies(self):
        for make in (copy.copy, copy.deepcopy, lambda adapter: pickle.loads(pickle.dumps(adapter))):
            with self.subTest(make), make(self.adapter) as twin:
                self.assertEqual(outcome(self.agreed(twin)), "Tagus")
                self.assertEqual(self.server.requests[-1].headers["authorization"], f"Bearer {KEY}")

    def test_closing_a_deep_copy_leaves_the_originals_connection(self):
        before = self.server.connections
        copy.deepcopy(self.adapter).close()
        self.adapter.complete("scripted", ASK)
        self.assertEqual(self.server.connections, before)

    def test_a_used_adapter_works_in_a_spawned_worker(self):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
            self.assertEqual(
                workers.submit(self.adapter.complete, "scripted", ASK).result(PATIENCE).text, "Tagus"
            )


LOADED_BY_A_CALL = """
import sys
from adapters import ChatRequest, OpenAICompatibleAdapter

OpenAICompatibleAdapter(sys.argv[1]).complete("scripted", ChatRequest("Hi"))
print(*sys.modules)
"""


class Loading(LoopbackCase):
    def test_a_plain_local_call_loads_no_tls_and_no_asyncio(self):
        loaded = run_program(LOADED_BY_A_CALL, self.serve(scripted_chat("Tagus")).url).split()
        self.assertIn("socket", loaded)
        self.assertEqual({"ssl", "asyncio", "http.client", "urllib.request"} & set(loaded), set())


# These run in a process of their own, since forking one that has the server's threads is unsafe.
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
FORKING_IN_A_FIRST_CALL = """
import asyncio, os, signal, sys, threading, time, warnings
from adapters import AdapterError, ChatRequest, OpenAICompatibleAdapter

def ask():
    try:
        asyncio.run(adapter.acomplete("scripted", ChatRequest("Hi")))
    except AdapterError as error:
        return error.reason

def dawdle(event, details):
    if event == "exec" and getattr(details[0], "co_filename", "").endswith(sys.argv[2]):
        loading.set()
        time.sleep(0.1)

adapter = OpenAICompatibleAdapter(sys.argv[1].replace("http", "https"), server="generic", timeout=0.5)
loading = threading.Event()
sys.addaudithook(dawdle)
warnings.simplefilter("ignore")
threading.Thread(target=ask, daemon=True).start()
assert loading.wait(20)
if os.fork() == 0:
    signal.alarm(20)
    adapter.timeout = 0.05
    print(ask(), flush=True)
else:
    os.wait()
os._exit(0)
"""


@unittest.skipUnless(hasattr(os, "fork"), "this platform has no fork")
class Fork(LoopbackCase):
    def start(self, program, server):
        return self.enterContext(start_program(program, server.url))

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

    def test_a_child_forked_while_another_thread_loads_a_module_is_not_left_waiting(self):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            url = f"http://127.0.0.1:{silent.getsockname()[1]}"
            for module in ("aio.py", "tls.py"):
                self.assertEqual(run_program(FORKING_IN_A_FIRST_CALL, url, module), "timeout\n")
