"""Scripted replies that are usable however they are wrapped, and what goes back with the next request."""

import json
from dataclasses import dataclass
from typing import Literal

from adapters import ChatRequest, Message, result
from tests.support.rules import ANTHROPIC, CLOCK, NATIVE, NOW, OPENAI, PARIS, WEATHER, Rules, offline

CALL = '{"name": "weather", "arguments": {"city": "Paris"}}'


@dataclass
class Place:
    city: str


def said(text, finish="stop", **settings):
    return result(text, finish, 5, 2, request=ChatRequest("Hi", **settings))


def openai(finish="stop", **message):
    return offline(OPENAI).parse(
        200, json.dumps({"choices": [{"message": message, "finish_reason": finish}]})
    )


def streamed(format, events):
    return offline(format).parse(200, "".join(f"data: {json.dumps(e)}\n\n" for e in events), stream=True)


def sent_back(format, reply):
    stored = json.loads(json.dumps(reply.message.to_dict()))
    turns = [stored, *(call.reply("Done") for call in reply.tool_calls), ("user", "So?")]
    return offline(format).body("m", ChatRequest(turns))["messages"][0]


def anthropic_events(blocks):
    for index, block in enumerate(blocks):
        start, deltas = dict(block), []
        for name in ("text", "thinking", "signature"):
            if name in block:
                start[name] = ""
                deltas += [{"type": f"{name}_delta", name: piece} for piece in block[name]]
        if "input" in block:
            start["input"] = {}
            deltas += [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(block["input"])]
        deltas += [{"type": "citations_delta", "citation": each} for each in start.pop("citations", ())]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}


class Data(Rules):
    def test_json_in_one_fence_or_after_thinking_gives_data_and_the_text_is_kept(self):
        for wrapping in (
            "```json\n%s\n```\n",
            "```\n%s\n```",
            "<think>{}</think>\n%s",
            "Hm</think>```JSON %s```",
            "```\n1\n```</think>```json\n%s\n```",
        ):
            text = wrapping % '{"city": "Paris"}'
            reply = said(text, schema=Place)
            self.assertEqual((reply.text, reply.data), (text, Place("Paris")))
        self.assertEqual(said('{"city": "</think>```"}', schema=Place).data, Place("</think>```"))
        self.assertEqual(said('```json\n{"city": "</think>"}\n```', schema=Place).data, Place("</think>"))

    def test_json_that_is_only_a_part_of_the_reply_is_not_guessed_at(self):
        for wrapping in ("Say: ```json\n%s\n```", "```\n%s\n```\n```\n{}\n```", "<think>%s", "%s, or Rome"):
            text = wrapping % '{"city": "Paris"}'
            error = self.assert_fails("protocol/invalid_output", said, text, schema=Place)
            self.assert_says(error, f"the reply began {text!r}")

    def test_the_beginning_of_a_long_reply_ends_between_words(self):
        error = self.assert_fails("protocol/invalid_output", said, "so " * 24 + "secret-" * 9, schema=Place)
        self.assertTrue(str(error).endswith("so so ...'"), error)

    def test_a_repeated_key_is_invalid(self):
        text = '{"city": "Rome", "city": "Paris"}'
        self.assert_says(self.assert_fails("protocol/invalid_output", said, text, schema=Place), "repeated")
        call = {"function": {"name": "weather", "arguments": text}}
        self.assert_says(self.assert_fails("protocol/invalid_output", openai, tool_calls=[call]), "repeated")

    def test_any_type_may_be_the_schema(self):
        self.assertEqual(said('[{"city": "Paris"}]', schema=list[Place]).data, [Place("Paris")])
        self.assertEqual(said('"no"', schema=Literal["yes", "no"]).data, "no")
        self.assert_fails("protocol/invalid_output", said, '"maybe"', schema=Literal["yes", "no"])


