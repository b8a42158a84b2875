"""Embeddings: batches, the vectors' checks and texts that are too long. All replies are scripted."""

import asyncio
import json
import struct
from base64 import b64encode

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapters import ADAPTERS
from tests.support.scripted import MODEL, ScriptedCase, ScriptedOllama, ScriptedServer, scripted

TOO_LONG = {"error": "the input length exceeds the context length"}


def packed(*numbers):
    return b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def embedding_ollama():
    """A text's vector is its length and 1. Its window is 100 characters."""

    def embed(request):
        body = json.loads(request.body)
        if not body["truncate"] and max(map(len, body["input"])) > 100:
            return scripted(400, TOO_LONG)
        vectors = [[len(text), 1][: body.get("dimensions")] for text in body["input"]]
        return {"model": MODEL, "embeddings": vectors, "prompt_eval_count": sum(map(len, body["input"]))}

    server = ScriptedOllama().declare(capabilities=["embedding"])
    server.routes["/api/embed"] = embed
    return server


class OnOllama(ScriptedCase):
    def setUp(self):
        super().setUp()
        self.server = embedding_ollama()
        self.adapter = self.server.adapter()

    def batches(self):
        return [json.loads(r.body)["input"] for r in self.server.requests if r.purpose == "call"]

    def test_every_format_gives_the_same_sync_and_async(self):
        for api in ADAPTERS:
            adapter = self.server.adapter(api)
            for found in (
                adapter.embed(MODEL, ["a", "bcd"]),
                asyncio.run(adapter.aembed(MODEL, iter(["a", "bcd"]))),
            ):
                self.assertEqual(([*map(list, found.vectors)], found.input_tokens), ([[1, 1], [3, 1]], 4))
                self.assertEqual(
                    (found.model, found.evidence.adapter, found.evidence.unchecked), (MODEL, api, ())
                )

    def test_an_old_release_cuts_a_text_that_fits_only_without_its_start_and_end_tokens(self):
        self.server.version, self.server.window = "0.12.10", 100
        for server in ("auto", "ollama"):
            adapter = self.server.adapter(server=server)
            self.assertEqual(adapter.embed(MODEL, ["a", "b" * 98]).evidence.unchecked, ())
            error = self.failure("context_overflow", adapter.embed, MODEL, ["a", "b" * 99, "c"])
            self.assertEqual((error.index, error.context_tokens), (1, 100))
        self.server.is_loaded = False  # so that no window is shown
        self.assertEqual(adapter.embed(MODEL, "b" * 99).evidence.unchecked, ("context_overflow",))

    def test_one_string_is_one_text_and_none_is_no_request(self):
        self.assertEqual(list(self.adapter.embed(MODEL, []).vectors), [])
        self.assertEqual(len(self.adapter.embed(MODEL, "a cat").vectors), 1)
        self.assertEqual(self.batches(), [["a cat"]])

    def test_many_go_in_batches_each_once_and_in_order(self):
        texts = ["a" * (1 + number % 97) for number in range(300)]
        found = self.adapter.embed(MODEL, texts)
        self.assertEqual([vector[0] for vector in found.vectors], list(map(len, texts)))
        self.assertEqual(self.batches(), [texts[:128], texts[128:256], texts[256:]])

    def test_a_batch_is_also_limited_in_bytes(self):
        self.adapter.embed(MODEL, ["é" * 70_000] * 3 + ["a"], allow_truncation=True)
        self.assertEqual(list(map(len, self.batches())), [1, 1, 2])

    def test_each_batch_has_the_whole_timeout(self):
        deadlines, open_ = [], self.server.open
        self.server.open = lambda request, deadline: deadlines.append(deadline) or open_(request, deadline)
        self.adapter.embed(MODEL, ["a", "b"], batch_size=1)
        self.assertEqual(len(set(deadlines[:-2])), 1)
        self.assertGreater(deadlines[-2], deadlines[0])

    def test_a_long_text_is_named_even_if_another_has_more_bytes(self):
        texts = ["a"] * 200 + ["é" * 99, "b" * 101, "c"]
        error = self.failure("context_overflow", self.adapter.embed, MODEL, texts)
        self.assertEqual(error.index, 201)
        self.assertRegex(
            error.message, r"^texts\[201\] does not fit.*split the text, or pass allow_truncation=True$"
        )
        self.assertEqual(self.failure("context_overflow", self.adapter.embed, MODEL, "b" * 101).index, 0)

    def test_where_cutting_is_allowed_the_evidence_says_so(self):
        self.assertEqual(
            self.adapter.embed(MODEL, "b" * 101, allow_truncation=True).evidence.unchecked,
            ("context_overflow",),
        )

    def test_vectors_of_two_models_are_never_mixed(self):
        embed = self.server.routes["/api/embed"]
        self.server.routes["/api/embed"] = lambda request: self.server.declare("embedding") and embed(request)
        self.failure("model_not_found", lambda: self.adapter.embed(MODEL, ["a", "b"], batch_size=1))

    def test_dimensions_are_carried_or_refused(self):
        self.assertEqual(len(self.adapter.embed(MODEL, "a", dimensions=1).vectors[0]), 1)
        self.assertEqual(
            self.failure("unsupported", lambda: self.adapter.embed(MODEL, "a", dimensions=3)).feature,
            "dimensions",
        )

    def test_a_chat_model_and_a_cloud_model_are_refused_first(self):
        self.server.declare()
        for model, feature in ((MODEL, "embed"), ("big:cloud", "model")):
            self.assertEqual(self.failure("unsupported", self.adapter.embed, model, "a").feature, feature)
        self.assertEqual(self.batches(), [])

    def test_bad_input_is_named_before_anything_is_sent(self):
        for texts, fields, words in (
            (["a", " \n"], {}, r"texts\[1\]: the text is blank"),
            (["a", None], {}, r"texts\[1\]: expected a string"),
            (["\ud800"], {}, r"texts\[0\]: character 0"),
            (b"a", {}, "texts: expected"),
            ({"a", "b"}, {}, "texts: expected"),
            ("a", {"dimensions": 0}, "dimensions"),
            ("a", {"batch_size": 0}, "batch_size"),
            ("a", {"allow_truncation": 1}, "allow_truncation"),
        ):
            self.assertRaisesRegex(ValueError, f"^{words}", self.adapter.embed, MODEL, texts, **fields)
        self.assertEqual(self.server.requests, [])


