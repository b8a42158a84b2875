"""The contract suite: every adapter against real recorded traffic. No model, no network."""

import unittest
from pathlib import Path

from adapter_tools import wire_file
from adapter_tools.contract import Contract
from adapter_tools.files import json_bytes
from adapter_tools.report import disagreements, make_report
from adapters import ADAPTERS, AnthropicCompatibleAdapter, OllamaChatAdapter, OpenAICompatibleAdapter

ROOT = Path(__file__).parent
RECORDING = ROOT / "wire-record.json"
OLD_OLLAMA = ROOT / "evidence" / "ollama-0.12.10.recording.json"
LLAMA_SERVER = ROOT / "evidence" / "llama-server.recording.json"
SAMPLING = {"seed", "min_p", "presence_penalty", "frequency_penalty", "repeat_penalty", "logprobs"}
EVERYWHERE = {"top_p", "top_k", "stop", "think", "tools", "schema", "images"}


class OllamaNative(Contract, unittest.TestCase):
    adapter = OllamaChatAdapter
    recording = RECORDING
    carries = EVERYWHERE | SAMPLING | {"context_tokens", "keep_alive"}

    def break_reply(self, reply):
        yield reply | {"done": False}, "incomplete"
        yield reply | {"done": "true"}, "incomplete"
        yield reply | {"done_reason": "load"}, "incomplete"
        yield reply | {"done_reason": "puzzled"}, "malformed"
        yield reply | {"message": None}, "malformed"
        yield reply | {"message": "text"}, "malformed"


class OpenAICompatible(Contract, unittest.TestCase):
    adapter = OpenAICompatibleAdapter
    recording = RECORDING
    carries = EVERYWHERE | SAMPLING | {"tool_choice"}

    def break_reply(self, reply):
        choice = reply["choices"][0]
        yield reply | {"choices": []}, "malformed"
        yield reply | {"choices": [choice | {"message": None}]}, "malformed"
        yield reply | {"choices": [choice | {"finish_reason": None}]}, "incomplete"
        yield reply | {"choices": [choice | {"finish_reason": "content_filter"}]}, "filtered"
        yield reply | {"choices": [choice | {"message": {"content": None, "refusal": "No."}}]}, "filtered"
        yield reply | {"usage": "plenty"}, "malformed"


class AnthropicCompatible(Contract, unittest.TestCase):
    adapter = AnthropicCompatibleAdapter
    recording = RECORDING
    carries = EVERYWHERE | {"tool_choice"}

    def break_reply(self, reply):
        yield reply | {"content": None}, "empty"
        yield reply | {"content": [{"type": "hologram"}]}, "malformed"
        yield reply | {"stop_reason": None}, "incomplete"
        yield reply | {"stop_reason": "refusal"}, "filtered"
        yield reply | {"usage": "plenty"}, "malformed"


class OllamaNativeOnOldOllama(OllamaNative):
    recording = OLD_OLLAMA


class OpenAICompatibleOnOldOllama(OpenAICompatible):
    recording = OLD_OLLAMA


class OpenAICompatibleOnLlamaServer(OpenAICompatible):
    recording = LLAMA_SERVER


class AnthropicCompatibleOnLlamaServer(AnthropicCompatible):
    recording = LLAMA_SERVER


# With no adapter named, each format in the recording is tested.


class OnVllm(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "vllm.recording.json"


class OnLiteLlm(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "litellm.recording.json"


class OnLiteLlmWithTools(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "litellm-tools.recording.json"


class OnLiteLlmByGenerate(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "litellm-generate.recording.json"


class OnLlamaCppPython(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "llama-cpp-python.recording.json"


class OnTransformersServe(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "transformers.recording.json"


class OnOllamaWithVision(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "ollama-vision.recording.json"


class OnLlamaServerWithVision(Contract, unittest.TestCase):
    recording = ROOT / "evidence" / "llama-server-vision.recording.json"


class RecordedComparison(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.reports = {
            path: make_report(wire_file.load(path)) for path in (RECORDING, OLD_OLLAMA, LLAMA_SERVER)
        }

    def test_the_adapters_give_equal_results_on_every_case(self):
        for path, report in self.reports.items():
            self.assertEqual(disagreements(report), [], path.name)
        for cases in self.reports[RECORDING].values():
            for outcomes in cases.values():
                self.assertEqual(set(outcomes), {*ADAPTERS, "agree"})

    def test_the_report_reproduces_byte_for_byte(self):
        committed = (ROOT / "contract-report.json").read_bytes()
        self.assertTrue(
            json_bytes(self.reports[RECORDING]) == committed, "run python3 record_wire.py, and diff"
        )

    def test_a_stream_gives_the_result_of_the_whole_reply(self):
        for path, report in self.reports.items():
            for model, cases in report.items():
                pairs = {"stream": "complete"} | {
                    n: n.removesuffix("-stream") for n in cases if "-stream" in n
                }
                for pair in pairs.items():
                    lacking = ", ".join(name for name in pair if name not in cases)
                    self.assertFalse(lacking, f"{path.name} lacks these cases for {model}: {lacking}")
                    self.assertEqual(*(cases[name] for name in pair))
