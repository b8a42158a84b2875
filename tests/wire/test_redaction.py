"""What an error may show of a key or of a scripted server's words."""

import logging
import pickle
import traceback
from urllib.parse import quote

from adapter_wire.redaction import printable
from adapters import AdapterError, ChatRequest, Tool
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import CHUNKED, CLOSE, as_bytes, chunk, four_ways, head, http, scripted_events
from tests.support.network import KEY, SealedCase


class WhatIsShown(SealedCase):
    def test_a_key_is_removed_also_where_it_is_clipped_or_spelled_by_go(self):
        key = "sk-a&b" + "0123456789" * 6
        adapter = OpenAI("127.0.0.1:1", api_key=key)
        clipped = {"choices": [{"message": {"content": f'"{key}"'}, "finish_reason": "stop"}]}
        for status, body in ((200, as_bytes(clipped)), (401, key.replace("&", "\\u0026"))):
            with self.assertRaises(AdapterError) as caught:
                adapter.parse(status, body, ChatRequest("Hi", schema={"type": "integer"}))
            self.assertNotIn("0123456789", f"{caught.exception} {caught.exception.raw}")

    def test_a_key_that_the_server_echoes_shows_nowhere(self):
        key = KEY.encode()
        named_call = {"tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": {"at": KEY}}}]}
        tide = Tool("tide", "The tide.", {"properties": {"at": {"enum": ["noon"]}}})
        for name, script in {
            "error": http({"error": {"message": f"bad key {KEY}"}}, 401),
            "escaped": http(as_bytes({"error": KEY}).replace(b"/", b"\\/"), 401),
            "error in a 200": http({"error": KEY}),
            "where the message is cut": http(b"x" * 480 + key, 500),
            "where raw is cut": http(b"x" * 4080 + key, 500),
            "redirect": http(b"", 302, f"Location: /login?key={quote(KEY, safe='')}"),
            "not JSON": http(b"{" + key),
            "not HTTP": [b"x" * 65 + key + b"\r\n\r\n", CLOSE],
            "encoding": http(b"", 200, f"Content-Encoding: {KEY}"),
            "transfer coding": head(200, f"Transfer-Encoding: {KEY}"),
            "finish": http({"choices": [{"message": {}, "finish_reason": KEY}]}),
            "problem": http({"choices": [{"message": named_call, "finish_reason": "stop"}]}),
        }.items():
            adapter = self.connect(OpenAI, self.serve(script).url, api_key=KEY)
            with self.assertLogs("adapters", logging.DEBUG) as logs:
                errors = four_ways(adapter, "scripted", ChatRequest("Tide?", tools=[tide]))
            for way, error in errors.items():
                shown = [repr(adapter), repr(error), error.raw, error.problems, *map(vars, logs.records)]
                shown += traceback.format_exception(error)
                cause = error
                while cause := cause.__context__:
                    shown += [repr(cause), vars(cause)]
                if error.partial is None:  # the model's own output is never rewritten
                    shown.append(pickle.dumps(error))
                with self.subTest(name, way=way):
                    self.assertNotRegex(str(shown), "quince|sk-made")

    def test_an_error_survives_pickling_whole(self):
        script = [CHUNKED, chunk(scripted_events(OpenAI.path, "Ta")[0]), CLOSE]
        error = self.ending(OpenAI, script, ["stream"])
        copy = pickle.loads(pickle.dumps(error))
        self.assertEqual((vars(copy), str(copy), copy.partial.text), (vars(error), str(error), "Ta"))

    def test_a_servers_words_cannot_drive_the_terminal(self):
        said = "\x1b]0;title\x07\x9b2J\r\n\ud800 sorry"
        body = b'{"error": "\\u001b]0;title\\u0007\\u009b2J\\r\\n\\ud800 sorry"}'
        error = self.ending(OpenAI, http(body, 500))
        self.assert_fails(error, "http/server_error", "sorry")
        self.assertTrue(str(error).isprintable(), ascii(error))
        self.assertEqual(printable(said), "\\x1b]0;title\\x07\\x9b2J\\x0d\n\\ud800 sorry")
