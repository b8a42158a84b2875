"""Recorder, Replay and record_wire.py. The loopback server is scripted; wire-record.json is real."""

import contextlib
import io
import json
import socket
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import record_wire
from adapter_tools import wire_file
from adapter_tools.cases import CASES, PERSON, WEATHER, ask
from adapter_tools.contract.call_modes import MODES, STREAMED, run
from adapter_tools.recording import Recorder, Replay, ReplayMiss
from adapter_tools.recording.player import Player
from adapter_tools.report import disagreements, make_report, outcome_of
from adapters import ADAPTERS, AdapterError, ChatRequest, OllamaChatAdapter, OpenAICompatibleAdapter
from tests.support import evidence
from tests.support.loopback import (
    CHUNKED,
    CLOSE,
    Loopback,
    chunk,
    http,
    scripted_chat,
    scripted_events,
    scripted_whole,
)

ROOT = Path(__file__).parents[2]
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
                for way in MODES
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
        with (
            mock.patch("os.fsync", side_effect=OSError),
            self.assertRaises(OSError),
            Recorder(self.path) as transport,
        ):
            OllamaChatAdapter(self.server.url, transport=transport).complete("m", ASK)
        self.assertEqual((self.path.read_text(), list(self.folder.iterdir())), ("old", [self.path]))


class Endings(RecordingTest):
    def endings(self):
        player = Player(wire_file.load(self.path))
        return {entry["case"]: player.ending(entry) for entry in player.entries()}

    def test_a_call_that_failed_live_fails_when_it_is_read(self):
        requests = (
            ChatRequest("Hi", schema=PERSON),
            ChatRequest("Hi", context_tokens=512),
            ChatRequest("Hi", stop="llo"),
            ChatRequest("Hi", tools=[WEATHER], tool_choice="required"),
        )
        for way in MODES:
            with Recorder(self.path) as transport:
                adapter = OpenAICompatibleAdapter(self.server.url, server="generic", transport=transport)
                live = [run(way, adapter, "m", request).ending for request in requests]
            read = [ending for _, ending in sorted(self.endings().items())]
            self.assertEqual(list(map(outcome_of, read)), list(map(outcome_of, live)))
            self.assertEqual([each.partial for each in read], [each.partial for each in live])
            self.assertEqual([entry["case"] for entry in self.stored()["unsent"]], ["call-2"])

    def test_a_failure_counts_unless_the_stream_had_ended(self):
        lost = {"case": "own", "failure": {"reason": "cut", "message": "lost"}}
        stream = evidence.row("stream", evidence.OPENAI)
        for entry, reason in (
            (evidence.row(), "cut"),
            (stream | {"body": stream["body"].replace("data: [DONE]", "")}, "cut"),
            (stream, None),
        ):
            self.assertEqual(outcome_of(Player(evidence.cut()).ending(entry | lost)).get("reason"), reason)

    def test_bare_rows_are_held_to_their_case_only_if_they_asked_it(self):
        document = evidence.minimal(*evidence.recording().rows)
        self.assertEqual(disagreements(make_report(wire_file.from_document(document))), [])
        (whole,) = evidence.minimal(evidence.faulty(evidence.row("output-limit"), eval_count=40))["rows"]
        other = whole | {"request": whole["request"] | {"messages": [{"role": "user", "content": "Other"}]}}
        outcomes = [outcome_of(Player(evidence.cut()).ending(each)) for each in (whole, other)]
        self.assertEqual([each.get("error") for each in outcomes], ["unsupported", None])

    def test_a_raw_send_is_replayed_and_is_no_call(self):
        with Recorder(self.path) as transport:
            adapter = OpenAICompatibleAdapter(self.server.url, server="generic", transport=transport)
            adapter.complete("m", ASK)
            live = adapter.send("/props")
        self.assertEqual([each.text for each in self.endings().values()], ["Héllo there"])
        again = self.replayed(OpenAICompatibleAdapter)
        self.assertEqual((again.send("/props").body, again.complete("m", ASK).finish), (live.body, "stop"))

    def test_an_outage_that_the_application_catches_leaves_the_old_file(self):
        self.path.write_text("old")
        with socket.socket() as unused, self.assertWarnsRegex(UserWarning, "no server was reached"):
            unused.bind(("127.0.0.1", 0))
            with Recorder(self.path) as transport:
                adapter = OllamaChatAdapter(f"127.0.0.1:{unused.getsockname()[1]}", transport=transport)
                run("complete", adapter, "m", ASK)
        self.assertEqual(self.path.read_text(), "old")

    def test_a_short_key_is_removed_from_an_error_in_a_200(self):
        error = json.dumps({"error": "bad key s3cr3t"}).encode()
        for way, body in (("complete", error), ("stream", scripted_events("/api/chat", "Hi")[0] + error)):
            self.server.script = http(body)
            with Recorder(self.path) as transport:
                settings = {"api_key": "s3cr3t", "server": "generic", "transport": transport}
                run(way, OllamaChatAdapter(self.server.url, **settings), "m", ASK)
            self.assertNotIn("s3cr3t", self.path.read_text())


