"""The contract suite, as a mixin. It needs a recording, and no model or network.

    class MyServer(Contract, unittest.TestCase):
        recording = "my-server.json"

Replies come from the recording. Bytes written here are scripted faults.
"""

from .suite import Contract

__all__ = ["Contract"]