class Calls(Rules):
    def test_arguments_that_are_null_or_encoded_twice_are_read(self):
        for call, arguments in ((NOW, "null"), (PARIS, json.dumps(json.dumps(PARIS.arguments)))):
            reply = openai(tool_calls=[{"function": {"name": call.name, "arguments": arguments}}])
            self.assertEqual(reply.tool_calls, (call,))

    def test_a_call_left_as_text_is_invalid(self):
        for text in (
            f"Let me look.<tool_call>\n{CALL}\n</tool_call>",
            "<tool_call><function=weather><parameter=city>Paris</parameter></function></tool_call>",
            '[TOOL_CALLS]weather[ARGS]{"city": "Paris"}',
            f"<think>Hm</think>```json\n{CALL}\n```",
            '{"name": "weather", "parameters": {}}',
            f"{CALL}\n{CALL}",
            f"{CALL}\n</tool_call>",
            f'{{"type": "function", "function": {CALL}}}',
            '[weather(city="Paris")]',
            '<tool_call>{"name": "weather", "arguments": {"city": "</think>"}}</tool_call>',
        ):
            error = self.assert_fails("protocol/invalid_output", said, text, tools=[WEATHER])
            self.assert_says(error, "left a call to weather as text")
            self.assertEqual(error.partial.text, text)
            self.assertEqual(said(text, tools=[CLOCK]).text, text)
        self.assert_fails("protocol/incomplete", said, f"<tool_call>{CALL[:25]}", "length", tools=[WEATHER])
        self.assert_fails("protocol/incomplete", said, CALL[:-3], "length", tools=[WEATHER])

    def test_talk_about_a_call_is_an_answer(self):
        for text in (f"I would write `<tool_call>{CALL}`.", f"Use {CALL}", '{"name": "weather", "days": 2}'):
            self.assertEqual(said(text, tools=[WEATHER]).text, text)


class Endings(Rules):
    def test_a_whole_reply_with_an_empty_finish_word_is_unknown(self):
        reply = openai("", content="Hi", function_call={"name": "", "arguments": ""})
        self.assertEqual((reply.finish, reply.tool_calls), ("unknown", ()))
        cut = [{"choices": [{"delta": {"content": "Hi"}, "finish_reason": ""}]}]
        self.assert_fails("protocol/incomplete", streamed, OPENAI, cut)

    def test_finish_words_that_name_a_failure(self):
        self.assert_fails("protocol/invalid_output", said, "Hi", "schema_enforcement_failed")
        self.assertTrue(
            self.assert_fails("protocol/unavailable", said, "Hi", "insufficient_system_resource").retryable
        )


class SentBack(Rules):
    def test_every_anthropic_block_goes_back_in_its_place(self):
        blocks = [
            {"type": "thinking", "thinking": "Hm", "signature": "s1"},
            {"type": "text", "text": "One "},
            {"type": "server_tool_use", "id": "s", "name": "search", "input": {"query": "Paris"}},
            {"type": "search_result", "content": [{"title": "Paris"}]},
            {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Paris"}},
            {"type": "thinking", "thinking": "So", "signature": "s2"},
            {"type": "text", "text": "two", "citations": [{"cited_text": "Paris"}]},
        ]
        whole = offline(ANTHROPIC).parse(200, json.dumps({"content": blocks, "stop_reason": "end_turn"}))
        for reply in (whole, streamed(ANTHROPIC, anthropic_events(blocks))):
            self.assertEqual(
                reply.message, Message("assistant", "One two", thinking="HmSo", tool_calls=[PARIS])
            )
            self.assertEqual(sent_back(ANTHROPIC, reply)["content"], blocks)
            for format in (NATIVE, OPENAI):
                error = self.assert_fails("unsupported/unsupported", sent_back, format, reply)
                self.assert_says(error, "'server_tool_use'")

    def test_an_ordinary_anthropic_reply_needs_no_state(self):
        call = {"type": "tool_use", "id": "b", "name": "clock", "input": {}, "caller": {"type": "direct"}}
        self.assertIsNone(streamed(ANTHROPIC, anthropic_events([{"type": "text", "text": "Hi"}, call])).state)

    def test_reasoning_details_go_back_whole(self):
        kind, hidden = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
        details = [kind | {"text": "Hmm", "signature": "s"}, hidden, hidden]
        pieces = kind | {"text": "Hm", "signature": ""}, kind | {"text": "m"}, kind | {"signature": "s"}
        deltas = [*({"reasoning_details": [piece]} for piece in (*pieces, hidden, hidden)), {"content": "Hi"}]
        events = [{"choices": [{"delta": delta}]} for delta in deltas] + [
            {"choices": [{"finish_reason": "stop"}]}
        ]
        for reply in (openai(content="Hi", reasoning_details=details), streamed(OPENAI, events)):
            self.assertEqual(
                (reply.thinking, sent_back(OPENAI, reply)["reasoning_details"]), ("Hmm", details)
            )
        self.assertEqual(openai(content="Hi", reasoning="Hmm", reasoning_details=details).thinking, "Hmm")

    def test_a_signature_on_the_whole_turn_goes_back(self):
        signed = {"content": "Hi", "extra_content": {"google": {"thought_signature": "s"}}}
        self.assertEqual(sent_back(OPENAI, openai(**signed)), {"role": "assistant", **signed})
