"""Recorder, Replay and record_wire.py. The loopback server is scripted; wire-record.json is real."""

import contextlib
import io
import json
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import record_wire
from adapter_tools.recording import Recorder, Replay, ReplayMiss
from adapter_tools.report import outcome_of
from adapter_tools.ways import STREAMED, WAYS, run
from adapters import ADAPTERS, AdapterError, ChatRequest, OllamaChatAdapter, OpenAICompatibleAdapter
from tests.loopback import (
    CHUNKED,
    CLOSE,
    Loopback,
    chunk,
    http,
    scripted_chat,
    scripted_events,
    scripted_whole,
)

ROOT = Path(__file__).parent.parent
ASK = ChatRequest("Hi")
KEY = "sk-do-not-store"


class RecordingTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "traffic.json"
        self.server = self.enterContext(Loopback(scripted_chat("Héllo", " there")))

    def stored(self):
        return json.loads(self.path.read_bytes())

    def replayed(self, format=OllamaChatAdapter, **settings):
        return format("127.0.0.1", transport=Replay(self.path), **settings)


class RoundTrip(RecordingTest):
    def test_every_format_and_way_replays_as_it_ran_and_never_goes_live(self):
        with Recorder(self.path) as transport:
            live = {
                (format, way): run(way, format(self.server.url, transport=transport), "m", ASK)
                for format in ADAPTERS.values()
                for way in WAYS
            }
        self.server.requests.clear()
        for (format, way), ran in reversed(live.items()):
            self.assertEqual(run(way, format(self.server.url, transport=Replay(self.path)), "m", ASK), ran)
            self.assertEqual(ran.ending.text, "Héllo there")
        self.assertEqual(self.server.requests, [])

    def test_bytes_chunks_and_a_failure_midway_are_kept(self):
        event = scripted_events("/api/chat", "é")[0]
        pieces = [event[:26], event[26:], b"\xff"]
        self.server.script = [CHUNKED, *map(chunk, pieces), CLOSE]
        with Recorder(self.path) as transport:
            run("stream", OllamaChatAdapter(self.server.url, server="generic", transport=transport), "m", ASK)
        row = self.stored()["rows"][0]
        self.assertEqual(row["body"].encode("utf-8", "surrogateescape"), b"".join(pieces))
        self.assertEqual(sum(map(int, row["chunks"].split())), len(event) + 1)
        for way in STREAMED:
            error = run(way, self.replayed(server="generic"), "m", ASK).ending
            self.assertEqual((error.reason, error.status, error.partial.text), ("cut", 200, "é"))

    def test_a_stream_left_early_never_replays_as_whole(self):
        self.server.script = [CHUNKED, chunk(scripted_events("/api/chat", "Half")[0])]
        with Recorder(self.path) as transport:
            adapter = OllamaChatAdapter(self.server.url, server="generic", transport=transport)
            with adapter.stream("m", ASK) as stream:
                next(stream)
        self.assertEqual(run("stream", self.replayed(server="generic"), "m", ASK).ending.reason, "cut")

    def test_equal_requests_get_their_replies_in_order(self):
        answers = iter(
            [http({"error": "busy"}, 503, "Retry-After: 2"), http(scripted_whole("/api/chat", "Now"))]
        )
        self.server.script = lambda request: next(answers)
        with Recorder(self.path) as transport:
            adapter = OllamaChatAdapter(self.server.url, server="generic", transport=transport)
            live = [outcome_of(run("complete", adapter, "m", ASK).ending).get("text") for _ in range(2)]
        adapter = self.replayed(server="generic")
        first, second, third = (run("complete", adapter, "m", ASK).ending for _ in range(3))
        self.assertEqual((live, first.retry_after, second.text, third.text), ([None, "Now"], 2, "Now", "Now"))

    def test_threads_each_keep_their_own_reply(self):
        self.server.script = lambda r: http(scripted_whole(r.path, r.json["messages"][0]["content"]))
        questions = [f"question {number}" for number in range(64)]
        with Recorder(self.path) as transport, ThreadPoolExecutor(16) as pool:
            adapter = OllamaChatAdapter(self.server.url, server="generic", transport=transport)
            list(pool.map(lambda question: adapter.complete("m", ChatRequest(question)), questions))
        adapter = self.replayed(server="generic")
        self.assertEqual([adapter.complete("m", ChatRequest(each)).text for each in questions], questions)

    def test_keys_and_unlisted_headers_never_reach_the_file(self):
        self.server.script = http({"error": f"bad key {KEY}"}, 401, "Set-Cookie: crumb", f"Server: {KEY}")
        secrets = {"api_key": KEY, "headers": {"X-Team": "blue-team"}, "server": "generic"}
        with self.assertRaises(AdapterError), Recorder(self.path) as transport:
            adapter = OpenAICompatibleAdapter(self.server.url, transport=transport, **secrets)
            adapter.complete("m", ChatRequest(f"Is {KEY} valid?"))
        self.assertNotRegex(self.path.read_text(), f"{KEY}|crumb|blue-team")
        again = self.replayed(OpenAICompatibleAdapter, **secrets)
        self.assertEqual(run("complete", again, "m", ChatRequest(f"Is {KEY} valid?")).ending.reason, "auth")

    def test_a_dummy_key_that_is_a_word_does_not_change_the_answer(self):
        self.server.script = scripted_chat("Run ollama serve")
        with Recorder(self.path) as transport:
            OllamaChatAdapter(self.server.url, api_key="ollama", transport=transport).complete("m", ASK)
        self.assertEqual(self.replayed().complete("m", ASK).text, "Run ollama serve")

    def test_a_miss_shows_how_the_request_differs_from_the_nearest(self):
        with Recorder(self.path) as transport:
            adapter = OllamaChatAdapter(self.server.url, transport=transport)
            adapter.complete("other", ChatRequest("Bye", 5))
            adapter.complete("m", ASK)
        with self.assertRaises(ReplayMiss) as caught:
            self.replayed().complete("m", ChatRequest("Hi", 9))
        changed = [line for line in str(caught.exception).splitlines() if line[:2] in ("- ", "+ ")]
        self.assertEqual(changed, ['-  "num_predict": 1024,', '+  "num_predict": 9,'])
        self.assertIn('"content":"Hi"', str(caught.exception))

    def test_a_crash_or_a_failed_write_leaves_the_old_file_whole(self):
        self.path.write_text("old")
        with self.assertRaises(KeyError), Recorder(self.path):
            raise KeyError
        with mock.patch("os.fsync", side_effect=OSError), self.assertRaises(OSError), Recorder(self.path):
            pass
        self.assertEqual((self.path.read_text(), list(self.folder.iterdir())), ("old", [self.path]))


