"""The framers, on scripted bytes."""

import unittest

from adapter_wire.framing import ServerSentEvents


class Events(unittest.TestCase):
    def test_space_after_an_event_is_dropped_however_the_bytes_arrive(self):
        data = b'data: {"a": 1} \x0c\n\n'
        for pieces in ([data], [data[:3], data[3:-1], data[-1:]]):
            feed = ServerSentEvents().feed
            self.assertEqual([payload for piece in pieces for payload in feed(piece)], [b'{"a": 1}'])