class OnAnyServer(ScriptedCase):
    def embed(self, *entries, texts=("a", "b"), api=OPENAI, **fields):
        return (
            ScriptedServer({"/v1/embeddings": {"data": entries, **fields}}).adapter(api).embed(MODEL, texts)
        )

    def test_vectors_come_as_numbers_or_base64_and_in_any_order(self):
        for api in (OPENAI, ANTHROPIC):
            for indexes in (({"index": 1}, {"index": 0}), ({"index": 1}, {})):
                found = self.embed(
                    {"embedding": packed(3, 2**127)} | indexes[0],
                    {"embedding": [1, 0.5]} | indexes[1],
                    api=api,
                )
                self.assertEqual([*map(list, found.vectors)], [[1, 0.5], [3, 2**127]])
                self.assertEqual(
                    (found.input_tokens, found.evidence.unchecked), (None, ("model", "context_overflow"))
                )

    def test_a_vector_that_cannot_be_used_is_an_error(self):
        nan, inf = float("nan"), float("inf")
        for bad in (
            [1],
            [],
            [0, 0],
            [1, nan],
            [-inf, 1],
            [1, 1e39],
            [1, None],
            [1, "2"],
            [[1, 2]],
            None,
            7,
            "!",
            "AAA=",
            packed(1, nan),
            packed(inf, 1),
        ):
            with self.subTest(bad):
                self.failure("malformed", self.embed, {"embedding": [1, 2]}, {"embedding": bad})

    def test_so_is_a_wrong_number_of_them(self):
        one = {"embedding": [1], "index": 0}
        for entries in (
            (),
            (one,),
            (one, one),
            (one, one | {"index": 2}),
            [one | {"index": n} for n in range(3)],
        ):
            self.failure("malformed", self.embed, *entries)

    def test_a_count_far_too_small_names_the_text(self):
        def embed(request):
            texts = json.loads(request.body)["input"]
            return {"data": [{"embedding": [1]}] * len(texts), "usage": {"prompt_tokens": 256 * len(texts)}}

        adapter = ScriptedServer({"/v1/embeddings": embed}).adapter()
        self.assertEqual(
            self.failure("context_overflow", adapter.embed, MODEL, ["a", "one two " * 999]).index, 1
        )

    def test_the_endpoint_is_beside_the_chat_endpoint(self):
        for api, base, path in (
            (OPENAI, "/api/paas/v4", "/api/paas/v4/embeddings"),
            (NATIVE, "/x", "/x/api/embed"),
        ):
            server = ScriptedServer({path: {"embeddings": [[1]]}})
            self.assertEqual(len(server.adapter(api, f"127.0.0.1:1{base}").embed(MODEL, "a").vectors), 1)

    def test_a_service_without_them_is_refused(self):
        server = ScriptedServer()
        self.failure("unsupported", server.adapter(ANTHROPIC, server="anthropic").embed, MODEL, "a")
        self.assertEqual(server.sent(), [f"/v1/models/{MODEL}"])
