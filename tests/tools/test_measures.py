"""The count and embedding cases, logprobs and timings: recorded, reported, compared and held to."""

import json
import unittest
from copy import deepcopy
from dataclasses import replace

import record_wire
from adapter_tools import diff, wire_file
from adapter_tools.contract import Contract
from adapter_tools.recording.player import Player
from adapter_tools.report import disagreements, make_report
from adapters import OllamaChatAdapter, TokenCount
from tests.support import evidence
from tests.support.embedding import EMBEDDER, measuring_ollama
from tests.support.evidence import LLAMA, NATIVE, NEW, OLD, OPENAI
from tests.support.loopback import Loopback
from tests.support.scripted import MODEL, scripted

EMBEDDINGS = {server: evidence.recording_path(f"{server}-minilm") for server in (NEW, OLD, LLAMA)}
SENDS = "test_counts_and_embeddings_send_what_was_recorded_and_end_as_they_should"
VECTORS, DAMAGE = "test_recorded_vectors_are_read", "test_damaged_vectors_are_an_error"
COUNT, LOGPROBS = "test_a_count_is_the_calls_own", "test_recorded_logprobs_are_read"
TIMINGS = "test_recorded_timings_are_read"


class EmbeddingModelOnLlamaServer(Contract, unittest.TestCase):
    recording = EMBEDDINGS[LLAMA]


def failures(recording, adapter=OllamaChatAdapter, names=(SENDS, VECTORS, DAMAGE)):
    suite = type("Suite", (Contract, unittest.TestCase), {"adapter": adapter, "recording": recording})
    return [name for name in names if not suite(name).run().wasSuccessful()]


def with_fault(change, case="embed", api=NATIVE):
    """The real recording of an embedding model, with a fault put into one reply."""
    recording = deepcopy(wire_file.load(EMBEDDINGS[NEW]))
    for entry in recording.lookups:
        if entry.get("adapter") == api and entry["measure"]["case"] == case:
            entry |= {"body": json.dumps(change(json.loads(entry["body"]))), "status": 200, "chunks": ""}
            for key in ("error", "reason", "message"):
                entry.pop(key, None)
    return recording


def with_vectors(change):
    return with_fault(lambda reply: reply | {"embeddings": change(reply["embeddings"])})


class RealEmbeddings(evidence.FileTest):
    def test_every_server_agrees_across_formats_and_passes(self):
        for server, path in EMBEDDINGS.items():
            status, out, _ = self.command(record_wire.main, "--record", path, "--out", self.folder / "r.json")
            self.assertEqual((status, failures(path, None)), (0, []), server)
            self.assertRegex(out, r"\nembed +3 x 384, \d+ in .*\n.*\nembed-too-long +context_overflow")

    def test_the_servers_give_the_same_vectors(self):
        only = diff.Narrowing(apis=[OPENAI], names=["embed"])
        for other in (OLD, LLAMA):
            self.assertEqual(diff.of_files(EMBEDDINGS[other], EMBEDDINGS[NEW], only).regressions, [])

    def test_report_and_diff_see_a_damaged_reply(self):
        cut = {"embeddings": [[1.0], [1.0]], "prompt_eval_count": 8192}
        for recording, case, now in (
            (with_vectors(lambda vectors: vectors[::-1]), "embed", "other vectors"),
            (with_vectors(lambda vectors: [each[:9] for each in vectors]), "embed", "9 dimensions"),
            (with_vectors(lambda vectors: vectors[1:]), "embed", "malformed"),
            (with_fault(lambda reply: reply | {"prompt_eval_count": None}), "embed", "unknown input"),
            (with_fault(lambda _: cut, "embed-too-long"), "embed-too-long", "result"),
        ):
            self.assertEqual(disagreements(make_report(recording)), [("minilm", case)], now)
            (change,) = diff.of_recordings(wire_file.load(EMBEDDINGS[NEW]), recording).changes
            self.assertEqual((change.kind, change.name, change.new[: len(now)]), ("REGRESSION", case, now))

    def test_a_lossy_adapter_fails_the_contract(self):
        class Reordering(OllamaChatAdapter):
            def embed(self, *arguments, **options):
                found = super().embed(*arguments, **options)
                return replace(found, vectors=found.vectors[::-1])

        class Cutting(OllamaChatAdapter):
            def embed(self, model, texts, **options):
                return super().embed(model, texts, **options, allow_truncation=True)

        class Remembering(OllamaChatAdapter):
            known = {}  # noqa: RUF012

            def embed(self, model, texts, **options):
                if texts not in self.known:
                    self.known[texts] = super().embed(model, texts, **options)
                return self.known[texts]

        for adapter, test in ((Reordering, VECTORS), (Cutting, SENDS), (Remembering, DAMAGE)):
            self.assertIn(test, failures(EMBEDDINGS[NEW], adapter))

    def test_a_part_of_the_cases_is_not_enough(self):
        document = json.loads(EMBEDDINGS[NEW].read_bytes())
        document["lookups"] = [each for each in document["lookups"] if each["measure"]["case"] == "embed"]
        base = ["test_recording_has_the_base_cases"]
        self.assertEqual(failures(self.file(document), names=base), base)

    def test_a_damaged_label_is_a_clear_error(self):
        recording = deepcopy(wire_file.load(EMBEDDINGS[NEW]))
        recording.lookups[0]["measure"] = ["embed"]
        self.assertRaisesRegex(ValueError, "damaged", make_report, recording)


