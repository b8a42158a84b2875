"""Embeddings, counts, logprobs and timings from ScriptedAdapter, and through a recording."""

import asyncio
from array import array
from math import inf

from adapter_tools.recording import Recorder, Replay, ReplayMiss
from adapter_tools.recording.server import WireServer
from adapter_tools.scripted import ScriptedAdapter
from adapter_wire.apis import NATIVE
from adapters import (
    ADAPTERS,
    AdapterError,
    ChatRequest,
    ChatResult,
    Embeddings,
    Evidence,
    TokenCount,
    TokenLogprob,
)
from tests.support import evidence
from tests.support.embedding import EMBEDDER, measuring_ollama
from tests.support.loopback import WAYS, call
from tests.support.scripted import MODEL, scripted

HELLO = ChatRequest("Hello")


class Scripted(evidence.FileTest):
    def test_one_step_answers_a_whole_embed(self):
        steps = [[[1, 2], [3, 4], [5, 6]], Embeddings([[7]], 9), lambda texts: [array("f", [len(texts[0])])]]
        adapter = ScriptedAdapter(steps)
        found = adapter.embed("m", iter("abc"), batch_size=2)
        self.assertEqual(found, Embeddings([array("f", each) for each in steps[0]]))
        self.assertEqual(asyncio.run(adapter.aembed("m", "d")).input_tokens, 9)
        self.assertEqual(list(adapter.embed("m", "four").vectors[0]), [4])
        self.assertEqual(adapter.embedded, [["a", "b", "c"], ["d"], ["four"]])

    def test_vectors_and_arguments_are_checked_as_on_a_real_adapter(self):
        for vectors in ([[1]], [[1], [2], [3]], [[1], [2, 3]], [[1], [0]], Embeddings([[1], [inf]])):
            for size in (1, 2):
                with self.assertRaises(AdapterError) as caught:
                    ScriptedAdapter([vectors]).embed("m", ["a", "b"], batch_size=size)
                self.assertEqual(caught.exception.reason, "malformed")
        adapter = ScriptedAdapter([[[1, 2]]])
        self.assertRaises(ValueError, adapter.embed, "m", " ")
        self.assertRaises(ValueError, adapter.embed, "m", "a", dimensions=0)
        self.assertRaises(ValueError, adapter.count_tokens, "m", ChatRequest(""))
        self.assertRaisesRegex(AdapterError, "^dimensions", adapter.embed, "m", "a", dimensions=3)

    def test_counts_and_errors(self):
        error = AdapterError("http", "too long", reason="context_overflow", index=1)
        adapter = ScriptedAdapter([12, TokenCount(None, 256, False), error, error])
        self.assertEqual(adapter.count_tokens("m", HELLO), (12, None, None))
        self.assertIs(asyncio.run(adapter.acount_tokens("m", HELLO)).fits, False)
        for fail in (lambda: adapter.count_tokens("m", HELLO), lambda: adapter.embed("m", ["a", "b"])):
            with self.assertRaises(AdapterError) as caught:
                fail()
            self.assertIs(caught.exception, error)
        self.assertEqual((adapter.counted, adapter.requests), ([HELLO] * 3, []))

    def test_a_step_for_another_operation_fails_the_test(self):
        for step, use in (
            ("Hi", lambda adapter: adapter.embed("m", "a")),
            (-1, lambda adapter: adapter.count_tokens("m", HELLO)),
            (TokenCount(1, 2, True), lambda adapter: adapter.complete("m", HELLO)),
        ):
            self.assertRaisesRegex(AssertionError, "cannot answer", use, ScriptedAdapter([step]))

    def test_logprobs_and_timings(self):
        logprobs = (TokenLogprob("Yes", -0.25, (("Yes", -0.25), ("No", -inf))),)
        measures = {"load_ms": 1, "prompt_ms": 2, "generate_ms": 3, "cached_tokens": 4, "thinking_tokens": 1}
        step = ChatResult("Yes", "stop", 9, 2, evidence=Evidence("", "", **measures), logprobs=logprobs)
        for way in WAYS:
            reply = call(way, ScriptedAdapter([step]), "m", ChatRequest("Well?", logprobs=2))
            self.assertEqual(reply.logprobs, logprobs)
            self.assertEqual({name: getattr(reply.evidence, name) for name in measures}, measures)
        with self.assertRaisesRegex(AdapterError, "no logprobs"):
            ScriptedAdapter(["Yes"]).complete("m", ChatRequest("Well?", logprobs=2))


class Recorded(evidence.FileTest):
    def setUp(self):
        super().setUp()
        self.server, self.path = measuring_ollama(), self.folder / "traffic.json"
        chat = self.server.routes["/api/chat"]
        added = {"eval_duration": 5 * 10**6, "logprobs": [{"token": "Hello.", "logprob": -1.5}]}
        self.server.routes["/api/chat"] = lambda request: (
            scripted(503, {"error": "busy"})
            if b"busy" in request.body
            else found | added
            if isinstance(found := chat(request), dict)
            else found
        )
        with Recorder(self.path, self.server) as transport:
            self.live = self.program(ADAPTERS[NATIVE]("127.0.0.1:1", transport=transport))

    def program(self, adapter):
        def failure(function, *arguments):
            with self.assertRaises(AdapterError) as caught:
                function(*arguments)
            return caught.exception.reason, caught.exception.index

        reply = adapter.complete(MODEL, ChatRequest("Hello", logprobs=0))
        return [
            (reply.logprobs, reply.evidence.generate_ms),
            adapter.count_tokens(MODEL, HELLO),
            adapter.count_tokens(MODEL, ChatRequest("x" * 2000)),
            asyncio.run(adapter.aembed(EMBEDDER, ["a", "bc", "def"], batch_size=2)),
            failure(adapter.embed, EMBEDDER, ["a", "x" * 101, "b"]),
            failure(adapter.embed, MODEL, "a"),
            failure(adapter.count_tokens, MODEL, ChatRequest("busy")),
        ]

    def test_all_of_it_replays_in_process_and_over_http(self):
        self.assertEqual(self.live[0], ((("Hello.", -1.5, ()),), 5))
        self.assertEqual(
            self.live[4:], [("context_overflow", 1), ("unsupported", None), ("unavailable", None)]
        )
        self.assertEqual(
            self.program(ADAPTERS[NATIVE]("127.0.0.1:1", transport=Replay(self.path))), self.live
        )
        with WireServer(Replay(self.path)) as server, ADAPTERS[NATIVE](server.url) as adapter:
            self.assertEqual((self.program(adapter), server.misses), (self.live, 0))

    def test_another_text_is_a_miss_that_no_application_swallows(self):
        adapter, other = ADAPTERS[NATIVE]("127.0.0.1:1", transport=Replay(self.path)), ChatRequest("Changed")
        self.assertRaisesRegex(ReplayMiss, "Changed", adapter.embed, EMBEDDER, "Changed")
        self.assertRaisesRegex(ReplayMiss, "Changed", adapter.count_tokens, MODEL, other)
        self.assertRaisesRegex(ReplayMiss, "Changed", asyncio.run, adapter.acount_tokens(MODEL, other))
        llama = ADAPTERS[evidence.OPENAI]("127.0.0.1:1", transport=Replay(evidence.recording(evidence.LLAMA)))
        self.assertRaisesRegex(ReplayMiss, "Changed", llama.count_tokens, evidence.MODEL, other)