class RecordWire(RecordingTest):
    def main(self, *words):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            return record_wire.main(words), out.getvalue(), err.getvalue()

    def report_on(self, document):
        self.path.write_text(json.dumps(document))
        return self.main("--record", "traffic.json")

    def bare_rows(self):
        """Real rows, with only the keys that a recording must have."""
        keys = ("model", "adapter", "case", "request", "status", "body", "client_ms")
        rows = json.loads((ROOT / "wire-record.json").read_bytes())["rows"]
        return [{key: row[key] for key in keys} for row in rows[:9]]

    def test_with_no_arguments_it_reports_on_the_recording_in_this_folder(self):
        saved_on_windows = b"\xef\xbb\xbf" + (ROOT / "wire-record.json").read_bytes().replace(b"\n", b"\r\n")
        (self.folder / "wire-record.json").write_bytes(saved_on_windows)
        status, out, _ = self.main()
        self.assertEqual(status, 0)
        self.assertRegex(out, r"missing-model +(model_not_found +){3}agree")
        written = (self.folder / "contract-report.json").read_bytes()
        self.assertTrue(written == (ROOT / "contract-report.json").read_bytes())

    def test_the_bare_keys_make_a_report_and_a_disagreement_exits_1(self):
        rows = self.bare_rows()
        self.assertEqual(self.report_on({"rows": rows})[0], 0)
        rows[0]["body"] = rows[0]["body"].replace("HTTP", "\\u001b[2J")
        status, out, _ = self.report_on({"rows": rows})
        self.assertEqual((status, "\x1b" in out), (1, False))
        self.assertRegex(out, "complete .* DISAGREE")

    def test_a_wrong_damaged_or_newer_file_is_named_as_such(self):
        row = self.bare_rows()[0]
        for document, cause in (
            ([], "not a recording"),
            ({"manifests": []}, "it is a manifest"),
            ({"format_version": 2, "rows": []}, "format 2"),
            ({"rows": []}, "no rows"),
            ({"rows": [row | {"status": "200"}]}, r"rows\[0\] has a status of the wrong type"),
            ({"rows": [row | {"adapter": "other"}]}, "uses 'other'"),
        ):
            status, _, err = self.report_on(document)
            self.assertEqual(status, 1)
            self.assertRegex(err, f"^request: .*{cause}.*\n$")

    def test_the_report_never_replaces_the_recording(self):
        self.report_on({"rows": self.bare_rows()})
        self.assertEqual(self.main("--record", "traffic.json", "--out", "./traffic.json")[0], 1)
        self.assertIn("rows", self.stored())

    def record(self):
        words = "record --model m --case complete --case seed --out traffic.json --base-url"
        return self.main(*words.split(), self.server.url)

    def test_record_warms_each_case_and_keeps_refusals_apart(self):
        status, _, progress = self.record()
        self.assertEqual((status, progress.splitlines()[0]), (0, "[1/6] m complete ollama-native"))
        chats = [request.json for request in self.server.requests if request.body]
        self.assertEqual([row["request"] for row in self.stored()["rows"] for _ in range(2)], chats)
        self.assertEqual(
            [(e["case"], e["reason"]) for e in self.stored()["unsent"]], [("seed", "unsupported")]
        )

    def test_an_outage_midway_leaves_the_previous_recording_whole(self):
        self.path.write_text("old")
        healthy = self.server.script
        self.server.script = lambda r: http(b"", 503) if r.path == "/v1/messages" else healthy(r)
        self.assertEqual((self.record()[0], self.path.read_text()), (1, "old"))
