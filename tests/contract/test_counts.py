"""Token counts: what adds up to the input and the output, and what is only a share of them."""

from adapters import Reply
from tests.support.rules import ANTHROPIC, NATIVE, OPENAI, SCRIPTED_HI, Rules, offline


def counts(format, **scripted):
    reply = Reply()
    offline(format).read_whole(SCRIPTED_HI[format] | scripted, reply)
    return *reply.token_counts(), reply.cached_tokens, reply.thinking_tokens


class Counts(Rules):
    def test_an_unknown_count_is_never_added_to_the_input(self):
        reply = Reply()
        self.assertRaises(TypeError, reply.set_counts, input=10, output=5, reasoning=3)
        reply.set_counts(input=10, output=5, cached=4, thinking=3)
        self.assertEqual(reply.token_counts(), (10, 5))

    def test_shares_are_none_unless_the_server_gave_them(self):
        for format in SCRIPTED_HI:
            self.assertEqual(counts(format), (5, 2, None, None))

    def test_each_format_reads_its_shares(self):
        self.assertEqual(counts(NATIVE, prompt_eval_cached_count=4), (5, 2, 4, None))
        usage = {"input_tokens": 1, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 2}
        usage |= {"output_tokens": 9, "output_tokens_details": {"thinking_tokens": 6}}
        self.assertEqual(counts(ANTHROPIC, usage=usage), (7, 9, 4, 6))

    def test_thinking_that_is_counted_apart_is_output(self):
        for total, cached, thinking, expected in (
            (14, 0, 3, (9, 5, 0, 3)),
            (914, None, 900, (9, 905, None, 900)),
            (914, None, None, (9, 905, None, None)),
            (914, None, 0, (9, 5, None, 0)),
            (20, 6, None, (9, 5, 6, None)),
            (0, "many", -1, (9, 5, None, None)),
        ):
            usage = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": total}
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
            usage["completion_tokens_details"] = {"reasoning_tokens": thinking}
            self.assertEqual(counts(OPENAI, usage=usage), expected)

    def test_later_zeros_replace_no_share(self):
        reply = Reply()
        reply.set_counts(input=10, output=5, cached=4, thinking=3)
        reply.set_counts(input=0, output=0, cached=0, thinking=0)
        self.assertEqual((reply.cached_tokens, reply.thinking_tokens), (4, 3))
