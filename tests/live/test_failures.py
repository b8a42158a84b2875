"""Identity, errors and connections on real servers."""

import asyncio
import time
import unittest
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from adapters import ADAPTERS, AdapterError, ChatRequest
from lab import LabError, processes, servers
from lab.interrupt import interrupt
from tests.support.live import (
    APIS,
    CALLER,
    IS_LLAMA,
    LAB,
    NATIVE,
    OPENAI,
    PLAIN,
    QUESTION,
    SCHEMA_APIS,
    SMALL,
    URL,
    WAYS,
    WEATHER,
    LiveCase,
    complete,
    on_llama_server,
    on_ollama,
    stream,
)

SHORT = ChatRequest(QUESTION, 1)
STORY = ChatRequest("Write a long story about a fox, in ten chapters.", 500)


def _list_of(items):
    return {"type": "array", "items": items, "minItems": 40, "maxItems": 40}


# The schema keeps the model writing for many minutes.
ENDLESS = ChatRequest(QUESTION, 40000, schema=_list_of(_list_of(_list_of({"const": "a b c"}))))


class Identity(LiveCase):
    def test_every_format_finds_the_same_server_and_weights(self):
        found = []
        for api in APIS:
            adapter = self.adapter(api)
            evidence, provenance = adapter.complete(PLAIN, SHORT).evidence, adapter.provenance(PLAIN)
            found += [(it.server, it.server_version, it.digest) for it in (evidence, provenance)]
            self.assertIn(PLAIN if IS_LLAMA else f"{PLAIN}:latest", adapter.models())
        self.assert_all_equal(found)
        server, version, digest = found[0]
        self.assertEqual(server, "llama.cpp" if IS_LLAMA else "ollama")
        self.assertTrue(version and digest)
        if LAB.startswith("ollama-"):
            self.assertEqual(f"ollama-{version}", LAB)

    @on_ollama
    def test_any_spelling_of_a_name_is_guarded(self):
        digest = self.adapter(NATIVE).provenance(SMALL).digest
        for name in (f"{SMALL}:latest", f"library/{SMALL}"):
            with self.subTest(name):
                evidence = self.adapter(OPENAI).complete(name, SHORT).evidence
                self.assertEqual((evidence.digest, evidence.unchecked), (digest, ()))

    def test_a_call_is_logged_once_without_its_prompt(self):
        with self.assertLogs("adapters") as logs:
            result = self.adapter(OPENAI).complete(PLAIN, SHORT)
        (record,) = logs.records
        self.assertEqual((record.digest, record.input_tokens), (result.evidence.digest, result.input_tokens))
        self.assertNotIn("France", str(vars(record)))


class Errors(LiveCase):
    def test_a_missing_model(self):
        for api in APIS:
            for way in WAYS:
                with self.subTest(api, way=way.__name__):
                    with self.fails("model_not_found") as caught:
                        way(self.adapter(api), "nope:1b", SHORT)
                    self.assertIn(PLAIN if IS_LLAMA else "ollama pull nope:1b", str(caught.exception))

    def test_a_wrong_path_is_not_a_missing_model(self):
        for api in APIS:
            with self.subTest(api), self.fails("wrong_path", status=404):
                self.adapter(api, f"{URL}/elsewhere").complete(PLAIN, SHORT)

    @unittest.skipIf(len(APIS) == len(ADAPTERS), "this server has every format")
    def test_a_format_that_the_server_lacks_names_another(self):
        for api in ADAPTERS.keys() - APIS:
            with self.subTest(api):
                with self.fails("wrong_path") as caught:
                    self.adapter(api).complete(PLAIN, SHORT)
                self.assertIn(f"use {APIS[0]}", str(caught.exception))

    @on_ollama
    def test_a_full_queue_is_unavailable(self):
        url = self.enterContext(servers.ollama(env={"OLLAMA_MAX_QUEUE": "1"})).url

        async def crowd(adapter):
            calls = (adapter.acomplete(model, SHORT) for model in [PLAIN, SMALL] * 6)
            return await asyncio.gather(*calls, return_exceptions=True)

        outcomes = asyncio.run(crowd(self.adapter(NATIVE, url)))
        errors = {(e.reason, e.status, e.retryable) for e in outcomes if isinstance(e, Exception)}
        self.assertEqual(errors, {("unavailable", 503, True)})


