"""The retry recipe in docs/porting.md, as it stands there, against scripted failures."""

import re
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest import mock

from adapter_tools.canned import CannedTransport
from adapters import ChatRequest
from tests.support.rules import OPENAI, SCRIPTED_HI, Rules, offline
from tests.support.scripted import scripted

PAGE = Path(__file__).resolve().parents[2] / "docs" / "porting.md"
RECIPE = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text("utf-8"))[-1]


class RetryRecipe(Rules):
    def follow(self, *statuses, wait="7"):
        failures = [scripted(status, {"error": "scripted"}, {"retry-after": wait}) for status in statuses]
        answers = iter([*failures, scripted(200, SCRIPTED_HI[OPENAI])])
        adapter = offline(OPENAI, transport=CannedTransport(lambda request: next(answers)))
        with mock.patch("time.sleep") as self.sleep, redirect_stdout(StringIO()) as printed:
            exec(RECIPE, {"adapter": adapter, "ChatRequest": ChatRequest})
        return printed.getvalue()

    def test_it_waits_as_long_as_the_server_asks_and_tries_again(self):
        self.assertEqual(self.follow(429, 503), "Hi\n")
        self.assertEqual(self.sleep.call_args_list, [mock.call(7)] * 2)

    def test_it_gives_up(self):
        self.assert_fails("http/rate_limited", self.follow, 429, 429, 429)
        self.assert_fails("http/rate_limited", self.follow, 429, wait="3600")
        self.assert_fails("http/auth", self.follow, 401)
