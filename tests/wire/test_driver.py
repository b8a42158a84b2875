"""Plans under interruption, and what a stream that was never entered does. All replies are scripted."""

import asyncio
import sys
from itertools import count

from adapter_wire import driver
from adapters import ChatRequest
from tests.support.scripted import MODEL, ScriptedCase, ScriptedOllama

HELLO = ChatRequest("Hello")


def interrupting(at):
    """A trace function that raises KeyboardInterrupt at that line, of all that the driver runs."""
    lines = count()

    def trace(frame, event, _):
        if frame.f_code.co_filename != driver.__file__:
            return None
        if event == "line" and next(lines) == at:
            raise KeyboardInterrupt
        return trace

    return trace


class Interruptions(ScriptedCase):
    def test_ctrl_c_at_any_line_leaves_no_look_up_to_wait_for_or_to_believe(self):
        self.addCleanup(sys.settrace, sys.gettrace())
        for at in count():
            server = ScriptedOllama()
            adapter = server.adapter(timeout=3600)  # a wedged look-up would hang this test
            sys.settrace(interrupting(at))
            try:
                adapter.provenance(MODEL)
            except KeyboardInterrupt:
                server.digest = "digest-2"
            else:
                break
            finally:
                sys.settrace(None)
            self.assertEqual(adapter.provenance(MODEL).digest, "digest-2", at)
        self.assertGreater(at, 50)


class Streams(ScriptedCase):
    def test_one_that_is_closed_during_a_look_up_was_left(self):
        server = ScriptedOllama()
        stream = server.adapter().stream(MODEL, HELLO)
        server.routes["/api/ps"] = lambda request: stream.close() or server.running(request)
        with self.assertLogs("adapters") as logs:
            self.failure("incomplete", lambda: list(stream.__enter__()))
        self.assertEqual([record.outcome for record in logs.records], ["left"])

    def test_one_that_was_not_entered_says_so_sync_and_async(self):
        adapter = ScriptedOllama().adapter()
        self.assertRaisesRegex(RuntimeError, "enter the stream first", next, adapter.stream(MODEL, HELLO))
        with self.assertRaisesRegex(RuntimeError, "enter the stream first"):
            asyncio.run(adapter.astream(MODEL, HELLO).__anext__())
