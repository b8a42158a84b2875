"""`record-wire serve`, with http.client as the application. The server behind it is scripted."""

import json
import os
import signal
import socket
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead, RemoteDisconnected

import record_wire
from adapter_tools import wire_file
from adapter_tools.cases import CASES, ask
from adapter_tools.recording.player import Player
from adapter_tools.report import outcome_of
from adapters import ADAPTERS
from tests.support import evidence
from tests.support.loopback import (
    CHUNKED,
    CLOSE,
    LAST_CHUNK,
    PATIENCE,
    Loopback,
    chunk,
    head,
    http,
    scripted_chat,
    scripted_events,
    scripted_whole,
)
from tests.support.serving import Serving

KEY = "sk-test-0123456789abcdef"
CHAT = "/v1/chat/completions"
HI = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


@contextmanager
def opened(url, path, body=None, method=None, **headers):
    data = json.dumps(body) if isinstance(body, dict) else body
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method or ("GET" if body is None else "POST"), path, data, named)
        yield connection.getresponse()


def fetch(*request, **headers):
    try:
        with opened(*request, **headers) as response:
            return response.status, dict(response.headers), response.read()
    except IncompleteRead as error:
        return "broke off", {}, error.partial
    except RemoteDisconnected:
        return "no reply", {}, b""


