"""The examples, run as a user would run them."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from adapters import Message
from lab import servers
from tests.support.live import (
    APIS,
    CALLER,
    IS_LLAMA,
    LAB,
    PLAIN,
    QUESTION,
    SCHEMA_APIS,
    SMALL,
    SMALL_URL,
    URL,
    LiveCase,
    cats,
    on_ollama,
)

ROOT = Path(__file__).resolve().parents[2]
BRIEF = "Say hello." if IS_LLAMA else QUESTION  # what each answers in a few words
# One more worked example, without which a model this small repeats a wrong call for ever.
CORRECTION = """<|im_start|>user
What is the weather in Pariss?<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "get_weather", "arguments": {"city":"Pariss"}}</tool_call><|im_end|>
<|im_start|>user
Tool output: Error: wrong arguments for get_weather: $.city: "Pariss" is not "Paris" or "Cairo" or "Mumbai"\
<|im_end|>
<|im_start|>assistant
Let me correct that.<tool_call>{"name": "get_weather", "arguments": {"city":"Paris"}}</tool_call><|im_end|>
<|im_start|>user
Tool output: 17 degrees and foggy<|im_end|>
<|im_start|>assistant
Paris has 17 degrees and foggy weather.<|im_end|>
"""


class Examples(LiveCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, name, *arguments, api=None, model=PLAIN, url=URL, **variables):
        settings = {"ADAPTER_API": api or APIS[0], "ADAPTER_MODEL": model, "ADAPTER_BASE_URL": url}
        return subprocess.Popen(
            [sys.executable, "-S", ROOT / "examples" / name, *arguments],  # with no other package
            env={**os.environ, "PYTHONPATH": str(ROOT), **settings, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def output(self, *command, status=0, **settings):
        with self.start(*command, **settings) as process:
            out, err = process.communicate()
        self.assertEqual(process.returncode, status, err)
        self.assertNotIn("Traceback", err)
        return out, err

    def test_chat_keeps_a_history_that_any_format_can_continue(self):
        file = self.folder / "history.json"
        said = [self.output("chat.py", file, BRIEF, api=api)[0] for api in APIS]
        turns = [Message.from_dict(turn) for turn in json.loads(file.read_text())]
        self.assertEqual([turn.role for turn in turns], ["user", "assistant"] * len(APIS))
        self.assertEqual([turn.text + "\n" for turn in turns[1::2]], said)

    def test_stream(self):
        out, err = self.output("stream.py", BRIEF, api=APIS[-1])
        self.assertTrue(out.strip())
        self.assertRegex(err, r"finish: (stop|length), tokens: \d+")
        self.assertIn("model_not_found", self.output("stream.py", BRIEF, model="nope", status=1)[1])

    def test_ask_many(self):
        out, _ = self.output("ask_many.py", BRIEF, BRIEF, BRIEF)
        self.assertEqual(out.count(f"{BRIEF}\n  "), 3)

    def test_documents_fits_the_best_chunks_and_names_one_that_is_too_long(self):
        small = {"model": SMALL, "url": SMALL_URL, "ADAPTER_EMBED_MODEL": "minilm"}
        if IS_LLAMA:
            small["ADAPTER_EMBED_URL"] = self.enterContext(servers.llama_server(*servers.EMBEDDING_FLAGS)).url
        (self.folder / "office.md").write_bytes(
            b"\xef\xbb\xbfLunch is free on Fridays.\r\n\r\nThe office dog is called Biscuit.\r\n"
        )
        (self.folder / "rivers.txt").write_text("\n\n".join(["The river runs down to the sea. " * 6] * 9))
        command = "documents.py", self.folder, "What is the office dog called?"

        out, err = self.output(*command, **small)
        self.assertIn("Biscuit", out)
        self.assertEqual(err.splitlines()[0], "from office.md, paragraph 2")
        self.assertIn(len(err.splitlines()), range(3, 8), "all eight do not fit in this window")

        (self.folder / "long.txt").write_text(f"A title\n\n{cats(600)}")
        out, err = self.output(*command, status=1, **small)
        self.assertEqual(out + err, "long.txt, paragraph 2 is too long for the embedding model; split it\n")

        (self.folder / "long.txt").write_text(cats(300))
        out, err = self.output("documents.py", self.folder, "cat cat cat?", status=1, **small)
        self.assertEqual(out + err, f"long.txt, paragraph 1 is too long for {SMALL}; split it\n")

    def test_classify(self):
        reviews = "Great, I love it.", "Awful, I hate it.", "What is the capital of Peru?"
        if LAB == "ollama-0.12.10":  # it has no logprobs
            self.assertIn("logprobs", self.output("classify.py", *reviews, status=1)[1])
            return
        out, _ = self.output("classify.py", *reviews, model=PLAIN if IS_LLAMA else "smollm2-360m")
        labels, confidences = zip(*(line.split()[:2] for line in out.splitlines()), strict=True)
        self.assertEqual(labels, ("positive", "negative", "unsure"), out)
        self.assertTrue(all(0 <= float(each) <= 1 for each in confidences), out)

    def test_tool_loop(self):
        out, err = self.output("tool_loop.py", "What is the weather in Paris?", api=APIS[-1], model=CALLER)
        self.assertEqual(err, "get_weather({'city': 'Paris'}): ok\n")
        self.assertIn("17", out)

    @on_ollama  # llama-server holds the arguments to this schema as they are written
    def test_tool_loop_recovers_from_wrong_arguments(self):
        url, end = self.own_ollama().url, "{{ end }}{{ range .Messages }}"
        template = self.manage(url, "/api/show", {"model": CALLER})["template"]
        self.create(url, "learner", CALLER, template=template.replace(end, CORRECTION + end))
        out, err = self.output("tool_loop.py", "What is the weather in Pariss?", model="learner", url=url)
        wrong, right = err.splitlines()
        self.assertIn("wrong arguments", wrong)
        self.assertEqual(right, "get_weather({'city': 'Paris'}): ok")
        self.assertIn("17", out)

    def test_extract_survives_a_kill_and_names_what_it_could_not_do(self):
        documents, records = self.folder / "documents", self.folder / "records"
        documents.mkdir()
        for number in range(6):
            (documents / f"{number}.txt").write_text(f"I was charged twice for order {number}.")
        (documents / "huge.txt").write_text("7" * 9000)

        with self.start("extract.py", documents, records) as process:
            reported = process.stdout.readline().strip()
            process.kill()
        kept = {file.name: file.stat().st_ino for file in records.glob("*.json")}
        self.assertIn(reported, kept)
        self.assertLess(len(kept), 6)

        out, err = self.output("extract.py", documents, records, api=SCHEMA_APIS[-1], status=1)
        self.assertEqual(sorted([*kept, *out.split()]), [f"{number}.json" for number in range(6)])
        self.assertEqual([line.partition(":")[0] for line in err.splitlines()], ["huge.txt"])
        self.assertEqual({name: (records / name).stat().st_ino for name in kept}, kept)
        for file in records.iterdir():
            self.assertEqual(json.loads(file.read_text()).keys(), {"topic", "urgent"})