class ReplayingAnything(RecordingTest):
    def test_a_named_server_and_a_call_that_was_never_sent(self):
        for server, name in ((evidence.NEW, "ollama"), (evidence.LLAMA, "llama.cpp")):
            for case in (CASES[each] for each in ("complete", "missing-model", "image")):
                with Recorder(self.path, Replay(evidence.recording(server))) as transport:
                    adapter = OpenAICompatibleAdapter("127.0.0.1", server=name, transport=transport)
                    live = ask(adapter, evidence.MODEL, case)
                replay = Replay(self.path)
                first = (replay.recording.rows + replay.recording.unsent)[0]
                adapter = ADAPTERS[first["adapter"]](replay.base_url, transport=replay)
                self.assertEqual(outcome_of(ask(adapter, first["model"], case)), outcome_of(live))

    def test_the_base_url_has_the_recorded_prefix(self):
        for prefix, call in (("/api/v1", "complete"), ("/gateway", "complete"), ("/gateway", "server")):
            self.server.script = http({}, 404)
            with Recorder(self.path) as transport:
                live = OpenAICompatibleAdapter(self.server.url + prefix, transport=transport)
                live.server() if call == "server" else run(call, live, "m", ASK)
            again = OpenAICompatibleAdapter(Replay(self.path).base_url)
            self.assertEqual(again.url.split("/", 3)[3], live.url.split("/", 3)[3])

    def test_a_profile_that_no_look_up_shows_is_named(self):
        self.assertEqual(Replay(wire_file.Recording({"server": "openai"}, [], [], [])).server, "openai")
        self.assertEqual(Replay(evidence.recording()).server, "auto")

    def test_a_bare_recording_gives_its_ollama_version(self):
        for api, format in ADAPTERS.items():
            replay = Replay(wire_file.from_document(evidence.minimal(evidence.row(api=api))))
            reply = format("127.0.0.1", transport=replay).complete(evidence.MODEL, CASES["complete"].request)
            self.assertEqual(reply.evidence.server_version, "0.24.0")

    def test_a_prompt_that_held_the_key_replays_without_it(self):
        question = ChatRequest(f"Is {KEY} valid?")
        with Recorder(self.path) as transport:
            live = OllamaChatAdapter(self.server.url, api_key=KEY, transport=transport).complete(
                "m", question
            )
        self.assertEqual(self.replayed().complete("m", question), live)
        self.assertRaises(ReplayMiss, self.replayed().complete, "m", ChatRequest(f"Was {KEY} valid?"))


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
        self.assertLessEqual(max(map(len, out.splitlines())), 80)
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
        row, unsent = self.bare_rows()[0], evidence.row("image")
        for document, cause in (
            ([], "not a recording"),
            ({"manifests": []}, "it is a manifest"),
            ({"format_version": 2, "rows": []}, "format 2"),
            ({"rows": []}, "no rows"),
            ({"rows": [row | {"status": "200"}]}, r"rows\[0\] has a status of the wrong type"),
            ({"rows": [row | {"adapter": "other"}]}, "uses 'other'"),
            ({"rows": [row | {"body": "\ud800"}]}, "damaged: .* surrogate"),
            ({"rows": [row | {"path": "@x y"}]}, "damaged: .* path"),
            ({"rows": [row | {"model": ""}]}, "damaged: .* model"),
            ({"rows": [row | {"error": "http"}]}, "damaged: .* no reason"),
            ({"rows": [], "unsent": [unsent | {"status": 200}]}, "damaged: .* status"),
            ({"rows": [], "unsent": [unsent | {"error": "other"}]}, "damaged: .* kind"),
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

    def test_pure_failures_leave_the_previous_recording_whole(self):
        self.path.write_text("old")
        for status, message in ((500, "crash"), (404, "model 'm' not found"), (404, ""), (501, "")):
            reply = http({"error": message}, status)
            self.server.script = lambda r, reply=reply: reply if r.body else http(b"", 404)
            self.assertEqual((self.record()[0], self.path.read_text()), (1, "old"))

    def test_a_format_that_a_generic_server_lacks_is_skipped(self):
        healthy = self.server.script
        for status in (404, 405, 501):
            lacking = http(b"", status)
            self.server.script = lambda r, lacking=lacking: healthy(r) if "/v1/chat" in r.path else lacking
            self.assertEqual(self.record()[0], 0)
            self.assertEqual({row["adapter"] for row in self.stored()["rows"]}, {evidence.OPENAI})

    def test_a_key_in_the_servers_version_never_reaches_the_file(self):
        healthy, key = self.server.script, KEY * 5
        version = http({"version": f"0.24.0 {key}"})
        self.server.script = lambda r: version if r.path == "/api/version" else healthy(r)
        with mock.patch.dict("os.environ", ADAPTER_API_KEY=key):
            self.assertEqual(self.record()[0], 0)
        self.assertNotIn(KEY, self.path.read_text())
