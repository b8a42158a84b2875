"""Tests of an application on the openai SDK. They pass against Ollama, and against a recording of it:

record-wire serve headline.json --port 8000 --record-from localhost:11434   # once; later, without that option
OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=none python3 test_headline.py
"""

import os
import unittest

import openai
from headline import headline, is_ready


@unittest.skipUnless(os.environ.get("OPENAI_BASE_URL"), "set OPENAI_BASE_URL to what `serve` prints")
class HeadlineTest(unittest.TestCase):
    def setUp(self):
        self.client = self.enterContext(openai.OpenAI())

    def test_the_model_is_there(self):
        self.assertTrue(is_ready(self.client))

    def test_a_headline_arrives_in_pieces(self):
        pieces = list(headline(self.client, "The bridge over the river reopened on Monday."))
        self.assertGreater(len(pieces), 2)
        self.assertIn("bridge", "".join(pieces).lower())


if __name__ == "__main__":
    unittest.main()
