"""`diff` and `report` on an application's traffic that is no chat. Every reply here is scripted."""

import json
from contextlib import suppress

import record_wire
from adapter_tools import diff, wire_file
from adapter_tools.recording import Recorder
from adapter_tools.report import make_report
from adapters import AdapterError, ChatRequest, OllamaChatAdapter
from tests.support import evidence
from tests.support.embedding import EMBEDDER, measuring_ollama
from tests.support.evidence import NATIVE, OPENAI, row
from tests.support.loopback import Loopback
from tests.support.scripted import MODEL, scripted

CUT = {"reason": "cut", "message": "the connection closed"}
BOOM = {"error": "boom"}


def served(path, reply, status=200, **request):
    """An entry as `serve` writes it."""
    body = reply if isinstance(reply, str) else json.dumps(reply)
    asked = {"request": {"model": "m"} | request} if request else {}
    return {"path": path, "status": status, "body": body, "adapter": "http"} | asked


def embedded(*vectors, text="a", **request):
    reply = {"data": [{"embedding": each} for each in vectors]}
    return served("/v1/embeddings", reply, input=text, **request)


def failed(entry, status=500, error=BOOM):
    return entry | {"status": status, "body": json.dumps(error)}


def events(*documents):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in documents)


def recording(*entries):
    rows, lookups = ([each for each in entries if ("case" in each) is is_row] for is_row in (True, False))
    return wire_file.from_document({"rows": rows, "lookups": lookups})


def moves(old, new):
    changes = diff.of_recordings(recording(*old), recording(*new)).changes
    return [(each.kind, each.name, each.new) for each in changes]


class Served(evidence.FileTest):
    def test_any_endpoint_that_fails(self):
        for name, entry in (
            ("embed", embedded([1, 0])),
            ("count", served("/v1/messages/count_tokens", {"input_tokens": 5}, messages=[])),
            ("/v1/responses", served("/v1/responses", {"error": None}, input="a")),
            ("/api/generate", served("/api/generate", {"done": True}, prompt="a")),
            ("/v1/models", served("/v1/models", {"data": []})),
            ("DELETE /v1/files/1", served("/v1/files/1", "") | {"method": "DELETE"}),
        ):
            for broken, now in (
                (failed(entry, 501), "server_error (HTTP 501)"),
                (failed(entry, 404, {"error": "model 'm' not found"}), "model_not_found (HTTP 404)"),
                (failed(entry, 200), "server_error (HTTP 200)"),
                (entry | {"status": None, "body": "", "failure": CUT}, "cut (no reply)"),
            ):
                self.assertEqual(moves([entry], [broken]), [("REGRESSION", name, now)])
                self.assertEqual(moves([broken], [entry]), [("improved", name, "HTTP 200")])
                self.assertEqual(moves([broken], [broken]), [])

    def test_a_stream_that_fails_under_a_200(self):
        start, end = {"type": "response.created"}, {"type": "response.completed"}
        whole = served("/v1/responses", events(start, end), input="a")
        failure = {"type": "response.failed", "response": {"error": {"message": "boom"}}}
        for change, reason in (
            ({"body": events(start, failure)}, "server_error"),
            ({"body": events(start)}, "incomplete"),
            ({"body": '{"done": false}\n{"done": false}\n'}, "incomplete"),
            ({"body": events(start), "failure": CUT}, "cut"),
        ):
            expected = [("REGRESSION", "/v1/responses", f"{reason} (HTTP 200)")]
            self.assertEqual(moves([whole], [whole | change]), expected)
        self.assertEqual(moves([whole], [whole | {"failure": CUT}]), [])  # the client left at its end

    def test_vectors(self):
        for new, expected in (
            (embedded([1, 0.001]), []),
            (embedded("AACAPwAAAAA="), []),
            (embedded([1], dimensions=1), [("REGRESSION", "embed", "1 dimensions")]),
            (embedded([3, 4]), [("REGRESSION", "embed", "other vectors (cosine 0.6000)")]),
            (embedded([1, 0], [1, 0]), [("REGRESSION", "embed", "malformed (HTTP 200)")]),
            (
                embedded([3, 4], text="b"),
                [("changed", "embed", "other texts, so the vectors were not compared")],
            ),
        ):
            self.assertEqual(moves([embedded([1, 0])], [new]), expected)

    def test_tokens_as_input_and_ollamas_older_endpoint(self):
        for make in (
            lambda vector: embedded(vector, text=[5, 6, 7]),
            lambda vector: served("/api/embeddings", {"embedding": vector}, prompt="a"),
        ):
            self.assertEqual(moves([make([1, 0])], [make([1])]), [("REGRESSION", "embed", "1 dimensions")])

    def test_counts(self):
        old = served("/tokenize", {"tokens": [1, 2]}, content="a")
        too_long = {"error": "prompt is too long: 2 tokens > 1 maximum"}
        for new, kind, now in (
            (old | {"body": '{"tokens": [1, 2, 3]}'}, "changed", "3 input tokens"),
            (old | {"body": "{}"}, "REGRESSION", "unknown input tokens"),
            (failed(old, 400, too_long), "REGRESSION", "context_overflow (HTTP 400)"),
        ):
            self.assertEqual(moves([old], [new]), [(kind, "count", now)])

    def test_order_and_repeats_are_no_change(self):
        first, second = embedded([1, 0]), embedded([0, 1], text="b")
        self.assertEqual(moves([first, second, first], [second, first | {"times": 5}]), [])
        self.assertEqual(moves([first, second], [second]), [("REGRESSION", "embed", "absent")])

    def test_a_repeat_or_a_retry_that_now_fails(self):
        good = embedded([1, 0])
        expected = [("REGRESSION", "embed", "server_error (HTTP 500)")]
        self.assertEqual(moves([good], [good, failed(good)]), expected)
        self.assertEqual(moves([failed(good), good], [failed(good), failed(good)]), expected)

    def test_a_look_up_may_come_or_go(self):
        self.assertEqual(moves([row(), served("/api/version", {})], [row(), served("/props", "", 404)]), [])

    def test_one_chat_model_against_another_beside_an_embedding_model(self):
        old, new = (
            [row() | {"model": model}, embedded(vector)] for model, vector in (("a", [1, 0]), ("b", [1]))
        )
        self.assertEqual(moves(old, new), [("REGRESSION", "embed", "1 dimensions")])

    def test_the_commands_take_a_file_with_no_chat(self):
        entry = served("/v1/responses", {}, input="a")
        old, new = (
            self.file(recording(each)._asdict(), name) for each, name in ((entry, "a"), (failed(entry), "b"))
        )
        self.assertEqual(
            [self.command(record_wire.main, "diff", old, each)[0] for each in (old, new)], [0, 1]
        )
        written = self.folder / "new" / "report.json"
        status, out, _ = self.command(record_wire.main, "report", "--record", new, "--out", written)
        self.assertEqual((status, "agree" in out), (0, False))
        self.assertRegex(out, r"Read 1 case and compared none.*\nOf those, 1 ended in an error")
        self.assertEqual(
            json.loads(written.read_text())["m"]["/v1/responses"]["http"]["reason"], "server_error"
        )

    def test_the_report_counts_only_what_it_compared(self):
        path = self.file(recording(row(), row(api=OPENAI), embedded([1, 0]))._asdict())
        _, out, _ = self.command(record_wire.main, "report", "--record", path, "--out", self.folder / "r")
        self.assertIn(
            "1 of 1 cases agree across formats.\nNot compared, for want of a second format: 1 case.", out
        )


