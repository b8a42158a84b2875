"""Seeded properties of every recorded reply: split it, cut it or corrupt it, and it is never misread."""

import json
import random
import unittest
from pathlib import Path

from adapter_tools.canned import CannedResponse
from adapter_tools.cases import ask
from adapter_tools.recording import ReplayMiss
from adapter_tools.recording.player import Player
from adapter_tools.wire_file import body_bytes, load
from adapters import AdapterError, ChatResult
from tests.support.loopback import gist
from tests.wire.http.test_reader import split

ROOT = Path(__file__).parents[2]
ODD_VALUES = (None, True, -1, 0, 1.5, 10**30, "", "x", "\ud800", [], [None], [[]], {}, {"type": None}, [{}])
ODD_BYTES = b'\0\xff\xc3\r\n"\\{}[]:, -09e'


class Recorded:
    """One recorded call, to be made again with other bytes for its reply."""

    def __init__(self, player, row):
        self._player, self._row = player, row
        self.case = player.case_of(row)
        self.body = body_bytes(row)
        self.label = f"{row['model']} {row['adapter']} {row['case']}"

    def ending(self, *pieces):
        row = self._row
        adapter = self._player.adapter(
            row, lambda _: CannedResponse(row["status"], pieces, row.get("headers"))
        )
        return ask(adapter, row["model"], self.case)


def with_odd_value(body, chance):
    """`body` with one value in one of its JSON documents replaced. It is still well framed."""
    lines = body.split(b"\n")
    holding_json = [at for at, line in enumerate(lines) if line.rstrip().endswith(b"}") and b"{" in line]
    if not holding_json:
        return body
    at = chance.choice([holding_json[-1], chance.choice(holding_json)])
    start = lines[at].index(b"{")
    document = json.loads(lines[at][start:])
    container, key = chance.choice(list(places_in(document)))
    container[key] = chance.choice(ODD_VALUES)
    lines[at] = lines[at][:start] + json.dumps(document).encode()
    return b"\n".join(lines)


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def with_odd_bytes(body, chance):
    at = chance.randrange(len(body) + 1)
    return (
        body[:at] + bytes(chance.choices(ODD_BYTES, k=chance.randrange(3))) + body[at + chance.randrange(9) :]
    )


class Properties(unittest.TestCase):
    tries = 3

    @classmethod
    def setUpClass(cls):
        paths = [ROOT / "wire-record.json", *sorted(ROOT.glob("evidence/*.recording.json"))]
        players = [Player(load(path)) for path in paths]
        cls.calls = [
            Recorded(player, row)
            for player in players
            for row in player.recording.rows
            if row["status"] and row["body"] and player.case_of(row)
        ]

    def setUp(self):
        self.chance = random.Random(1)

    def test_the_recordings_hold_results_and_errors_whole_and_streamed(self):
        kinds = {(type(call.ending(call.body)), call.case.stream) for call in self.calls}
        self.assertLessEqual({(ChatResult, True), (ChatResult, False), (AdapterError, False)}, kinds)

    def test_any_split_ends_the_same(self):
        for call in self.calls:
            expected, size = gist(call.ending(call.body)), len(call.body)
            for count in (self.chance.choice((1, 9, 99)) for _ in range(self.tries)):
                cuts = self.chance.choices(range(size), k=count)
                self.assertEqual(gist(call.ending(*split(call.body, cuts))), expected, (call.label, cuts))

    def test_any_truncation_is_an_error_or_the_full_result(self):
        for call in self.calls:
            full, size = call.ending(call.body), len(call.body)
            # A cut between the last few events is the hardest to notice.
            between = [at + 1 for at in range(max(size - 1500, 0), size) if call.body[at] == 10][-8:]
            for end in {*between, size - 1, *self.chance.choices(range(size), k=self.tries)}:
                if isinstance(cut := call.ending(call.body[:end]), ChatResult):
                    with self.subTest(call.label, end=end):
                        self.assert_same_but_for_lost_counts(cut, full)

    def assert_same_but_for_lost_counts(self, cut, full):
        """A finish alone ends a stream. Counts that would have followed it are unknown, never wrong."""
        self.assertIsInstance(full, ChatResult)
        for field in ("text", "finish", "thinking", "tool_calls", "data"):
            self.assertEqual(getattr(cut, field), getattr(full, field))
        self.assertIn(cut.input_tokens, (full.input_tokens, None))
        self.assertIn(cut.output_tokens, (full.output_tokens, None))

    def test_any_corruption_is_a_result_or_an_adapter_error(self):
        for call in self.calls:
            for corrupt in (with_odd_bytes, with_odd_value) * self.tries:
                body = corrupt(call.body, self.chance)
                try:
                    ending = call.ending(body)
                except ReplayMiss:  # a changed count led to a look-up that the real call had no need of
                    continue
                self.assertIsInstance(ending, ChatResult | AdapterError, (call.label, body))
