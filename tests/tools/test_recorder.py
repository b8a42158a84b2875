"""What a Recorder keeps and leaves out, and how it treats its file. Every reply here is scripted."""

import json
import os
import re
import stat
import subprocess
import sys
import unittest
from importlib.util import find_spec
from itertools import count
from unittest import mock

from adapter_tools import wire_file
from adapter_tools.canned import CannedResponse, CannedTransport
from adapter_tools.cases import CASES, PERSON, WEATHER
from adapter_tools.contract.call_modes import MODES, run
from adapter_tools.files import write_json
from adapter_tools.recording import Recorder, Replay, ReplayMiss, recorded
from adapter_tools.recording.player import Player
from adapter_tools.report import outcome_of
from adapter_wire.transport import Address, HttpRequest
from adapters import ADAPTERS, ChatRequest, OpenAICompatibleAdapter
from tests.support import evidence
from tests.support.loopback import Loopback, chunked, http, scripted_chat, scripted_whole, sse
from tests.support.scripted import MODEL, ScriptedOllama

KEY = "sk-test-0123456789abcdef"
CHAT = "/v1/chat/completions"


class Forwarding:
    """A wrapper with the protocol's four methods and nothing else."""

    def __init__(self, inner):
        self._inner = inner

    def passed_on(self, request):
        return request

    def given_back(self, response):
        return response

    def open(self, request, deadline):
        return self.given_back(self._inner.open(self.passed_on(request), deadline))

    async def aopen(self, request, deadline):
        return self.given_back(await self._inner.aopen(self.passed_on(request), deadline))

    def close(self):
        self._inner.close()

    async def aclose(self):
        await self._inner.aclose()


class Copying(Forwarding):
    def passed_on(self, request):
        return request._replace(
            headers=(*request.headers, ("X-Trace", "1")), body=bytes(bytearray(request.body))
        )


class Wrapping(Forwarding):
    def given_back(self, response):
        names = ("status", "headers", "read", "aread", "close")
        return mock.Mock(spec=names, **{name: getattr(response, name) for name in names})


class RecorderTest(evidence.FileTest):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "traffic.json"
        self.server = self.enterContext(Loopback(scripted_chat("Hello")))

    def adapter(self, transport, **settings):
        return OpenAICompatibleAdapter(self.server.url, transport=transport, server="generic", **settings)

    def record(self, *questions, **settings):
        with Recorder(self.path) as transport:
            for question in questions:
                self.adapter(transport, **settings).complete("m", ChatRequest(question))

    def questions(self):
        return [row["request"]["messages"][0]["content"] for row in wire_file.load(self.path).rows]


class Wrapped(RecorderTest):
    def test_a_failed_call_is_kept_as_failed(self):
        requests = ChatRequest("Hi", schema=PERSON), ChatRequest("Hi"), ChatRequest("Hi", context_tokens=512)
        for wrapper in (Forwarding, Copying, Wrapping):
            for mode in MODES:
                with Recorder(self.path) as recorder:
                    adapter = self.adapter(wrapper(recorder))
                    live = [outcome_of(run(mode, adapter, "m", request).ending) for request in requests]
                player = Player(wire_file.load(self.path))
                self.assertEqual(
                    [each.get("reason") for each in live], ["invalid_output", None, "unsupported"]
                )
                self.assertEqual([outcome_of(player.ending(entry)) for entry in player.entries()], live)

    def test_each_call_replays_alone_with_its_own_checks(self):
        requests = [ChatRequest(question) for question in ("One", "Two " * 150, "Three")]
        for wrapper in (Forwarding, Copying, Wrapping):
            for mode in ("complete", "acomplete"):
                with Recorder(self.path, ScriptedOllama(counts=None)) as recorder:
                    adapter = OpenAICompatibleAdapter("127.0.0.1", transport=wrapper(recorder))
                    live = [run(mode, adapter, MODEL, request).ending for request in requests]
                for request, first in zip(requests, live, strict=True):
                    adapter = OpenAICompatibleAdapter("127.0.0.1", transport=wrapper(Replay(self.path)))
                    again = run(mode, adapter, MODEL, request).ending
                    self.assertEqual((again, again.evidence.unchecked), (first, ()))


