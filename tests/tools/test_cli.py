"""The `adapters` command, run as a user runs it, against a scripted loopback server."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from contextlib import suppress
from pathlib import Path

from adapters import ADAPTERS, __version__
from tests.support import loopback
from tests.support.loopback import CHUNKED, CLOSE, HOLD, Loopback, chunk, http, scripted_chat, scripted_events
from tests.support.scripted import ScriptedOllama

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "adapters"]
HELLO = {"text": "Hello there", "finish": "stop", "input_tokens": 7, "output_tokens": 2}
UNCHECKED = "unchecked: model, context_overflow, temperature\n"


def environment(url, **variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("ADAPTER_", "OLLAMA_"))}
    return kept | {"PYTHONPATH": str(ROOT), "ADAPTER_BASE_URL": url, "ADAPTER_MODEL": "model"} | variables


def scripted_ollama(models):
    """An Ollama with these models, each with its capabilities."""

    declared = {name: {"name": name, "capabilities": able} for name, able in models.items()}
    return ScriptedOllama(models=declared, text="Hello", refuses_missing=True).script


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.server = self.enterContext(Loopback(scripted_chat("Hello", " there")))
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_command(self, *words, stdin=b"", command=COMMAND, **variables):
        env = environment(self.server.url, **variables)
        done = subprocess.run([*command, *words], input=stdin, env=env, cwd=self.folder, capture_output=True)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    def assert_fails(self, outcome, pattern):
        status, out, err = outcome
        self.assertEqual((status, out, err.count("\n")), (1, "", 1), err)
        self.assertRegex(err, pattern)

    def start(self, *words, stdin=subprocess.DEVNULL, **streams):
        env = environment(self.server.url)
        process = subprocess.Popen([*COMMAND, *words], stdin=stdin, env=env, **streams)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def sent(self):
        return next(request.json for request in reversed(self.server.requests) if request.body)


class Asking(CommandTest):
    def test_every_format_prints_one_line_of_json(self):
        for api, format in ADAPTERS.items():
            self.assertEqual(self.run_command("--api", api, "Hi"), (0, json.dumps(HELLO) + "\n", UNCHECKED))
            self.assertEqual(self.server.requests[-1].path, format.path)
            self.assertEqual(self.sent()["messages"], [{"role": "user", "content": "Hi"}])

    def test_the_file_runs_as_the_command_and_options_reach_the_request(self):
        words = "ask two --max-tokens 9 words --seed 3 --stop X -s Brief --keep-alive -1 --temperature auto"
        outcome = self.run_command(*words.split(), command=[sys.executable, ROOT / "adapters.py"])
        self.assertEqual(outcome[0], 0, outcome)
        self.assertEqual([turn["content"] for turn in self.sent()["messages"]], ["Brief", "two words"])
        self.assertEqual(self.sent()["options"], {"num_predict": 9, "seed": 3, "stop": ["X"]})
        self.assertEqual(self.sent()["keep_alive"], -1)

    def test_piped_input_is_added_as_if_it_were_saved_clean(self):
        self.run_command("Sum up:", stdin="\ufeffcafé\r\nnoir\r\n".encode())
        self.assertEqual(self.sent()["messages"][0]["content"], "Sum up:\n\ncafé\nnoir")

    def test_text_in_a_pipe_is_exact(self):
        self.server.script = scripted_chat("a\r\n", "\x1b[1mb")
        self.assertEqual(self.run_command("--text", "Hi"), (0, "a\r\n\x1b[1mb\n", UNCHECKED))

    def test_a_schema_file_gives_checked_data(self):
        (self.folder / "s.json").write_bytes(b'\xef\xbb\xbf{"type": "array",\r\n"maxItems": 1}')
        self.server.script = scripted_chat("[1]")
        self.assertEqual(json.loads(self.run_command("--schema", "s.json", "Hi")[1])["data"], [1])
        self.server.script = scripted_chat("[1, 2]")
        self.assert_fails(self.run_command("--schema", "s.json", "--text", "Hi"), "^protocol: .*schema")

    def test_a_recorded_question_replays_with_no_server_and_holds_no_key(self):
        words = ("--api", "openai-compatible", "--text", "--record", "bug.json", "Hi")
        self.assertEqual(self.run_command(*words, ADAPTER_API_KEY="sk-very-secret")[0], 0)
        self.assertNotIn("very-secret", (self.folder / "bug.json").read_text())
        self.server.requests.clear()
        self.assertEqual(json.loads(self.run_command("--replay", "bug.json", "Hi")[1]), HELLO)
        status, _, err = self.run_command("--replay", "bug.json", "Bye")
        self.assertEqual((status, self.server.requests), (1, []))
        self.assertRegex(err, r'(?s)^request: .*\n- +"content": "Hi".*\n\+ +"content": "Bye"')

    def test_a_question_that_was_refused_replays_too(self):
        refused = self.run_command(
            "--server", "anthropic", "--api", "openai-compatible", "--seed", "1", "--record", "bug.json", "Hi"
        )
        self.assert_fails(refused, "^unsupported: seed")
        self.assertEqual(self.run_command("--replay", "bug.json", "--seed", "1", "Hi"), refused)

    def test_words_after_two_dashes_are_the_question(self):
        self.run_command("--", "--version", "means what?")
        self.assertEqual(self.sent()["messages"][0]["content"], "--version means what?")

    def test_version_and_help(self):
        self.assertEqual(self.run_command("--version"), (0, f"adapters {__version__}\n", ""))
        self.assertRegex(self.run_command("--help")[1], "(?s)verdict.*examples:")


class Commands(CommandTest):
    def test_a_command_or_a_slip_of_one_never_goes_to_a_model(self):
        for words, advice in (
            ("model", "adapters models.*\n.*adapters ask model"),
            ("-m m Models", "adapters models"),
            ("dif old.json new.json", "adapters diff"),
            ("reprot --out x", "adapters report"),
            ("server", "adapters serve"),
            ("help", "adapters --help"),
            ("-m m diff a b", "put the command first"),
        ):
            status, _, err = self.run_command(*words.split())
            self.assertEqual(status, 2, words)
            self.assertRegex(err, advice)
        self.assertEqual((self.run_command("diff", "a", "b")[0], self.server.requests), (1, []))

    def test_sentences_and_other_words_are_questions(self):
        for words in (
            ["model", "railways"],
            ["diff a b"],
            ["ask", "model"],
            ["--", "diff"],
            ["hello"],
            ["why?"],
        ):
            self.assertEqual(self.run_command(*words)[0], 0, words)

    def test_both_programs_have_the_recording_commands(self):
        words = "report", "--record", ROOT / "evidence/llama-server.recording.json"
        wire = [sys.executable, ROOT / "record_wire.py"]
        self.assertEqual(self.run_command(*words), (0, *self.run_command(*words, command=wire)[1:]))
        self.assertEqual(self.run_command("models", command=wire)[0], 2)

    def test_one_question_loads_no_other_command(self):
        program = "import sys; from adapter_tools.cli import main; main(['Hi']); print(*sys.modules)"
        loaded = self.run_command(command=[sys.executable, "-c", program])[1]
        self.assertIn("adapter_tools.cli.ask", loaded)
        self.assertNotRegex(loaded, r"adapter_tools\.(probe|contract|recording|cases)")

    def test_json_is_valid_in_any_locale(self):
        self.server.script = scripted_chat("é 日本 🙂")
        for encoding in ("ascii", "latin-1", "cp932"):
            out = self.run_command("é?", LC_ALL="C", PYTHONIOENCODING=encoding)[1]
            self.assertEqual(json.loads(out)["text"], "é 日本 🙂")


class History(CommandTest):
    def setUp(self):
        super().setUp()
        self.file = self.folder / "chat.json"

    def ask(self, *words):
        return self.run_command("--history", "chat.json", *words)

    def test_a_follow_up_has_the_system_prompt_and_the_earlier_turns(self):
        self.file.touch()
        self.ask("-s", "Brief", "One")
        self.ask("--text", "--api", "openai-compatible", "Two")
        self.ask("-s", "Brief", "Three")
        said = ["Brief", "One", "Hello there", "Two", "Hello there", "Three"]
        self.assertEqual([turn["content"] for turn in self.sent()["messages"]], said)
        self.assertEqual(
            [turn["content"] for turn in json.loads(self.file.read_text())], [*said, "Hello there"]
        )

    def test_earlier_turns_stay_as_they_were(self):
        earlier = [{"content": "café", "role": "user", "images": None}, ["assistant", "Oui"]]
        self.file.write_bytes(b"\xef\xbb\xbf" + json.dumps(earlier).encode())
        self.assertEqual(self.ask("Next")[0], 0)
        self.assertEqual(json.loads(self.file.read_bytes())[:-2], earlier)

    def test_turns_as_the_sdks_write_them_go_to_any_format(self):
        call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"n": 1}'}}
        earlier = [
            {"role": "developer", "content": [{"type": "text", "text": "Brief"}]},
            {"role": "user", "content": "One"},
            {"role": "assistant", "content": None, "refusal": None, "tool_calls": [call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Fog"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "Foggy", "citations": None}]},
        ]
        for api in ADAPTERS:
            self.file.write_text(json.dumps(earlier))
            self.assertEqual(self.ask("--api", api, "-s", "Brief", "Next")[0], 0, api)
            self.assertRegex(json.dumps(self.sent()["messages"]), "One.*Fog.*Foggy.*Next")
            self.assertEqual(json.loads(self.file.read_bytes())[:-2], earlier)

    def test_any_failure_leaves_the_file(self):
        for text, words, cause in (
            ('{"messages": []}', [], "list of turns"),
            ("[", [], "not valid JSON"),
            ('[{"role": "robot", "content": "x"}]', [], "chat.json cannot be continued"),
            ('[{"role": "system", "content": "Long"}]', ["-s", "Brief"], "another system prompt"),
            ("[]", ["--server", "generic"], "crash"),
        ):
            self.server.script = http({"error": "crash"}, 500)
            self.file.write_text(text)
            self.assert_fails(self.ask(*words, "Hi"), cause)
            self.assertEqual(self.file.read_text(), text)

    def test_turns_that_were_added_meanwhile_are_kept(self):
        healthy = self.server.script

        def script(request):
            self.file.write_text('[["user", "Other"], ["assistant", "Yes"]]')
            return healthy(request)

        self.server.script = script
        self.ask("Hi")
        self.assertEqual(len(json.loads(self.file.read_text())), 4)


class ChoosingAModel(CommandTest):
    def ask(self, models, *words):
        self.server.script = scripted_ollama(models)
        return self.run_command(*words, "Hi", ADAPTER_MODEL="")

    def test_the_preferred_model_and_then_the_only_one_that_chats(self):
        self.ask({"a:1": ["completion"], "gemma4:e2b": ["completion"]})
        self.assertEqual(self.sent()["model"], "gemma4:e2b")
        self.ask({"embed:1": ["embedding"], "a:1": ["completion"]})
        self.assertEqual(self.sent()["model"], "a:1")

    def test_several_are_listed_and_none_says_what_to_do(self):
        self.assert_fails(self.ask({"a:1": ["completion"], "b:1": ["completion"]}), "--model.*a:1, b:1")
        self.assert_fails(self.ask({}), "^model_not_found: .*ollama pull")
        self.assert_fails(self.ask({}, "--model", "c"), "^model_not_found: .*`ollama pull c`")

    def test_listed_names_stay_text(self):
        self.server.script = scripted_ollama({"b\x1b[2J\nc": [], "a:1": []})
        self.assertEqual(self.run_command("models"), (0, "a:1\nb\\x1b[2J c\n", ""))


class Failing(CommandTest):
    def test_no_server_says_what_to_do(self):
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            url = f"127.0.0.1:{unused.getsockname()[1]}"
            self.assert_fails(
                self.run_command("--base-url", url, "Hi"), f"^connection: .*{url}.*ollama serve"
            )

    def test_bad_input_is_one_line_that_names_the_cause(self):
        (self.folder / "broken.json").write_text("{")
        for words, stdin, cause in (
            (["--max-tokens", "0"], b"", "max_tokens"),
            (["--schema", "absent.json"], b"", "absent.json"),
            (["--schema", "broken.json"], b"", "broken.json is not valid JSON"),
            (["--image", "broken.json"], b"", "PNG"),
            ([], "é".encode("utf-16"), "not UTF-8"),
        ):
            self.assert_fails(self.run_command(*words, "Hi", stdin=stdin), f"^request: .*{cause}")
        self.assertEqual(self.server.requests, [])

    def test_advice_names_options_rather_than_arguments(self):
        self.server.script = http({"error": "reasoning_effort is not supported"}, 400)
        self.assert_fails(self.run_command("--server", "generic", "Hi"), "^unsupported: .*pass --think auto")

    def test_bad_usage_exits_2(self):
        for words in ([], ["--api", "other", "Hi"], ["-m", "m", "ask", "Hi"], ["--replay", "", "Hi"]):
            status, _, err = self.run_command(*words)
            self.assertEqual((status, err[:6]), (2, "usage:"))

    def test_a_stream_that_dies_keeps_its_text_and_exits_1(self):
        self.server.script = [CHUNKED, chunk(scripted_events("/api/chat", "Half")[0]), CLOSE]
        status, out, err = self.run_command("--server", "generic", "--text", "Hi")
        self.assertEqual((status, out, err[:11]), (1, "Half\n", "connection:"))


@unittest.skipUnless(os.name == "posix", "needs signals and a pseudo-terminal")
class Interactive(CommandTest):
    def on_a_terminal(self, *words):
        screen, terminal = os.openpty()
        process = self.start(*words, stdout=terminal, stderr=subprocess.PIPE)
        os.close(terminal)
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while piece := reader.read(4096):
                shown += piece
        return shown, process

    def test_models_on_a_terminal_show_what_the_server_declares(self):
        models = {
            "b": {"size": 4_700_000_000, "capabilities": ["completion", "tools"]},
            "A": {"size": 145_000_000},
        }
        self.server.script = ScriptedOllama(models=models).script
        shown = self.on_a_terminal("models")[0].decode()
        self.assertRegex(
            shown, r"A:latest +145 MB +up to 8192 +chat\r\nb:latest +4.7 GB +up to 8192 +chat, tools"
        )

    def test_models_are_not_each_asked_about_where_that_could_load_them(self):
        listing = {"data": [{"id": name, "owned_by": "llamacpp"} for name in "ba"]}
        self.server.script = lambda r: http(listing) if r.path == "/v1/models" else http(b"", 404)
        self.assertEqual(self.on_a_terminal("models", "--api", "openai-compatible")[0], b"a\r\nb\r\n")
        self.assertNotIn("/props", "".join(request.path for request in self.server.requests))

    def test_a_slow_pipe_gets_a_notice_and_is_read_whole_even_if_it_does_not_block(self):
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        os.write(writer, b"first ")
        process = self.start("Q:", stdin=reader, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        os.close(reader)
        with open(writer, "wb") as pipe:
            self.assertIn(b"pass -n", process.stderr.readline())
            pipe.write(b"second")
        self.assertEqual(process.wait(loopback.PATIENCE), 0)
        self.assertEqual(self.sent()["messages"][0]["content"], "Q:\n\nfirst second")

    def test_n_leaves_an_open_pipe_alone(self):
        process = self.start(
            "-n", "Hi", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        self.assertEqual(process.wait(loopback.PATIENCE), 0)

    def test_a_terminal_gets_text_without_escapes_and_a_summary(self):
        self.server.script = scripted_chat("Hello\x1b", "]0;title\x07\x9b")
        shown, process = self.on_a_terminal("Hi")
        self.assertEqual(shown, b"Hello\\x1b]0;title\\x07\\x9b\r\n")
        self.assertRegex(
            process.stderr.read().decode(),
            r"^model: 7 in, 2 out, .* s, .* tokens/s overall, stop\nunchecked: model, .*\n$",
        )

    def test_ctrl_c_ends_it_quietly_and_stops_generation(self):
        self.server.script = [CHUNKED, chunk(scripted_events("/api/chat", "Half")[0]), HOLD]
        process = self.start(
            "--server", "generic", "--text", "Hi", stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self.assertEqual(process.stdout.read(4), b"Half")
        process.send_signal(signal.SIGINT)
        self.assertEqual((process.wait(loopback.PATIENCE), process.stderr.read()), (130, b""))
        self.assertTrue(self.server.hung_up.wait(loopback.PATIENCE))

    def test_a_closed_pipe_ends_it_quietly(self):
        reader, writer = os.pipe()
        os.close(reader)
        process = self.start("--text", "Hi", stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        self.assertEqual((process.wait(loopback.PATIENCE), process.stderr.read()), (141, b""))
