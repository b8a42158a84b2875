"""Bodies that share their encoded turns."""

import json
import unittest
from itertools import permutations

from adapter_wire.bodies import SharedTurns

SYSTEM = {"role": "system", "content": 'Réponds "]}" 東京'}
TURNS = [{"role": "user", "content": "Où ]}"}, {"role": "assistant", "content": [{"text": "là"}]}]
BODIES = [
    {"model": "é", "messages": [SYSTEM, *TURNS], "options": {"stop": ["]}"]}},
    {"messages": TURNS, "system": SYSTEM["content"]},
    {"messages": TURNS},
    {"model": "m", "messages": [SYSTEM | {"content": "Another"}, *TURNS]},
    {"model": "m", "messages": TURNS[:1]},
    {"model": "m", "messages": [SYSTEM]},
    {"model": "m", "messages": []},
    {"model": "m", "input": "no turns"},
]


class Sharing(unittest.TestCase):
    def test_each_body_is_itself_whatever_was_encoded_before_it(self):
        for bodies in permutations(BODIES, 3):
            shared = SharedTurns()
            encoded = [shared.encode(body) for body in bodies]
            self.assertEqual(tuple(map(json.loads, encoded)), bodies)
            self.assertEqual(set(map(type, encoded)), {bytes})

    def test_equal_turns_are_encoded_once_wherever_the_system_text_is(self):
        class Turn(dict):
            def items(self):
                encoded.append(self)
                return super().items()

        encoded, shared, turn = [], SharedTurns(), Turn(TURNS[0])
        for turns in ([SYSTEM, turn], [turn]):
            self.assertEqual(json.loads(shared.encode({"messages": turns})), {"messages": turns})
        self.assertEqual(len(encoded), 1)