class Keys(RecorderTest):
    def test_a_key_in_pieces_is_removed_in_every_format(self):
        text = f"Use {KEY}{KEY} or {KEY}."
        for size in (1, 4, 17, 30):
            self.server.script = scripted_chat(*(text[at : at + size] for at in range(0, len(text), size)))
            for format in ADAPTERS.values():
                with Recorder(self.path) as transport:
                    adapter = format(self.server.url, server="generic", api_key=KEY, transport=transport)
                    self.assertEqual(run("stream", adapter, "m", ChatRequest("Hi")).ending.text, text)
                adapter = format("127.0.0.1", server="generic", transport=Replay(self.path))
                again = run("stream", adapter, "m", ChatRequest("Hi")).ending
                self.assertEqual(again.text, "Use [redacted][redacted] or [redacted].")

    def stored(self, script):
        self.server.script = script
        with Recorder(self.path) as transport:
            self.adapter(transport, api_key=KEY).send("/v1/anything", {"a": 1})
        return wire_file.load(self.path).lookups[0]["body"]

    def test_also_in_interleaved_calls_logprobs_escapes_and_a_cut_reply(self):
        pieces = KEY[:10], KEY[10:]
        calls = [{"calls": [{"index": n, "arguments": piece}]} for piece in pieces for n in (0, 1)]
        tokens = [{"token": p, "bytes": list(p.encode()), "top_logprobs": [{"token": p}]} for p in pieces]
        for script in (
            chunked(sse(*calls)),
            http({"logprobs": tokens}),
            http(b'{"text": "\\u0073%b"}' % KEY[1:].encode()),
            chunked(sse({"text": KEY[:10]}, {"text": KEY[10:-2]})),
        ):
            self.assertNotRegex(self.stored(script), "k-test|3456789|115")

    def test_a_reply_without_the_key_keeps_its_bytes(self):
        body = b': ping\r\n\r\ndata: {"text": "sk-",  "n": 1.50}\r\n\r\ndata: {"text": "\xc3\xa9"}\r\n\r\n'
        self.assertEqual(self.stored(http(body)), body.decode())

    def test_prompts_that_held_the_key_each_find_their_own_reply(self):
        self.server.script = lambda r: http(scripted_whole(CHAT, r.json["messages"][0]["content"][-12:]))
        forms = [
            f"{before}{{0}} and {{0}} ticket-{n:05}" for n in range(3) for before in ("", "key=", "use ")
        ]
        self.record(*(form.format(KEY) for form in forms), api_key=KEY)
        adapter = self.adapter(Replay(self.path))
        for form in forms:
            self.assertEqual(adapter.complete("m", ChatRequest(form.format("another-key"))).text, form[-12:])
        for wrong in (forms[0].format("short"), forms[0].format(KEY).replace("and", "or")):
            self.assertRaises(ReplayMiss, adapter.complete, "m", ChatRequest(wrong))


class TheFile(RecorderTest):
    def test_no_request_leaves_a_good_file(self):
        self.record("one")
        with self.assertWarnsRegex(UserWarning, "no request"), Recorder(self.path) as transport:
            run("complete", self.adapter(transport), "m", ChatRequest("Hi", context_tokens=512))
        self.assertEqual(self.questions(), ["one"])

    def test_writers_at_one_time_keep_each_others_calls_and_a_later_one_replaces_them(self):
        self.record("two")  # so that the other writer finds nothing to change
        with Recorder(self.path) as transport:
            self.adapter(transport).complete("m", ChatRequest("one"))
            self.record("two")
            transport.save()
        self.assertEqual(self.questions(), ["two", "one"])
        self.assertEqual([row["case"] for row in wire_file.load(self.path).rows], ["call-1", "call-2"])
        self.record("three")
        self.assertEqual(self.questions(), ["three"])

    def test_traffic_of_two_servers_is_not_mixed_and_not_lost(self):
        with self.assertRaisesRegex(ValueError, "now in .*traffic-"), Recorder(self.path) as transport:
            transport.environment["server"] = "openai"
            self.adapter(transport).complete("m", ChatRequest("one"))
            self.record("two")
        self.assertEqual(self.questions(), ["two"])
        (self.path,) = self.folder.glob("traffic-*.json")
        self.assertEqual(self.questions(), ["one"])

    @unittest.skipUnless(os.name == "posix", "needs file modes")
    def test_a_draft_is_private_and_the_file_keeps_its_mode(self):
        self.addCleanup(os.umask, os.umask(0o022))
        modes = []
        with mock.patch("os.fsync", lambda draft: modes.append(stat.S_IMODE(os.fstat(draft).st_mode))):
            for expected in (0o644, 0o640):
                write_json(self.path, {})
                self.assertEqual(stat.S_IMODE(self.path.stat().st_mode), expected)
                self.path.chmod(0o640)
        self.assertEqual(modes, [0o600, 0o600])

    def test_recorded_replays_unless_it_is_told_to_record(self):
        path = self.folder / "new" / "folder" / "t.json"
        self.assertRaisesRegex(FileNotFoundError, "t.json.*ADAPTER_RECORD=1", recorded, path)
        for switch in ("1", "0", ""):
            with mock.patch.dict(os.environ, ADAPTER_RECORD=switch), recorded(path) as transport:
                self.assertEqual(self.adapter(transport).complete("m", ChatRequest("Hi")).text, "Hello")
        self.assertEqual(len(self.server.requests), 1)
        with mock.patch.dict(os.environ, ADAPTER_RECORD="please"):
            self.assertRaisesRegex(ValueError, "ADAPTER_RECORD", recorded, path)


