"""What result lets through as a whole, usable reply, and what an AdapterError holds."""

import pickle
from dataclasses import dataclass, replace

from adapters import AdapterError, ChatRequest, ChatResult, Evidence, Partial, ToolCall, result, validate
from tests.support.rules import CITY, CLOCK, NOW, PARIS, WEATHER, Rules

FINISHES = {
    "stop": "stop end_turn stop_sequence eos eos_token",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "tool": "tool tool_calls tool_use function_call",
    "unknown": "unknown",
}
FAILED_FINISHES = {
    "filtered": "content_filter refusal",
    "incomplete": "abort repetition pause_turn load unload",
    "server_error": "error",
    "malformed": "puzzled stopped",
}
#: The first reason of each kind is the one that it has by default.
REASONS = {
    "connection": "unreachable tls cut",
    "timeout": "timeout",
    "model_not_found": "model_not_found",
    "http": "server_error invalid_request context_overflow auth rate_limited unavailable wrong_path redirect",
    "protocol": "malformed incomplete empty invalid_output filtered too_large",
    "unsupported": "unsupported",
}
TOOLS = (WEATHER, CLOCK)


def answered(text="Hi", finish="stop", output=2, *, calls=(), thinking="", **settings):
    """The result of a scripted reply to a request with these settings."""
    request = ChatRequest("Hi", **settings)
    return result(text, finish, 5, output, thinking=thinking, tool_calls=calls, request=request)