class Interruptions(LiveCase):
    def test_a_runner_killed_in_a_stream_raises_with_the_partial_text(self):
        for api in APIS:
            with self.subTest(api):
                adapter, wire = self.watched(api)
                with self.assertRaises(AdapterError) as caught, adapter.stream(PLAIN, STORY) as opened:
                    first = next(opened)
                    interrupt()
                    list(opened)
                error = caught.exception
                reason = "cut" if IS_LLAMA else "server_error" if api == NATIVE else "incomplete"
                self.assertEqual((error.reason, error.status, wire.chats), (reason, 200, 1))
                self.assertTrue(error.partial.text.startswith(first.text))
                self.assertEqual(adapter.complete(PLAIN, SHORT).finish, "length")

    def test_a_runner_killed_in_a_whole_reply_raises(self):
        adapter, wire = self.watched(APIS[0])
        adapter.complete(PLAIN, SHORT)
        with ThreadPoolExecutor() as pool:
            call = pool.submit(adapter.complete, PLAIN, ENDLESS)
            while not wait([call], timeout=0.5).done:
                with suppress(LabError):  # no runner is loaded at this moment
                    interrupt()
        self.assertEqual((call.exception().kind, wire.chats), ("connection" if IS_LLAMA else "http", 2))

    @on_ollama
    def test_a_server_killed_in_a_stream_is_a_cut_connection(self):
        server = self.enterContext(servers.ollama())
        opened = self.adapter(OPENAI, server.url).stream(PLAIN, ENDLESS)
        with self.fails("cut", kind="connection", status=200), opened:
            next(opened)
            server.process.kill()
            list(opened)

    def assert_idle(self):
        # Each server takes one request at a time, so this would wait behind one that was still running.
        self.assertEqual(self.adapter(APIS[0], timeout=60).complete(PLAIN, SHORT).finish, "length")

    def test_leaving_a_stream_stops_generation(self):
        for api in SCHEMA_APIS:
            with self.subTest(api):
                with self.adapter(api).stream(PLAIN, ENDLESS) as opened:
                    next(opened)
                with self.fails("incomplete"):
                    _ = opened.result
                if IS_LLAMA:  # here the reply would soon have ended anyway, with the window
                    processes.wait_until(lambda: not self.manage(URL, "/slots")[0]["is_processing"], "idle")
                    self.assertLess(self.manage(URL, "/slots")[0]["next_token"][0]["n_decoded"], 1000)
                self.assert_idle()

    @on_ollama
    def test_cancelling_or_timing_out_stops_generation(self):
        with self.assertRaises(TimeoutError):
            asyncio.run(asyncio.wait_for(self.adapter(NATIVE).acomplete(PLAIN, ENDLESS), 0.5))
        self.assert_idle()
        with self.fails("timeout"):
            self.adapter(OPENAI, timeout=0.5).complete(PLAIN, ENDLESS)
        self.assert_idle()


@on_llama_server
class LlamaServer(LiveCase):
    def test_closed_connections_fail_no_call_and_send_nothing_twice(self):
        adapter, wire = self.watched(OPENAI)

        async def astream():
            async with adapter.astream(PLAIN, SHORT) as opened:
                return [delta async for delta in opened] and opened.result

        async def both_ways():
            return [complete(adapter, PLAIN, SHORT), await adapter.acomplete(PLAIN, SHORT)]

        async def run():
            results = []
            for _ in range(110):  # it closes after 100 requests,
                results += await both_ways()
            for _ in range(10):  # after a stream,
                results += [stream(adapter, PLAIN, SHORT), await astream(), *await both_ways()]
            for _ in range(10):  # after a 400,
                with self.fails("context_overflow"):
                    adapter.complete(PLAIN, too_long)
                with self.fails("context_overflow"):
                    await adapter.acomplete(PLAIN, too_long)
                results += await both_ways()
            time.sleep(5.5)  # and after five idle seconds, which the blocked loop does not see
            return results + await both_ways()

        too_long = ChatRequest("7" * 3000)
        results = asyncio.run(run())
        self.assertEqual({result.finish for result in results}, {"length"})
        self.assertEqual(wire.chats, len(results) + 20)

    def test_an_api_key(self):
        url = self.enterContext(servers.llama_server(*servers.SMALL_FLAGS, "--api-key", "the-right-key")).url
        for api in APIS:
            with self.subTest(api):
                evidence = self.adapter(api, url, api_key="the-right-key").complete(SMALL, SHORT).evidence
                self.assertEqual((evidence.server, evidence.unchecked), ("llama.cpp", ()))
                for key in (None, "the-wrong-key"):
                    with self.fails("auth", status=401):
                        self.adapter(api, url, api_key=key).complete(SMALL, SHORT)

    def test_router_mode(self):
        url = self.enterContext(servers.llama_server(*servers.ROUTER_FLAGS)).url
        before_loading = self.adapter(OPENAI, url).provenance(PLAIN).digest
        for api in APIS:
            with self.subTest(api):
                adapter = self.adapter(api, url)
                small, large = (adapter.complete(model, SHORT) for model in (PLAIN, "smollm2-360m"))
                self.assertEqual((small.model, large.model), (PLAIN, "smollm2-360m"))
                self.assertEqual((small.evidence.digest, small.evidence.unchecked), (before_loading, ()))
                self.assertNotEqual(large.evidence.digest, before_loading)
                self.assert_refused(api, PLAIN, ChatRequest(QUESTION, tools=[WEATHER]), "tools", url)
                with self.fails("model_not_found"):
                    adapter.complete("nope", SHORT)

    def restarted(self, flags, request, then):
        """An adapter that has made `request`, to a server that has since been restarted with other flags."""
        server = self.enterContext(servers.llama_server(*flags))
        adapter = self.adapter(OPENAI, server.url)
        adapter.complete(PLAIN, request)
        server.process.kill()
        server.process.wait()
        server.process.args[-len(flags) :] = then
        server.restart()
        return adapter

    def test_another_model_on_the_same_port_is_noticed(self):
        adapter = self.restarted(servers.MAIN_FLAGS, SHORT, then=servers.SMALL_FLAGS)
        with self.fails("model_not_found"):
            adapter.complete(PLAIN, SHORT)

    def test_a_template_that_has_lost_its_tools_is_noticed(self):
        without_template = servers.MAIN_FLAGS[: servers.MAIN_FLAGS.index("--chat-template-file")]
        adapter = self.restarted(servers.MAIN_FLAGS, SHORT, then=without_template)
        with self.fails("unsupported", feature="tools"):
            adapter.complete(CALLER, ChatRequest(QUESTION, 8, tools=[WEATHER]))
