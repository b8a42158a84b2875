"""Tracing, against the real OpenTelemetry SDK. The server is scripted."""

import asyncio
import json
import re
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from threading import Barrier

from adapter_tools.tracing import Tracing
from adapter_wire.apis import NATIVE
from adapters import AdapterError, ChatRequest, OpenAICompatibleAdapter
from tests.support.embedding import EMBEDDER, measuring_ollama
from tests.support.loopback import WAYS, Loopback, call, scripted_chat
from tests.support.scripted import MODEL, scripted
from tests.tools.test_cli import ROOT, environment

if HAS_SDK := bool(find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from opentelemetry.trace import SpanKind, StatusCode, get_current_span

REQUEST = ChatRequest("private question", 50, 1, stop="private stop")


class NoTracer(unittest.TestCase):
    def test_it_is_refused_at_once(self):
        self.assertRaisesRegex(ValueError, "^tracer: expected", Tracing, object())


@unittest.skipUnless(HAS_SDK, "needs opentelemetry-sdk")
class Spans(unittest.TestCase):
    def setUp(self):
        self.exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = provider.get_tracer("test")
        self.server = measuring_ollama()
        self.server.text = "private answer"
        self.settings = {"api_key": "private-key", "observers": [Tracing(self.tracer)]}
        self.adapter = self.server.adapter(NATIVE, **self.settings)
        self.enterContext(self.assertNoLogs(level="WARNING"))  # the SDK only logs a wrong attribute

    def span(self):
        (span,) = self.exporter.get_finished_spans()
        self.exporter.clear()
        self.assertNotIn("private", span.to_json())
        self.assertIs(span.kind, SpanKind.CLIENT)
        return span

    def test_a_call_in_each_way(self):
        for way in WAYS:
            call(way, self.adapter, MODEL, REQUEST)
            span, is_stream = self.span(), "stream" in way
            attributes = dict(span.attributes)
            first = attributes.pop("gen_ai.response.time_to_first_chunk", None)
            self.assertEqual((span.name, span.status.status_code), ("chat tiny", StatusCode.UNSET))
            self.assertEqual(bool(attributes.pop("gen_ai.request.stream", None)), is_stream)
            self.assertTrue(0 < first < (span.end_time - span.start_time) / 1e9 if is_stream else not first)
            self.assertIs(type(attributes["gen_ai.request.temperature"]), float)
            expected = {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "ollama",
                "gen_ai.request.model": MODEL,
                "gen_ai.request.max_tokens": 50,
                "gen_ai.request.temperature": 1.0,
                "gen_ai.response.finish_reasons": ("stop",),
                "gen_ai.usage.input_tokens": 20,
                "gen_ai.usage.output_tokens": 5,
                "server.address": "127.0.0.1",
                "server.port": 1,
                "adapters.api": NATIVE,
                "adapters.server": "ollama",
            }
            self.assertEqual(attributes, expected)

    def test_an_error_that_quotes_the_reply_or_the_server(self):
        def assert_fails(kind, request):
            with self.assertRaisesRegex(AdapterError, "private"):
                self.adapter.complete(MODEL, request)
            span = self.span()
            self.assertEqual((span.status.status_code, span.events), (StatusCode.ERROR, ()))
            self.assertEqual(span.attributes["error.type"], kind)
            self.assertEqual(span.attributes["gen_ai.response.finish_reasons"], ("error",))

        assert_fails("protocol/invalid_output", ChatRequest("Hi", schema={"type": "object"}))
        self.server.routes["/api/chat"] = lambda _: scripted(500, {"error": "choked on: private question"})
        assert_fails("http/server_error", REQUEST)

    def test_an_abandoned_stream_ends_its_span_and_is_no_failure(self):
        with Loopback(scripted_chat("One", " two")) as server:
            adapter = self.enterContext(OpenAICompatibleAdapter(server.url, **self.settings))
            adapter.stream(MODEL, REQUEST)  # never entered, so nothing is sent
            with adapter.stream(MODEL, REQUEST) as stream:
                next(stream)
                self.assertFalse(get_current_span().is_recording())
                self.assertEqual(self.exporter.get_finished_spans(), ())
        span = self.span()
        self.assertEqual(
            (span.status.status_code, span.attributes["adapters.left"]), (StatusCode.UNSET, True)
        )
        self.assertEqual(span.attributes["gen_ai.provider.name"], "openai")
        self.assertNotIn("error.type", span.attributes)

    def test_embeddings_are_one_span_for_all_batches(self):
        self.adapter.embed(EMBEDDER, ["private"] * 5, batch_size=2)
        span = self.span()
        self.assertEqual(
            (span.name, span.attributes["gen_ai.usage.input_tokens"]), ("embeddings embedder", 35)
        )
        self.assertNotIn("gen_ai.response.finish_reasons", span.attributes)
        self.assertRaises(AdapterError, self.adapter.embed, EMBEDDER, "private " * 20)
        self.assertRegex(self.span().attributes["error.type"], "/context_overflow$")

    def test_a_count_is_not_usage(self):
        self.adapter.count_tokens(MODEL, REQUEST)
        attributes = self.span().attributes
        self.assertEqual(attributes["adapters.counted_tokens"], 20)
        self.assertEqual([name for name in attributes if "usage" in name], [])

    def test_overlapping_calls_each_have_their_own_parent_and_numbers(self):
        adapter, sizes, together = self.adapter, range(1, 9), Barrier(8)

        def in_thread(size):
            parent = self.tracer.start_as_current_span(str(size))
            with parent, adapter.stream(MODEL, ChatRequest("x" * size)) as stream:
                together.wait(10)
                list(stream)

        async def in_task(size):
            with self.tracer.start_as_current_span(str(size)):
                async with adapter.astream(MODEL, ChatRequest("x" * size)) as stream:
                    await asyncio.sleep(0)
                    async for _ in stream:
                        pass

        async def in_tasks():
            await asyncio.gather(*map(in_task, sizes))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(in_thread, sizes))
        asyncio.run(in_tasks())
        spans = self.exporter.get_finished_spans()
        names = {span.context.span_id: span.name for span in spans}
        found = [
            (int(names[s.parent.span_id]), s.attributes["gen_ai.usage.input_tokens"])
            for s in spans
            if s.parent
        ]
        self.assertCountEqual(found, [(size, size + self.server.turn_tokens) for size in sizes] * 2)

    def test_the_pages_example_prints_a_span_under_its_parent(self):
        (code,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/tracing.md").read_text("utf-8"))
        with Loopback(scripted_chat("Paris")) as server:
            env = environment(server.url)
            out = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
        child, parent = map(json.loads, re.findall(r"(?ms)^\{.*?^\}", out))
        self.assertEqual(
            (child["name"], child["parent_id"]), ("chat gemma4:e2b", parent["context"]["span_id"])
        )