@unittest.skipUnless(find_spec("pytest"), "needs pytest")
class FixtureInTheDocs(RecorderTest):
    def setUp(self):
        super().setUp()
        page = (evidence.ROOT / "docs" / "testing.md").read_text("utf-8")
        self.fixture = re.search(r"(?s)```python\n(import pytest\n.*?)```", page)[1]

    def pytest(self, tests, switch="1"):
        """The exit status."""
        ask = "def ask(adapter, text):\n    assert adapter.complete('m', ChatRequest(text)).text == 'Hello'\n"
        (self.folder / "test_app.py").write_text(f"from adapters import *\n{self.fixture}{ask}{tests}")
        env = {
            "PYTHONPATH": str(evidence.ROOT),
            "ADAPTER_BASE_URL": self.server.url,
            "ADAPTER_RECORD": switch,
        }
        command = [sys.executable, "-B", "-m", "pytest"]
        return subprocess.run(command, cwd=self.folder, env=os.environ | env, capture_output=True).returncode

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("traffic/test_app/*")}

    def assert_kept_after(self, *stops):
        def tests(*middles):
            return "".join(
                f"def test_{at}(adapter):\n ask(adapter, 'a')\n {middle}\n ask(adapter, 'b')\n"
                for at, middle in enumerate(middles)
            )

        self.assertEqual(self.pytest(tests(*["pass"] * (len(stops) + 1))), 0)
        before = self.files()
        self.assertNotEqual(self.pytest(tests(stops[0], "ask(adapter, 'c')", *stops[1:])), 0)
        changed = [name for name, data in self.files().items() if data != before[name]]
        self.assertEqual(changed, ["test_1.json"])

    def test_a_test_that_does_not_pass_leaves_its_file(self):
        self.assert_kept_after(
            "raise KeyError",
            "raise AdapterError('timeout', 'slow')",
            "pytest.fail()",
            "pytest.skip()",
            "pytest.xfail()",
            "raise KeyboardInterrupt",
        )

    def test_so_does_an_exception_under_a_fixture_with_its_own_path(self):
        own = "recorded(f'traffic/test_app/{request.node.name}.json')"
        self.fixture = self.fixture.replace("recorded_test(request)", own).replace(
            "recorded_test", "recorded"
        )
        self.assert_kept_after("raise KeyError", "assert False")

    def test_each_test_has_a_file_of_its_own(self):
        ids = ["a/b", "a:b", "a::b", "A:b", "../../x", "\u00e9", "x" * 300, "x" * 301]
        tests = f"@pytest.mark.parametrize('text', {ids!a})\ndef test_x(adapter, text): ask(adapter, text)\n"
        tests += "".join(f"class Test{c}:\n def test_x(self, adapter): ask(adapter, '{c}')\n" for c in "AB")
        self.assertEqual((self.pytest(tests, "0"), self.server.requests), (1, []))
        self.assertEqual(self.pytest(tests), 0)
        self.server.requests.clear()
        self.assertEqual((self.pytest(tests, "0"), self.server.requests), (0, []))
        names = sorted(self.files())
        self.assertEqual(names[:2], ["TestA.test_x.json", "TestB.test_x.json"])
        self.assertEqual(len({name.lower() for name in names}), len(ids) + 2)
        for name in names:
            self.assertRegex(name, r"^[\w.-]{1,94}$")