class OnAScriptedServer(evidence.FileTest):
    CASES = ("complete", "stream", "logprobs", "logprobs-stream", "count")

    def setUp(self):
        super().setUp()
        self.server = measuring_ollama()
        token = {"token": "Hello.", "logprob": -0.5}
        self.added = {
            "eval_duration": 250 * 10**6,
            "logprobs": [token | {"top_logprobs": [token, {"token": "Hi", "logprob": -2.0}]}],
        }
        chat = self.server.routes["/api/chat"]
        self.server.routes["/api/chat"] = lambda request: chat(request) | self.added

    def record(self, name="old.json", cases=CASES, model=MODEL, status=0):
        with Loopback(self.server.script) as server:
            words = f"record --model {model} --api {NATIVE} --base-url {server.url}".split()
            words += [f"--case={case}" for case in cases]
            done = self.command(record_wire.main, *words, "--out", self.folder / name)
        self.assertEqual(done[0], status, done)
        return self.folder / name

    def test_each_kind_of_model_gets_its_own_cases(self):
        for model, cases in ((MODEL, ["count"]), (EMBEDDER, ["embed", "embed-dimensions", "embed-too-long"])):
            self.server.refuses_missing = True
            self.server.routes["/api/chat"] = self.server.native
            player = Player(wire_file.load(self.record(cases=(), model=model)))
            self.assertEqual([entry["case"] for entry in player.measures()], cases)
            self.assertEqual(bool(player.entries()), model == MODEL)

    def test_an_outage_writes_nothing(self):
        for status in (500, 503):
            self.server.routes["/api/embed"] = lambda _, status=status: scripted(status, {"error": "down"})
            self.assertFalse(self.record(cases=(), model=EMBEDDER, status=1).exists())

    def test_a_refused_count_is_no_chat_call(self):
        self.server.version = "0.12.0"
        recording = wire_file.load(self.record(cases=["count"]))
        self.assertEqual(Player(recording).entries(), [])
        self.assertTrue(make_report(recording)[MODEL]["count"][NATIVE]["refused"])

    def test_the_report_shows_them(self):
        _, out, _ = self.command(record_wire.main, "--record", self.record(), "--out", self.folder / "r.json")
        for shown in (r"count +\d+ of 1000", "1 logprob", r"generate 250 ms, 20\.0 tokens/s"):
            self.assertRegex(out, shown)

    def test_diff_sees_what_is_lost(self):
        old = self.record()
        self.added = {}
        self.server.window = 2000
        found = {(c.kind, c.name, c.new) for c in diff.of_files(old, self.record("new.json")).changes}
        expected = {("REGRESSION", name, "no timings") for name in self.CASES[:2]}
        expected |= {("REGRESSION", name, "unsupported") for name in self.CASES[2:4]}
        self.assertEqual(found, expected | {("changed", "count", "2000 context tokens")})

    def test_a_lossy_adapter_fails_the_contract(self):
        def reading(change):
            def read_event(self, event, reply):
                OllamaChatAdapter.read_event(self, change(event), reply)

            return type("Lossy", (OllamaChatAdapter,), {"read_event": read_event})

        def first_only(event):
            return event | {
                "logprobs": [e | {"top_logprobs": e["top_logprobs"][:1]} for e in event["logprobs"]]
            }

        def counting(size):
            return type("Guessing", (OllamaChatAdapter,), {"count_tokens": lambda *_: size})

        path, names = self.record(), (SENDS, COUNT, LOGPROBS, TIMINGS)
        size = TokenCount(**make_report(wire_file.load(path))[MODEL]["count"][NATIVE])
        self.assertEqual(failures(path, names=names), [])
        for adapter, test in (
            (reading(lambda event: event | {"eval_duration": None}), TIMINGS),
            (reading(lambda event: event | {"eval_duration": 250}), TIMINGS),
            (reading(lambda event: event | {"logprobs": None}), LOGPROBS),
            (reading(first_only), LOGPROBS),
            (counting(size._replace(input_tokens=7)), COUNT),
            (counting(size), COUNT),
        ):
            self.assertIn(test, failures(path, adapter, names))
