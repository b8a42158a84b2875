"""The Contract mixin itself: it cannot be weakened, and it notices what an adapter leaves out."""

import json
import sys
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import test_contract
from adapter_tools.contract import Contract
from adapters import OpenAICompatibleAdapter
from tests.support import evidence
from tests.support.evidence import OPENAI, faulty, row

EXAMPLE = Path(__file__).parents[2] / "examples" / "responses"


def load_tests(loader, tests, pattern):
    """Run the fourth format's contract too."""
    with mock.patch.object(sys, "path", [str(EXAMPLE), *sys.path]):
        tests.addTests(loader.loadTestsFromName("test_responses"))
    return tests


def fails(case, name):
    return not case(name).run().wasSuccessful()


def suite(**attributes):
    defaults = {"adapter": OpenAICompatibleAdapter, "recording": test_contract.RECORDING}
    return type("Suite", (Contract, unittest.TestCase), defaults | attributes)


class Sealed(unittest.TestCase):
    def test_a_test_cannot_be_overridden_hidden_or_skipped(self):
        class Shadow:
            test_missing_model = None

        honest = type("Honest", (Contract, unittest.TestCase), {"test_of_its_own": lambda self: None})
        for weaken in (
            lambda: type("Replaced", (honest,), {"test_output_limit": lambda self: None}),
            lambda: type("Hidden", (Shadow, honest), {}),
            lambda: setattr(honest, "test_output_limit", None),
            lambda: unittest.skip("later")(honest),
            lambda: type("Skipped", (honest,), {"__unittest_skip__": True}),
            lambda: type("Marked", (honest,), {"pytestmark": SimpleNamespace(name="skipif")}),
            lambda: setattr(honest, "pytestmark", [SimpleNamespace(name="skip")]),
        ):
            self.assertRaisesRegex(TypeError, "contract test cannot", weaken)
        honest.pytestmark = [SimpleNamespace(name="slow")]


class Omissions(unittest.TestCase):
    def test_deleting_a_thinking_switch_fails_that_adapter_only(self):
        switches = {
            test_contract.OllamaNative: "think",
            test_contract.OpenAICompatible: "reasoning_effort",
            test_contract.AnthropicCompatible: "thinking",
        }
        for broken, switch in switches.items():

            def without_switch(*arguments, write=broken.adapter.write, switch=switch):
                return {name: value for name, value in write(*arguments).items() if name != switch}

            with mock.patch.object(broken.adapter, "write", without_switch):
                self.assertEqual([case for case in switches if fails(case, "test_thinking_switch")], [broken])

    def test_a_setting_that_is_claimed_and_dropped_is_caught(self):
        class Boastful(OpenAICompatibleAdapter):
            carries = OpenAICompatibleAdapter.carries | {"keep_alive"}

        class Suite(Contract, unittest.TestCase):
            adapter = Boastful
            recording = test_contract.RECORDING

        self.assertTrue(fails(Suite, "test_a_setting_is_carried_or_refused"))
        self.assertFalse(fails(Suite, "test_normal_reply"))

    def test_an_adapter_that_takes_any_end_as_the_end_is_caught(self):
        class Trusting(OpenAICompatibleAdapter):
            def read_event(self, event, reply):
                reply.set_finish("stop")
                super().read_event(event, reply)

        class Suite(Contract, unittest.TestCase):
            adapter = Trusting
            recording = test_contract.LLAMA_SERVER

        self.assertTrue(fails(Suite, "test_a_stream_cut_at_any_event_is_never_passed_off_as_whole"))

    def test_what_a_body_loses_is_caught(self):
        def turns(change):
            return lambda body: {"messages": [turn | change(turn) for turn in body["messages"]]}

        def choice(old, new):
            return lambda body: {"tool_choice": new} if type(body.get("tool_choice")) is old else {}

        for test, loss in (
            ("test_thinking_switch", lambda b: {"reasoning_effort": b.get("reasoning_effort") == "none"}),
            ("test_a_tool_choice_is_sent", choice(str, "auto")),
            ("test_a_tool_choice_is_sent", choice(dict, "auto")),
            ("test_a_tool_choice_is_sent", choice(dict, "required")),
            ("test_roles_are_sent", turns(lambda turn: {"role": turn["role"].replace("system", "user")})),
            ("test_a_tool_round_is_sent", turns(lambda turn: {"tool_calls": None})),
            ("test_a_tool_round_is_sent", turns(lambda turn: {"content": ""} if len(turn) > 2 else {})),
        ):

            class Lossy(OpenAICompatibleAdapter):
                def write(self, *arguments, loss=loss):
                    return (body := super().write(*arguments)) | loss(body)

            self.assertTrue(fails(suite(adapter=Lossy), test), test)

    def test_what_is_never_read_is_caught(self):
        class Inattentive(OpenAICompatibleAdapter):
            def read_whole(self, document, reply):
                reply.add_text("Something")
                reply.set_finish("stop")

        for test in ("test_recorded_counts_are_read", "test_recorded_tool_calls_are_read"):
            self.assertTrue(fails(suite(adapter=Inattentive), test), test)

    def test_a_recording_without_the_adapter_passes_nothing(self):
        class Suite(test_contract.OllamaNative):
            recording = test_contract.LLAMA_SERVER

        names = unittest.TestLoader().getTestCaseNames(Suite)
        self.assertEqual([name for name in names if not fails(Suite, name)], [])


class Allowances(evidence.FileTest):
    def test_a_recording_of_four_cases_is_told_what_it_lacks(self):
        four = [
            row(case, OPENAI) for case in ("complete", "output-limit", "missing-model", "thinking-left-on")
        ]
        for name, document in (("own", evidence.cut(*four)._asdict()), ("other", evidence.minimal(*four))):
            case = suite(recording=self.file(document, f"{name}.json"))
            outcome = unittest.TestLoader().loadTestsFromTestCase(case).run(unittest.TestResult())
            self.assertEqual((bool(outcome.failures), outcome.errors), (True, []))
            for _, message in outcome.failures:
                self.assertIn("lacks these cases for openai-compatible: stream", message)
                self.assertEqual("from another recorder: complete, output-limit" in message, name == "other")

    def passes(self, entry, *tests, **attributes):
        path = self.file(evidence.cut(entry)._asdict(), f"{len(list(self.folder.iterdir()))}.json")
        for test in tests:
            suite(recording=path, **attributes)(test).debug()

    def test_a_format_with_no_thinking_switch(self):
        class Plain(OpenAICompatibleAdapter):
            carries = frozenset()

            def write(self, *arguments):
                return super().write(*arguments) | {"reasoning_effort": None, "chat_template_kwargs": None}

        self.passes(row(api=OPENAI), "test_thinking_switch", adapter=Plain)

    def test_a_server_that_counts_one_more(self):
        usage = {"prompt_tokens": 26, "completion_tokens": 4}
        self.passes(faulty(row("output-limit", OPENAI), usage=usage), "test_output_limit")

    def test_streams_with_comments_or_with_all_in_one_event(self):
        streamed = row("stream", OPENAI)
        event = json.dumps({"choices": [{"delta": {"content": "All."}, "finish_reason": "stop"}]})
        for body in (": wait\n\n" * 60 + streamed["body"], f"data: {event}\n\ndata: [DONE]\n\n"):
            self.passes(
                streamed | {"body": body, "chunks": ""},
                "test_an_error_in_a_stream_keeps_the_output_so_far",
                "test_a_stream_cut_at_any_event_is_never_passed_off_as_whole",
                "test_leaving_a_stream_early_closes_it",
            )