class ResultRules(Rules):
    def test_a_result_holds_what_was_said_unchanged(self):
        evidence, state = Evidence("format", "server"), {"format": {}}
        reply = result(
            " Hi\n",
            "tool",
            5,
            2,
            thinking="Hm",
            tool_calls=[PARIS],
            model="m",
            evidence=evidence,
            state=state,
        )
        self.assertEqual(reply, ChatResult(" Hi\n", "tool", 5, 2, "Hm", (PARIS,), None))
        self.assertEqual((reply.model, reply.evidence, reply.state), ("m", evidence, state))

    def test_what_was_not_said_is_empty(self):
        for reply in (result("Hi", "stop", 5, 2), ChatResult("Hi", "stop", 5, 2)):
            self.assertEqual((reply.thinking, reply.tool_calls, reply.data), ("", (), None))
            self.assertEqual((reply.model, reply.state, reply.evidence), (None, None, Evidence("", "")))

    def test_results_compare_across_formats(self):
        reply = result("Hi", "stop", 5, 2)
        elsewhere = replace(reply, model="other", evidence=Evidence("other-format", "server"))
        self.assertEqual(reply, elsewhere)
        self.assertNotIn("other-format", repr(elsewhere))

    def test_known_finish_words_map_in_any_case(self):
        for finish, words in FINISHES.items():
            calls = [PARIS] if finish == "tool" else []
            for word in (*words.split(), *words.upper().split()):
                self.assertEqual(result("Hi", word, 5, 2, tool_calls=calls).finish, finish, word)

    def test_any_other_finish_word_is_an_error(self):
        for reason, words in FAILED_FINISHES.items():
            for word in words.split():
                self.assert_says(self.assert_fails(f"protocol/{reason}", answered, finish=word), repr(word))
        self.assert_fails("protocol/malformed", answered, finish=7)

    def test_a_reply_without_an_end_is_incomplete(self):
        for finish in (None, ""):
            error = self.assert_fails("protocol/incomplete", answered, finish=finish)
            self.assert_says(error, "before the server marked its end")

    def test_text_is_a_nonblank_string(self):
        for text in (None, "", " \n"):
            self.assertEqual(
                str(self.assert_fails("protocol/empty", answered, text)), "the reply has no text"
            )
        self.assert_says(self.assert_fails("protocol/malformed", answered, ["Hi"]), "list")

    def test_a_reply_that_is_all_thinking_is_told_the_fix(self):
        for think, thinking, finish, ending in (
            (None, "Hm", "length", "it was all thinking; pass think=False or raise max_tokens"),
            (None, "Hm", "stop", "it was all thinking; pass think=False"),
            (False, "Hm", "length", "it was all thinking; raise max_tokens"),
            (True, "", "length", "it reached its limit first; raise max_tokens"),
        ):
            held = {"thinking": thinking, "request": ChatRequest("Hi", think=think)}
            error = self.assert_fails("protocol/empty", result, "", finish, 5, 2, **held)
            self.assertEqual(str(error), f"the reply has no text: {ending}")

    def test_an_absent_count_is_none_and_so_is_an_input_of_zero(self):
        for given, kept in (((None, None), (None, None)), ((0, 0), (None, 0)), ((1, 1), (1, 1))):
            reply = result("Hi", "stop", *given)
            self.assertEqual((reply.input_tokens, reply.output_tokens), kept)

    def test_a_negative_or_mistyped_count_is_malformed(self):
        for count in (-1, 2.0, "2", True):
            for counts in ((count, 2), (5, count)):
                error = self.assert_fails("protocol/malformed", result, "Hi", "stop", *counts)
                self.assert_says(error, repr(count))

    def test_an_error_keeps_the_output_so_far(self):
        for said in ({"text": "Hi"}, {"thinking": "Hm"}, {"tool_calls": (PARIS,)}):
            cut = {"text": None, "finish": None, "input_tokens": 5, "output_tokens": 2, "state": {"f": 1}}
            error = self.assert_fails("protocol/incomplete", result, **cut | said)
            self.assertEqual((error.status, error.partial), (200, Partial(**said)))
            self.assertEqual(error.partial.state, {"f": 1})
        self.assertIsNone(self.assert_fails("protocol/incomplete", result, None, None, 5, 2).partial)

    def test_the_request_may_be_checked_already_and_is_checked_if_not(self):
        checked = validate(ChatRequest("Hi", schema={"type": "integer"}))
        self.assertEqual(result("7", "stop", 5, 2, request=checked).data, 7)
        self.assert_invalid("max_tokens", answered, max_tokens=0)

    # The limit and stop strings

    def test_plain_text_may_end_on_the_limit(self):
        self.assertEqual(answered(finish="length").finish, "length")
        self.assertEqual(answered(finish="length", tools=TOOLS).finish, "length")
        self.assertEqual(answered("7", output=9, max_tokens=9, schema={"type": "integer"}).data, 7)

    def test_calls_and_data_that_end_on_the_limit_are_incomplete(self):
        for reply in (
            {"calls": [PARIS], "tools": TOOLS},
            {"text": "7", "schema": {"type": "integer"}},
            {"tools": TOOLS, "tool_choice": "required"},
            {"text": "", "tools": TOOLS},  # the server hides a call that it could not finish
        ):
            with self.subTest(reply):
                error = self.assert_fails("protocol/incomplete", answered, finish="length", **reply)
                self.assert_says(error, "raise max_tokens")
        self.assert_fails("protocol/incomplete", result, "", "length", 5, 2, tool_calls=[PARIS])

    def test_a_blank_reply_that_hides_no_call_is_empty(self):
        self.assert_fails("protocol/empty", answered, "", "length")
        self.assert_fails("protocol/empty", answered, "", "length", thinking="Hm", tools=TOOLS)

    def test_a_tool_finish_whose_count_reaches_the_limit_is_incomplete(self):
        reply = {"finish": "tool_calls", "calls": [PARIS], "tools": TOOLS}
        self.assert_fails("protocol/incomplete", answered, output=9, max_tokens=9, **reply)
        self.assertEqual(answered(output=8, max_tokens=9, **reply).finish, "tool")
        self.assertEqual(answered(output=None, max_tokens=1, **reply).finish, "tool")

    def test_a_count_well_over_the_limit_shows_that_the_server_ignored_it(self):
        for limit, most in ((1, 3), (9, 11), (10, 13), (1000, 1102)):
            self.assertEqual(answered(output=most, max_tokens=limit).output_tokens, most)
            error = self.assert_fails("unsupported/unsupported", answered, output=most + 1, max_tokens=limit)
            self.assertEqual(error.feature, "max_tokens")
            self.assert_says(error, f"ignored max_tokens={limit}")

    def test_text_after_a_stop_string_shows_that_the_server_ignored_it(self):
        self.assertEqual(answered("one END", stop="END").text, "one END")
        for text in ("one END two", "one END two END"):
            error = self.assert_fails("unsupported/unsupported", answered, text, stop=["HALT", "END"])
            self.assertEqual(error.feature, "stop")
            self.assert_says(error, "'END'")

    # Tool calls

    def test_a_reply_with_calls_needs_no_text_and_finishes_as_tool(self):
        for finish in ("stop", "unknown", "tool_calls"):
            reply = answered(None, finish, calls=[PARIS, NOW], tools=TOOLS)
            self.assertEqual(reply, ChatResult("", "tool", 5, 2, tool_calls=(PARIS, NOW)))

    def test_a_call_that_obeys_tool_choice_passes(self):
        for choice in ("auto", "required", "clock"):
            self.assertEqual(answered(calls=[NOW], tools=TOOLS, tool_choice=choice).tool_calls, (NOW,))

    def test_a_wrong_call_is_invalid_output_that_the_model_can_be_told_about(self):
        for call, choice, problem in (
            (ToolCall("x", "", {}), "auto", "a tool call has no name"),
            (ToolCall("x", "clock", []), "auto", "the arguments for clock are not a JSON object"),
            (ToolCall("x", "search", {}), "auto", "there is no tool named 'search'"),
            (ToolCall("x", "clock", {}), "none", "there is no tool named 'clock'"),
            (ToolCall("x", "clock", {}), "weather", "weather had to be called, not clock"),
            (ToolCall("x", "weather", {"city": 7}), "auto", "wrong arguments for weather"),
        ):
            with self.subTest(problem):
                asked = {"tools": TOOLS, "tool_choice": choice}
                error = self.assert_fails("protocol/invalid_output", answered, calls=[call], **asked)
                self.assert_says(error.problems["x"], problem)
                self.assertEqual(error.partial.message.tool_calls, (call,))

    def test_every_wrong_call_is_reported_and_no_right_one(self):
        calls = [ToolCall("x", "search", {}), PARIS, ToolCall("y", "", {})]
        error = self.assert_fails("protocol/invalid_output", answered, calls=calls, tools=TOOLS)
        self.assertEqual(list(error.problems), ["x", "y"])
        for problem in error.problems.values():
            self.assert_says(error, problem)

    def test_a_call_that_was_due_must_be_there(self):
        for choice in ("required", "clock"):
            self.assert_fails("protocol/invalid_output", answered, tools=TOOLS, tool_choice=choice)
        for word in FINISHES["tool"].split():
            error = self.assert_fails("protocol/invalid_output", result, "Hi", word, 5, 2)
            self.assert_says(error, "a tool call was due")

    # Schemas

    def test_data_is_the_checked_value_in_the_type_that_was_asked_for(self):
        @dataclass
        class Place:
            city: str

        self.assertEqual(answered(' {"city": "Paris"}\n', schema=CITY).data, {"city": "Paris"})
        self.assertEqual(answered('{"city": "Paris"}', schema=Place).data, Place("Paris"))
        self.assertIsNone(answered('{"city": "Paris"}').data)

    def test_text_that_does_not_fit_the_schema_is_invalid_output(self):
        for text in ("Paris", '{"city": "Paris"} and more', '{"city": 7}', "{}"):
            error = self.assert_fails("protocol/invalid_output", answered, text, schema=CITY)
            self.assertEqual(error.partial.text, text)
        self.assertIn("city", str(error))

    def test_a_reply_that_calls_a_tool_owes_no_data_yet(self):
        self.assertIsNone(answered("", calls=[PARIS], tools=TOOLS, schema=CITY).data)

    # AdapterError

    def test_there_are_six_kinds_each_with_a_default_reason(self):
        for kind, reasons in REASONS.items():
            self.assertEqual(AdapterError(kind, "Why").reason, reasons.split()[0])
        self.assert_invalid(f"kind: expected one of {', '.join(REASONS)}", AdapterError, "auth", "Why")

    def test_five_reasons_are_retryable(self):
        retryable = {
            reason
            for kind, reasons in REASONS.items()
            for reason in reasons.split()
            if AdapterError(kind, "Why", reason=reason).retryable
        }
        self.assertEqual(retryable, {"unreachable", "cut", "timeout", "rate_limited", "unavailable"})

    def test_an_error_keeps_its_details_also_when_pickled(self):
        details = {
            "reason": "context_overflow",
            "status": 400,
            "raw": "body",
            "partial": Partial("Hi"),
            "feature": "messages",
            "retry_after": 1.5,
            "problems": {"a": "wrong"},
            "prompt_tokens": 300,
            "context_tokens": 256,
        }
        error = AdapterError(kind="http", message="Why", **details)  # by keyword, as a call makes it
        for copy in (error, pickle.loads(pickle.dumps(error))):
            self.assertEqual({name: getattr(copy, name) for name in details}, details)
            self.assertEqual(
                (copy.kind, str(copy), repr(copy)), ("http", "Why", "AdapterError('http', 'Why')")
            )
        bare = AdapterError("http", "Why")
        self.assertEqual((bare.status, bare.raw, bare.partial, bare.problems), (None, None, None, {}))

    def test_raw_is_bounded(self):
        self.assertEqual(AdapterError("http", "Why", raw="x" * 4097).raw, "x" * 4096)

    def test_what_is_not_text_is_never_partial_output(self):
        self.assertIsNone(self.assert_fails("protocol/malformed", result, ["Hi"], "stop", 1, 1).partial)
