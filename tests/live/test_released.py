"""The example programs of 0.1.0, on today's code and a real model."""

import json
import shutil

from tests.support.live import APIS, CALLER, IS_LLAMA, PLAIN, QUESTION, SCHEMA_APIS, URL, LiveCase, on_ollama
from tests.support.released import RELEASED, ProgramCase

BRIEF = "Say hello." if IS_LLAMA else QUESTION  # what each answers in a few words


class ReleasedExamples(ProgramCase, LiveCase):
    def output(self, *words, api=None, model=PLAIN):
        return self.example(*words, url=URL, api=api or APIS[0], model=model)

    def test_chat(self):
        out, _ = self.output("chat.py", "history.json", BRIEF)
        self.assertEqual(json.loads((self.folder / "history.json").read_text())[-1]["content"] + "\n", out)

    def test_stream(self):
        self.assertRegex(
            self.output("stream.py", BRIEF, api=APIS[-1])[1], r"finish: (stop|length), tokens: \d+"
        )

    def test_ask_many(self):
        self.assertEqual(self.output("ask_many.py", BRIEF, BRIEF)[0].count(f"{BRIEF}\n  "), 2)

    def test_tool_loop(self):
        out, err = self.output("tool_loop.py", "What is the weather in Paris?", api=APIS[-1], model=CALLER)
        self.assertEqual(err, "get_weather({'city': 'Paris'}): ok\n")
        self.assertIn("17", out)

    def test_extract(self):
        (self.folder / "charge.txt").write_text("I was charged twice for order 1.")
        self.output("extract.py", ".", "records", api=SCHEMA_APIS[-1])
        self.assertEqual(
            json.loads((self.folder / "records/charge.json").read_text()).keys(), {"topic", "urgent"}
        )

    @on_ollama  # the example names one of its models
    def test_the_application_records_and_then_replays(self):
        for program in (RELEASED / "examples" / "testing").glob("*.py"):
            shutil.copy(program, self.folder)
        self.python("test_triage.py", RECORD="1", ADAPTER_BASE_URL=URL)
        self.assertRegex(self.python("test_triage.py")[1], r"Ran 2 tests.*\n\nOK\n")