class Recorded(evidence.FileTest):
    def setUp(self):
        super().setUp()
        self.server = measuring_ollama()

    def record(self, call):
        path = self.folder / "new" / "traffic.json"
        with Loopback(self.server.script) as server, Recorder(path) as transport, suppress(AdapterError):
            call(OllamaChatAdapter(server.url, transport=transport))
        return wire_file.load(path)

    def changes(self, old, call):
        changes = diff.of_recordings(old, self.record(call)).changes
        return [(each.kind, each.name, each.old, each.new) for each in changes]

    def test_an_embedding(self):
        def embed(adapter, **options):
            adapter.embed(EMBEDDER, "a cat", **options)

        old = self.record(embed)
        outcome = {"vectors": 1, "dimensions": 2, "input_tokens": 5}
        self.assertEqual(make_report(old), {EMBEDDER: {"embed": {NATIVE: outcome, "agree": True}}})
        self.assertEqual(self.changes(old, lambda adapter: (embed(adapter), adapter.models())), [])
        self.assertEqual(
            self.changes(old, lambda adapter: embed(adapter, dimensions=1)),
            [("REGRESSION", "embed", "2 dimensions", "1 dimensions")],
        )
        self.server.routes["/api/embed"] = lambda _: scripted(404, {"error": "model 'embedder' not found"})
        self.assertEqual(
            self.changes(old, embed), [("REGRESSION", "embed", "HTTP 200", "model_not_found (HTTP 404)")]
        )

    def test_a_count(self):
        sizes = []

        def count(adapter):
            sizes.append(adapter.count_tokens(MODEL, ChatRequest("Hi")).input_tokens)

        old = self.record(count)
        self.assertEqual(self.changes(old, count), [])
        self.server.counts = (77, 1)
        self.assertEqual(
            self.changes(old, count), [("changed", "count", f"{sizes[0]} input tokens", "77 input tokens")]
        )
        self.server.routes["/api/chat"] = lambda _: scripted(500, BOOM)
        self.assertIn(("REGRESSION", "count"), [each[:2] for each in self.changes(old, count)])
