"""`adapters embed`, `adapters count`, and the sampling options, against a scripted loopback server."""

import json
import subprocess
from array import array

from tests.support.embedding import EMBEDDER, measuring_ollama
from tests.support.loopback import Loopback
from tests.support.scripted import MODEL
from tests.tools import test_cli


class OnOllama(test_cli.CommandTest):
    def setUp(self):
        super().setUp()
        self.ollama = measuring_ollama()
        self.server = self.enterContext(Loopback(self.ollama.script))


class Embed(OnOllama):
    def embed(self, data, *words):
        status, out, err = self.run_command("embed", *words, stdin=data)
        return status, [(line["line"], line["text"]) for line in map(json.loads, out.splitlines())], err

    def test_it_finds_the_model_and_every_number_comes_back_exactly(self):
        (self.folder / "in.txt").write_text("abc")
        status, out, err = self.run_command("embed", "in.txt")
        self.assertEqual((status, err, self.sent()["model"]), (0, "", f"{EMBEDDER}:latest"))
        self.assertEqual(array("f", json.loads(out)["vector"]), array("f", [3, 0.1]))
        self.assertEqual(json.loads(self.run_command("embed", "in.txt", "--dimensions=1")[1])["vector"], [3])

    def test_files_as_people_save_them(self):
        expected = [(1, "é \u2028x"), (4, ' "b"\t'), (5, "c")]
        for end in ("\n", "\r\n", "\r"):
            for mark in ("", "\ufeff"):
                data = end.join([f"{mark}é \u2028x", "", " ", ' "b"\t', f"{mark}c"]).encode()
                self.assertEqual(self.embed(data), (0, expected, ""))
        self.assertEqual(self.embed(b""), (0, [], ""))

    def test_a_bad_line_is_named_and_all_before_it_are_written(self):
        for bad, why in (
            (
                b"x" * 101 + b"\n" + b"y" * 200,
                "line 5 does not fit in the model's context.*--allow-truncation",
            ),
            (b"caf\xe9", "line 5 is not UTF-8"),
            ("d".encode("utf-16-le"), "line 5 is not UTF-8"),
            (b"x" * 2**21, "line 5 is over the limit"),
        ):
            for size in (2, 32):
                status, lines, err = self.embed(b"a\n\nb\nc\n" + bad + b"\nz\n", f"--batch-size={size}")
                self.assertEqual((status, lines), (1, [(1, "a"), (3, "b"), (4, "c")]))
                self.assertRegex(err, why)

    def test_a_line_that_may_have_been_cut_is_unchecked(self):
        status, lines, err = self.embed(b"x" * 101, "--allow-truncation")
        self.assertEqual((status, len(lines), err), (0, 1, "unchecked: context_overflow\n"))

    def test_lines_come_out_before_the_input_ends_and_a_replaced_model_stops_it(self):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start("embed", "--batch-size=1", **pipes)
        process.stdin.write(b"a\n")
        process.stdin.flush()
        self.assertEqual(json.loads(process.stdout.readline())["text"], "a")
        self.ollama.digest = "another"
        out, err = process.communicate(b"b\n")
        self.assertEqual((process.returncode, out), (1, b""))
        self.assertIn(b"changed at line 2", err)

    def test_it_does_not_read_its_own_output_for_ever(self):
        (path := self.folder / "in.txt").write_text("a\n")
        with path.open("a") as out:
            process = self.start("embed", str(path), stdout=out, stderr=subprocess.PIPE)
        self.assertIn(b"goes to the input file", process.communicate()[1])
        self.assertEqual(path.read_text(), "a\n")

    def test_a_chat_model_and_a_missing_file(self):
        self.assert_fails(self.run_command("embed", "-m", MODEL, stdin=b"a"), "not an embedding model")
        self.assert_fails(self.run_command("embed", "nothing.txt"), "cannot read nothing.txt")


class Count(OnOllama):
    def test_it_is_what_asking_reads_and_leaves_the_history_alone(self):
        (history := self.folder / "h.json").write_text(turns := '[["user", "One"], ["assistant", "Two"]]')
        words = "-m", MODEL, "--history", "h.json", "-s", "Be brief.", "Why?"
        counted = json.loads(self.run_command("count", *words, stdin=b"piped")[1])
        self.assertEqual(history.read_text(), turns)
        read = json.loads(self.run_command(*words, stdin=b"piped")[1])["input_tokens"]
        self.assertEqual(counted, {"input_tokens": read, "context_tokens": 1000, "fits": True})

    def test_a_prompt_that_is_too_long_is_an_answer(self):
        status, out, _ = self.run_command("count", "-m", MODEL, stdin=b"x" * 2000)
        self.assertEqual((status, json.loads(out)["fits"]), (0, False))

    def test_a_server_that_cannot_count_is_not_guessed_at(self):
        self.assert_fails(self.run_command("count", "--server=generic", "Hi"), "^unsupported: count_tokens")


class Options(OnOllama):
    def answer_with(self, **fields):
        chat = self.ollama.routes["/api/chat"]
        self.ollama.routes["/api/chat"] = lambda request: chat(request) | fields

    def test_each_sampling_option_is_sent(self):
        given = {
            "top_k": 7,
            "min_p": 0.5,
            "presence_penalty": -1,
            "frequency_penalty": 1,
            "repeat_penalty": 2,
        }
        words = (
            word for name, value in given.items() for word in ("--" + name.replace("_", "-"), str(value))
        )
        self.run_command("--server=generic", "--think", "max", *words, "Hi")
        self.assertEqual(
            (self.sent()["options"] | given, self.sent()["think"]), (self.sent()["options"], "max")
        )

    def test_logprobs_are_strict_json(self):
        others = [{"token": "Hi", "logprob": None}]
        self.answer_with(logprobs=[{"token": "Hello.", "logprob": -0.5, "top_logprobs": others}])
        _, out, _ = self.run_command("-m", MODEL, "--logprobs=1", "Hi")
        expected = [{"token": "Hello.", "logprob": -0.5, "alternatives": others}]
        self.assertEqual(json.loads(out)["logprobs"], expected)
        self.assertEqual(self.run_command("--logprobs=1", "--text", "Hi")[0], 2)

    def test_the_speed_is_the_servers_or_says_that_it_is_not(self):
        self.answer_with(done_reason="length", prompt_eval_duration=1000)
        self.assertRegex(self.run_command("-m", MODEL, "--text", "Hi")[2], r"\d tokens/s overall, cut")
        self.answer_with(eval_duration=250 * 10**6)
        self.assertIn(" s, 20.0 tokens/s, cut", self.run_command("-m", MODEL, "--text", "Hi")[2])
