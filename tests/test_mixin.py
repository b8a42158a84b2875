"""The Contract mixin itself: it cannot be weakened, and it notices what an adapter leaves out."""

import sys
import unittest
from pathlib import Path
from unittest import mock

import test_contract
from adapter_tools.contract import Contract
from adapters import OpenAICompatibleAdapter

EXAMPLE = Path(__file__).parent.parent / "examples" / "responses"


def load_tests(loader, tests, pattern):
    """Run the fourth format's contract too."""
    with mock.patch.object(sys, "path", [str(EXAMPLE), *sys.path]):
        tests.addTests(loader.loadTestsFromName("test_responses"))
    return tests


def fails(case, name):
    return not case(name).run().wasSuccessful()


class Sealed(unittest.TestCase):
    def test_a_test_cannot_be_overridden_hidden_or_skipped(self):
        class Shadow:
            test_missing_model = None

        honest = type("Honest", (Contract, unittest.TestCase), {"test_of_its_own": lambda self: None})
        for weaken in (
            lambda: type("Replaced", (honest,), {"test_output_limit": lambda self: None}),
            lambda: type("Emptied", (honest,), {"_own_formats": lambda self: []}),
            lambda: type("Hidden", (Shadow, honest), {}),
            lambda: setattr(honest, "test_output_limit", None),
            lambda: unittest.skip("later")(honest),
        ):
            self.assertRaisesRegex(TypeError, "contract test cannot", weaken)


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

    def test_a_recording_without_the_adapter_passes_nothing(self):
        class Suite(test_contract.OllamaNative):
            recording = test_contract.LLAMA_SERVER

        names = unittest.TestLoader().getTestCaseNames(Suite)
        self.assertEqual([name for name in names if not fails(Suite, name)], [])
