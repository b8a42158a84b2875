"""The example programs and commands of 0.1.0 still run. tests/live/test_released.py gives them a model."""

import json

from tests.support.loopback import Loopback, http, scripted_chat
from tests.support.released import RELEASED, ROOT, ProgramCase

NATIVE, OPENAI, ANTHROPIC = "ollama-native", "openai-compatible", "anthropic-compatible"


def scripted_calls(*cities):
    """Calls get_weather for each city in turn, and then repeats what the tool last said."""
    left = list(cities)

    def script(request):
        if not request.path.endswith("/chat/completions"):
            return scripted_chat()(request)
        if not left:
            return scripted_chat(request.json["messages"][-1]["content"])(request)
        function = {"name": "get_weather", "arguments": json.dumps({"city": left.pop(0)})}
        message = {"tool_calls": [{"id": f"call_{len(left)}", "type": "function", "function": function}]}
        return http({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    return script


class Examples(ProgramCase):
    def against(self, script, *words, api=OPENAI, status=0):
        with Loopback(script) as server:
            return self.example(*words, url=server.url, api=api, model="scripted", status=status)

    def test_chat_continues_a_history_that_the_release_wrote(self):
        turns = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello."}]
        (history := self.folder / "history.json").write_text(json.dumps(turns))
        out, _ = self.against(scripted_chat("Ada."), "chat.py", history, "My name?", api=NATIVE)
        self.assertEqual(out, "Ada.\n")
        kept = json.loads(history.read_text())
        self.assertEqual((kept[:2], len(kept)), (turns, 4))

    def test_stream(self):
        printed = self.against(scripted_chat("The ", "Nile"), "stream.py", "A river?", api=ANTHROPIC)
        self.assertEqual(printed, ("The Nile\n", "finish: stop, tokens: 2\n"))

    def test_stream_reports_a_failure(self):
        _, err = self.against(http({"error": "busy"}, 503), "stream.py", "A river?", status=1)
        self.assertRegex(err, "^\nunavailable: ")

    def test_ask_many(self):
        out, _ = self.against(scripted_chat("Yes"), "ask_many.py", "A?", "B?")
        self.assertCountEqual(out.splitlines(), ["A?", "  Yes", "B?", "  Yes"])

    def test_tool_loop_has_a_wrong_call_corrected(self):
        out, err = self.against(scripted_calls("Pariss", "Paris"), "tool_loop.py", "Is Paris warm?")
        self.assertEqual(out, "17 degrees and foggy\n")
        self.assertEqual([line.endswith(": ok") for line in err.splitlines()], [False, True])

    def test_extract_names_a_blank_document_and_does_the_rest(self):
        (self.folder / "charge.txt").write_text("I was charged twice.")
        (self.folder / "blank.txt").write_text("")
        ticket = {"topic": "billing", "urgent": True}
        out, err = self.against(scripted_chat(json.dumps(ticket)), "extract.py", ".", "records", status=1)
        self.assertEqual((out, err.partition(":")[0]), ("charge.json\n", "blank.txt"))
        self.assertEqual(json.loads((self.folder / "records" / "charge.json").read_text()), ticket)

    def test_the_application_passes_its_tests_from_its_recording(self):
        _, err = self.python("-m", "unittest", "discover", RELEASED / "examples" / "testing")
        self.assertRegex(err, r"Ran 2 tests.*\n\nOK\n")

    def test_the_fourth_format_passes_the_contract(self):
        _, err = self.python("-m", "unittest", "discover", RELEASED / "examples" / "responses")
        self.assertRegex(err, r"Ran \d\d+ tests.*\n\nOK\n")


class Commands(ProgramCase):
    def test_an_upgrade_passes_and_going_back_does_not(self):
        old, new = (RELEASED / "evidence" / f"ollama-{each}.manifest.json" for each in ("0.12.10", "0.24.0"))
        self.python(ROOT / "record_wire.py", "diff", old, new)
        self.assertIn("logprobs", self.python(ROOT / "record_wire.py", "diff", new, old, status=1)[0])

    def test_a_verdict_on_required_features(self):
        files = RELEASED / "wire-record.json", "--manifest", RELEASED / "evidence/ollama-0.24.0.manifest.json"
        chosen = "--model", "smollm2-135m-tools", "--api", NATIVE, "--require", "tools", "json_schema"
        out, _ = self.python(ROOT / "adapters.py", "verdict", *files, *chosen, "--json")
        states = {each["case"]: each["state"] for each in map(json.loads, out.splitlines())}
        self.assertEqual((states["tool-call"], states["missing-model"]), ("PASS", "MODEL_NOT_FOUND"))
