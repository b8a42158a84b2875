import unittest

from responses_adapter import RECORDING, ResponsesAdapter

from adapter_tools.contract import Contract


class ResponsesContract(Contract, unittest.TestCase):
    adapter = ResponsesAdapter
    recording = RECORDING
