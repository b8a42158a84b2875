"""Patterns get ECMA-262's verdict in linear time, or no verdict at all."""

import itertools
import random
import re
import unittest

from adapter_schema import checker


def matches(pattern, text):
    return checker({"pattern": pattern})(text) is None


class Matching(unittest.TestCase):
    def test_agrees_with_re_where_the_dialects_agree(self):
        texts = [
            "".join(letters) for size in range(1, 6) for letters in itertools.product("ab ", repeat=size)
        ]
        for pattern in (
            *(r"^a*b?$", r"^a{2,3}b", r"^a*b?a$", r"^[^a]+a$", r"(ab|a)(b|)$", r"^(a|b ){2,}$", r"^(a*)*b"),
            *(
                r"\bab\b",
                r"a\Bb",
                r"^(?=.*b)(?!.*  ).{3,4}$",
                r"(?<=a)b(?<!bab)",
                r"(?=a(?!b))..",
                r"a+?$|^b",
            ),
        ):
            with self.subTest(pattern):
                expected = [text for text in texts if re.search(pattern, text)]
                self.assertEqual([text for text in texts if matches(pattern, text)], expected)

    def test_other_forms(self):
        for pattern, fitting, unfitting in [
            (r"^\p{Lu}[\p{L}\p{M}]+\P{L}$", "José!", "josé!"),
            (r"(?i)^[^a-c]é$", "dÉ", "BÉ"),
            (r"(?s)\Aa.\z", "a\n", "a\n\n"),
            (r"(?<=^a+)b", "aab", "cab"),
            (r"^.{1,100000}$", "a" * 100_000, "a" * 100_001),
        ]:
            with self.subTest(pattern):
                self.assertEqual((matches(pattern, fitting), matches(pattern, unfitting)), (True, False))

    def test_what_would_backtrack_for_ever(self):
        for pattern, text in [
            (r"^(\w+\s?)*$", "The quick brown fox " * 2000 + "."),
            (r"^(a|a)*$", "a" * 10**5 + "b"),
            (r"\s+$", " " * 10**5 + "a"),
            (r"^a*a*a*a*a*$", "a" * 10**5 + "b"),
            (r"(?=(a+)+b)", "a" * 10**4),
        ]:
            self.assertIn("does not match", checker({"pattern": pattern})(text))
            self.assertIsNone(checker({"patternProperties": {pattern: False}})({text: 1}))

    def test_giving_up_is_never_a_pass(self):
        text = "".join(random.Random(0).choices("ab", k=10_000))
        self.assertIn("too long", checker({"not": {"pattern": "a[ab]{3000}c"}})(text))