@unittest.skipUnless(os.name == "posix", "needs signals")
class Serve(evidence.FileTest):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "traffic.json"
        self.server = self.enterContext(Loopback(scripted_chat("Hello", " there")))

    def recording(self, prefix="", **settings):
        return Serving(self.path, "--record-from", self.server.url + prefix, **settings)

    def both(self, client, **settings):
        """What `client(url)` gets live, which must be what it then gets from the file alone."""
        with self.recording(**settings) as recording:
            live = client(recording.url)
        sent = len(self.server.requests)
        with Serving(self.path) as replaying:
            self.assertEqual(client(replaying.url), live)
        self.assertEqual((recording.status, replaying.status, len(self.server.requests)), (0, 0, sent))
        self.said = recording.said + replaying.said
        return live

    def test_chat_in_each_format_replays_reports_and_compares(self):
        asked = [
            (each.path, HI | {"stream": stream}) for each in ADAPTERS.values() for stream in (False, True)
        ]
        live = self.both(lambda url: [fetch(url, *each) for each in asked], stop=signal.SIGINT)
        self.assertEqual(live[1][2], b"".join(scripted_events("/api/chat", "Hello", " there")))
        out = self.folder / "report.json"
        self.assertEqual(self.command(record_wire.main, "report", "--record", self.path, "--out", out)[0], 0)
        self.assertEqual(out.read_text().count('"text": "Hello there"'), 6)
        old = self.path.rename(self.folder / "old.json")
        self.assertEqual(self.command(record_wire.main, "diff", old, old)[0], 0)
        self.server.script = http({"error": "crash"}, 500)
        self.both(lambda url: [fetch(url, *each) for each in asked])
        self.assertEqual(self.command(record_wire.main, "diff", old, self.path)[0], 1)

    def test_a_native_stream_that_was_not_asked_for_is_read_as_one(self):
        self.server.script = http(
            b"".join(scripted_events("/api/chat", "A", "B")), 200, "Content-Type: application/x-ndjson"
        )
        self.both(lambda url: fetch(url, "/api/chat", HI))
        player = Player(wire_file.load(self.path))
        self.assertEqual(player.ending(player.entries()[0]).text, "AB")

    def test_any_endpoint_method_and_body(self):
        self.server.script = lambda r: http(
            b'{"license": "\xff %b %b"}' % (r.method.encode(), r.path.encode())
        )
        boundaries = iter(("first", "second"))

        def client(url):
            mark = next(boundaries)
            form = f"--{mark}\r\n\r\n\0\xff\r\n--{mark}--".encode("latin-1")
            return [
                fetch(url, "/v1/models"),
                fetch(url, "/v1/models", None, "DELETE"),
                fetch(url, "/v1/embeddings", {"input": ["a"]}),
                fetch(url, "/v1/embeddings", iter([b'{"input":', b' ["b"]}'])),
                fetch(url, "/v1/files", form, Content_Type=f"multipart/form-data; boundary={mark}"),
                fetch(url, "/v1/messages?beta=true", HI | {"model": "\n"}),
                fetch(url, CHAT, b"[not JSON"),
                fetch(url, "/", None, "HEAD"),
            ]

        live = self.both(client)
        self.assertEqual([status for status, _, _ in live], [200] * 8)
        self.assertEqual((live[1][2], live[-1][2]), (b'{"license": "\xff DELETE /v1/models"}', b""))
        self.assertEqual(self.server.requests[3].json, {"input": ["b"]})
        self.assertEqual(len(wire_file.load(self.path).rows), 1)

    def test_statuses_and_failures_come_again_in_order(self):
        scripts = iter(
            [
                http({"error": "busy"}, 429, "Retry-After: 2"),
                [CHUNKED, chunk(b"half"), CLOSE],
                [CLOSE],
                http(b"", 307, f"Location: {self.server.url}/elsewhere"),
                head(204),
            ]
        )
        self.server.script = lambda _: next(scripts)
        live = self.both(lambda url: [fetch(url, CHAT, HI) for _ in range(5)])
        self.assertEqual([status for status, _, _ in live], [429, "broke off", "no reply", 307, 204])
        self.assertEqual((live[0][1]["retry-after"], live[1][2]), ("2", b"half"))
        self.assertNotIn("location", map(str.lower, live[3][1]))

    def test_a_chunk_is_passed_on_at_once_and_replayed_as_one(self):
        heard = threading.Event()

        def script(_):
            yield CHUNKED + chunk(b"one")
            heard.wait(PATIENCE)
            yield chunk(b"two") + LAST_CHUNK

        def client(url):
            with opened(url, "/api/generate", HI) as response:
                first = response.read1()
                heard.set()
                return first, response.read()

        self.server.script = script
        self.assertEqual(self.both(client), (b"one", b"two"))

    def test_many_clients_at_once(self):
        self.server.script = lambda r: http(scripted_whole(CHAT, r.json["model"]))

        def client(url):
            with ThreadPoolExecutor(16) as pool:
                return list(pool.map(lambda n: fetch(url, CHAT, HI | {"model": f"m{n}"})[2], range(64)))

        self.assertEqual(
            [f'"m{n}"'.encode() in body for n, body in enumerate(self.both(client))], [True] * 64
        )

    def test_a_key_reaches_the_server_and_neither_the_file_nor_the_log(self):
        self.server.script = lambda r: http({"error": f"bad key {KEY} in {r.path}"}, 401)
        with self.recording() as recording:
            fetch(recording.url, CHAT, HI, Authorization=f"Bearer {KEY}")
            fetch(recording.url, "/v1/messages", HI, X_Api_Key=KEY)
            fetch(recording.url, f"/v1/models?key={KEY}&page=2")
        self.assertEqual(self.server.requests[0].headers["authorization"], f"Bearer {KEY}")
        self.assertNotIn(KEY, self.path.read_text() + recording.said)
        with Serving(self.path) as replaying:
            self.assertEqual(fetch(replaying.url, "/v1/models?key=none&page=2")[0], 401)

    def test_the_servers_prefix_need_not_be_in_the_clients_base_url(self):
        self.both(lambda url: fetch(url, CHAT, HI | {"stream": False}), prefix="/gateway/v1")
        self.assertEqual([request.path for request in self.server.requests], [f"/gateway{CHAT}"])

    def test_a_miss_is_explained_and_fails_the_command(self):
        self.both(lambda url: fetch(url, CHAT, HI | {"stream": False}))
        with Serving(self.path) as replaying:
            status, _, body = fetch(replaying.url, CHAT, HI | {"stream": True})
            self.assertEqual(fetch(replaying.url, "/api/tags")[0], 404)
        self.assertEqual((status, replaying.status, len(self.server.requests)), (400, 1, 1))
        for told in (json.loads(body)["error"]["message"], replaying.said):
            self.assertIn('- "stream": false\n+ "stream": true', told)

    def test_a_recorders_file_serves_this_library_too(self):
        with Serving(evidence.recording_path()) as replaying:
            for api, format in ADAPTERS.items():
                with format(replaying.url) as adapter:
                    ending = ask(adapter, evidence.MODEL, CASES["stream"])
                recorded = Player(evidence.recording()).ending(evidence.row("stream", api))
                self.assertEqual(outcome_of(ending), outcome_of(recorded))

    def test_requests_that_are_not_for_it_go_nowhere(self):
        with self.recording() as recording:
            refused = [
                fetch(recording.url, f"{self.server.url}/v1/models", Host="localhost"),
                fetch(recording.url, "/v1/models", Host="rebound.example"),
                fetch(recording.url, CHAT, b"", Content_Length=str(2**30)),
                fetch(recording.url, CHAT, b"", Content_Length="-1"),
            ]
        self.assertEqual(
            ([status for status, _, _ in refused], self.server.requests), ([400, 403, 413, 400], [])
        )

    def test_no_traffic_and_no_server_leave_the_file_and_exit_1(self):
        self.both(lambda url: fetch(url, "/v1/models"))
        before = self.path.read_bytes()
        with self.recording() as idle, socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            with Serving(self.path, "--record-from", f"127.0.0.1:{unused.getsockname()[1]}") as cut_off:
                self.assertEqual(fetch(cut_off.url, CHAT, HI)[0], 502)
        self.assertEqual((idle.status, cut_off.status, self.path.read_bytes()), (1, 1, before))
        self.assertRegex(idle.said + cut_off.said, "(?s)no request was made.*no server was reached")

    def test_it_makes_the_files_folder(self):
        self.path = self.folder / "new" / "folder" / "traffic.json"
        self.assertEqual(self.both(lambda url: fetch(url, CHAT, HI | {"stream": False}))[0], 200)

    def test_no_traffic_makes_no_file(self):
        with self.recording() as idle:
            pass
        self.assertEqual((idle.status, self.path.exists()), (1, False))

    def test_a_bad_start_is_one_line(self):
        notes, taken = self.file({"my": "notes"}), self.server.port
        for words, cause in (
            ([self.path], "--record-from URL"),
            ([notes, "--record-from", self.server.url], "not a recording"),
            ([self.path, "--record-from", "https://remote.example"], "--allow-remote"),
            ([self.path, "--record-from", self.server.url, "--port", taken], "own port"),
            ([evidence.recording_path(), "--port", taken], f"cannot listen on port {taken}"),
        ):
            status, out, err = self.command(record_wire.main, "serve", *words)
            self.assertEqual((status, out), (1, ""))
            self.assertRegex(err, f"^request: .*{cause}.*\n$")