class RecordingAgain(RecorderTest):
    def setUp(self):
        super().setUp()
        self.answers, self.numbers = {}, count(1000)
        self.server.script = self.script

    def script(self, request):
        number, last = next(self.numbers), request.json["messages"][-1]
        reply = scripted_whole(CHAT, self.answers.get(last["content"], "Hello"))
        if request.json.get("tools") and last["role"] == "user":
            function = {"name": WEATHER.name, "arguments": self.answers.get("arguments", {"city": "Oslo"})}
            reply["choices"][0]["message"]["tool_calls"] = [{"id": f"call_{number}", "function": function}]
        return http(reply | {"id": f"chatcmpl-{number}", "created": number, "timings": {"ms": number}})

    def tool_round(self, transport):
        adapter, turns = self.adapter(transport), [("user", "Weather?")]
        with transport:
            first = adapter.complete("m", ChatRequest(turns, tools=[WEATHER]))
            turns += [first.message, first.tool_calls[0].reply("Fog")]
            return adapter.complete("m", ChatRequest(turns, tools=[WEATHER])).text, first.tool_calls[
                0
            ].arguments

    def test_the_same_traffic_in_any_order_changes_no_byte(self):
        self.record("one", "two")
        before = self.path.read_bytes()
        self.record("two", "one")
        self.assertEqual(self.path.read_bytes(), before)

    def test_only_what_the_server_changed_is_replaced(self):
        self.record("one", "two")
        before, self.answers["two"] = wire_file.load(self.path).rows, "Bye"
        self.record("one", "two")
        after = wire_file.load(self.path).rows
        self.assertEqual((after[0], "Bye" in after[1]["body"]), (before[0], True))

    def test_a_tool_round_with_new_ids_is_the_same_and_a_changed_one_still_replays(self):
        self.tool_round(Recorder(self.path))
        before = self.path.read_bytes()
        self.tool_round(Recorder(self.path))
        self.assertEqual(self.path.read_bytes(), before)
        self.answers["Fog"] = "Foggy"
        self.tool_round(Recorder(self.path))
        self.assertEqual(self.tool_round(Replay(self.path))[0], "Foggy")

    def test_an_argument_that_is_named_like_a_clock_or_an_id_counts(self):
        for name in ("created", "id"):
            for value in ("1", "2"):
                self.answers["arguments"] = {"city": "Oslo", name: value}
                with Recorder(self.path) as transport:
                    self.adapter(transport).complete("m", ChatRequest("Weather?", tools=[WEATHER]))
                reply = self.adapter(Replay(self.path)).complete(
                    "m", ChatRequest("Weather?", tools=[WEATHER])
                )
                self.assertEqual(reply.tool_calls[0].arguments[name], value)


class OtherRequests(RecorderTest):
    def request(self, path, body=None, **fields):
        data = b"" if body is None else json.dumps(body).encode()
        address = Address("http", "127.0.0.1", 1, True)
        return HttpRequest("POST" if data else "GET", address, path, (), data, **fields)

    def test_a_call_that_is_no_chat_replays_whole_and_is_no_row(self):
        body = b'{"license": "kept", "data": [1]}'
        calls = [
            self.request(path, {"model": "m", "messages": []}, api=api, purpose="call")
            for api, path in (
                (evidence.NATIVE, "/api/embed"),
                (evidence.ANTHROPIC, "/v1/messages/count_tokens"),
                ("own-format", "/v1/embeddings"),
            )
        ]
        with Recorder(self.path, CannedTransport(lambda _: CannedResponse(200, [body]))) as transport:
            for call in calls:
                response = transport.open(call, 0)
                while response.read(0):
                    pass
        replay = Replay(self.path)
        self.assertEqual(
            ([replay.open(call, 0).read(0) for call in calls], replay.recording.rows), ([body] * 3, [])
        )
        self.assertRaises(ReplayMiss, replay.open, calls[0]._replace(body=b'{"model": "other"}'), 0)

    def test_a_look_up_that_a_later_release_adds_is_not_found(self):
        replay = Replay(evidence.recording())
        for request in (
            self.request("/api/status"),
            self.request("/api/new", {"model": "m"}),
            self.request("/api/chat", {"model": "m"}, subject="prompt check", purpose="check"),
        ):
            self.assertEqual(replay.open(request, 0).status, 404)

    def test_a_changed_model_or_prompt_is_still_a_miss(self):
        for server in (evidence.NEW, evidence.OLD, evidence.LLAMA):
            adapter = OpenAICompatibleAdapter("127.0.0.1", transport=Replay(evidence.recording(server)))
            for prompt in ("Other", "Other " * 2000):
                self.assertRaises(ReplayMiss, adapter.complete, evidence.MODEL, ChatRequest(prompt))
        adapter = OpenAICompatibleAdapter("127.0.0.1", transport=Replay(evidence.recording()))
        self.assertRaises(ReplayMiss, adapter.complete, "other", CASES["complete"].request)

    def test_a_miss_shows_a_change_deep_in_a_long_prompt(self):
        prompt = "".join(f"Rule {number} holds. " for number in range(300))
        self.server.script = http(scripted_whole(CHAT, "Hello") | {"usage": None})
        self.record(prompt)
        with self.assertRaisesRegex(ReplayMiss, r"\n-Rule 250 holds. \n\+Rule 250 fails. \n"):
            self.adapter(Replay(self.path)).complete(
                "m", ChatRequest(prompt.replace("250 holds", "250 fails"))
            )
