"""What each format reads from scripted replies, whole and streamed."""

import json

from adapters import ChatRequest, ChatResult, Evidence, Message, Partial, Tool
from tests.support.rules import (
    ANTHROPIC,
    CLOCK,
    FORMATS,
    NATIVE,
    NOW,
    OPENAI,
    PARIS,
    SCRIPTED_HI,
    WEATHER,
    Rules,
    offline,
)

HI = ChatResult("Hi", "stop", 5, 2)
THOUGHT = ChatResult("Hi", "stop", 5, 2, thinking="Hm")
CALLED = ChatResult("", "tool", 5, 2, tool_calls=(PARIS, NOW))
USAGE = {"prompt_tokens": 5, "completion_tokens": 2}


def whole(format, request=None, **changes):
    return offline(format).parse(200, json.dumps(SCRIPTED_HI[format] | changes), request)


def streamed(format, *events):
    lines = [event if type(event) is str else json.dumps(event) for event in events]
    frame = "{}\n" if format is NATIVE else "data: {}\n\n"
    return offline(format).parse(200, "".join(map(frame.format, lines)), stream=True)


def openai_message(request=None, **message):
    return whole(OPENAI, request, choices=[{"message": message, "finish_reason": "stop"}])


def chunk(finish=None, **delta):
    return {"model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def openai_stream(*chunks):
    return streamed(OPENAI, *chunks, chunk("stop"), {"choices": [], "usage": USAGE}, "[DONE]")


def function(call_id=None, name=None, arguments=None, **rest):
    return {"id": call_id, "function": {"name": name, "arguments": arguments}, **rest}


def block(index, kind, **fields):
    return {"type": "content_block_start", "index": index, "content_block": {"type": kind, **fields}}


def delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


START = {"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 5, "output_tokens": 1}}}
FINISH = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}
STOP = {"type": "message_stop"}
SAYS_HI = block(0, "text", text="Hi")


def anthropic_stream(*events):
    return streamed(ANTHROPIC, START, *events, FINISH, STOP)


def ids(reply):
    return [call.id for call in reply.tool_calls]


class DecoderRules(Rules):
    def test_a_whole_reply_gives_its_text_counts_model_and_evidence(self):
        for format, word in ((NATIVE, "stop"), (OPENAI, "stop"), (ANTHROPIC, "end_turn")):
            reply = whole(format, model="m")
            self.assertEqual((reply, reply.model, reply.state), (HI, "m", None))
            self.assertEqual(reply.evidence, Evidence(format.name, "generic", raw_finish=word))

    def test_a_body_is_text_or_bytes_and_must_be_unicode(self):
        adapter, body = offline(NATIVE), json.dumps(SCRIPTED_HI[NATIVE])
        for spelled in (body.replace("Hi", "é"), body.replace("Hi", "é").encode()):
            self.assertEqual(adapter.parse(200, spelled).text, "é")
        for broken in (body.replace("Hi", "\udcff"), body.encode().replace(b"Hi", b"\xff")):
            self.assert_fails("protocol/malformed", adapter.parse, 200, broken)

    def test_a_reply_is_held_to_the_request(self):
        for format in FORMATS:
            error = self.assert_fails("unsupported/unsupported", whole, format, ChatRequest("Hi", stop="H"))
            self.assertEqual((error.feature, error.partial, error.status), ("stop", Partial("Hi"), 200))
            self.assertEqual(json.loads(error.raw), SCRIPTED_HI[format])
            self.assert_says(error, "past the stop string")

    def test_an_end_without_a_reason_is_unknown_and_no_end_is_incomplete(self):
        for format, said, end in (
            (NATIVE, {"message": {"content": "Hi"}}, {"done": True}),
            (OPENAI, chunk(content="Hi"), "[DONE]"),
            (ANTHROPIC, SAYS_HI, STOP),
        ):
            with self.subTest(format.name):
                self.assertEqual(streamed(format, said, end), ChatResult("Hi", "unknown", None, None))
                error = self.assert_fails("protocol/incomplete", streamed, format, said)
                self.assertEqual(error.partial, Partial("Hi"))

    def test_a_character_may_be_split_between_events_but_not_left_half_sent(self):
        first, second = chunk(content="Hi \ud83d"), chunk(content="\ude00")
        self.assertEqual(openai_stream(first, second).text, "Hi \U0001f600")
        self.assert_says(self.assert_fails("protocol/incomplete", openai_stream, first), "inside a character")

    def test_a_failed_stream_keeps_its_thinking_text_calls_and_state(self):
        thinking = [chunk(reasoning="H"), chunk(reasoning="m")]
        text = [chunk(content="H"), chunk(content="i")]
        call = chunk(tool_calls=[function("b", "clock", "{}")])
        error = self.assert_fails("protocol/incomplete", streamed, OPENAI, *thinking, *text, call)
        self.assertEqual(error.partial, Partial("Hi", "Hm", (NOW,)))
        self.assertEqual(error.partial.state, {OPENAI.name: {"thinking_field": "reasoning"}})

    def test_every_call_gets_an_id_that_is_new_to_the_conversation(self):
        history = [Message("assistant", "", tool_calls=[PARIS]), PARIS.reply("17")]
        calls = [function(call_id, "clock", "{}") for call_id in ("a", None, "c", "c")]
        reply = openai_message(ChatRequest(history, tools=[CLOCK]), tool_calls=calls)
        undeclared = ChatRequest(history, tools=[WEATHER])
        error = self.assert_fails("protocol/invalid_output", openai_message, undeclared, tool_calls=calls)
        self.assertEqual(len({"a", *filter(None, ids(reply))}), 5)
        self.assertEqual(ids(reply)[2], "c")
        self.assertEqual((ids(error.partial), list(error.problems)), (ids(reply), ids(reply)))

    def test_arguments_that_are_no_json_object_are_invalid_output_that_can_be_sent_back(self):
        for arguments in ('{"city": "Par', "[]", "7"):
            calls = [function("a", "clock", arguments)]
            error = self.assert_fails("protocol/invalid_output", openai_message, tool_calls=calls)
            answer = error.partial.tool_calls[0].reply(error.problems["a"], error=True)
            sent = offline(OPENAI).body("m", ChatRequest([error.partial.message, answer]))["messages"]
            self.assert_says(sent[1]["content"], "not a JSON object")

    # Ollama's native format

    def test_native_stream(self):
        pieces = ({"thinking": "H"}, {"thinking": "m", "content": ""}, {"content": "H"})
        last = SCRIPTED_HI[NATIVE] | {"message": {"content": "i"}, "done_reason": "length"}
        reply = streamed(NATIVE, *({"message": piece, "done": False} for piece in pieces), last)
        self.assertEqual(reply, ChatResult("Hi", "length", 5, 2, thinking="Hm"))

    def test_native_whole_reply_has_a_message_and_is_done(self):
        self.assert_says(
            self.assert_fails("protocol/malformed", whole, NATIVE, message=None), "message is null"
        )
        for done in (False, None, 1, "true"):
            self.assert_fails("protocol/incomplete", whole, NATIVE, done=done)

    def test_native_calls_come_whole(self):
        reply = whole(
            NATIVE,
            message={"tool_calls": [function("a", "weather", PARIS.arguments), function("b", "clock")]},
        )
        self.assertEqual((reply, ids(reply)), (CALLED, ["a", "b"]))

    def test_native_calls_that_look_alike_stay_apart(self):
        for call in (function(name="clock"), function("b", "clock", {})):
            self.assertEqual(whole(NATIVE, message={"tool_calls": [call, call]}).tool_calls, (NOW, NOW))

    def test_native_calls_may_come_in_fragments(self):
        for fragments in (
            [function("a", "weather", '{"city":'), function(arguments='"Paris"}')],
            [function("a", "weather", '{"city":'), function("a", "weather", '"Paris"}')],
            [function("a", "weather"), function(arguments={"city": "Paris"})],
        ):
            events = [{"message": {"tool_calls": [fragment]}} for fragment in fragments]
            self.assertEqual(streamed(NATIVE, *events, {"done": True}).tool_calls, (PARIS,))

    # The OpenAI format

    def test_openai_stream(self):
        reply = openai_stream(chunk(role="assistant"), chunk(content="H"), chunk(content="i"))
        self.assertEqual((reply, reply.model), (HI, "m"))

    def test_openai_stream_may_name_the_model_only_at_its_start(self):
        self.assertEqual(streamed(OPENAI, chunk(content="Hi"), "[DONE]").model, "m")

    def test_openai_stream_may_end_without_a_delta_usage_or_done(self):
        reply = streamed(OPENAI, chunk(content="Hi"), {"choices": [{"finish_reason": "length"}]})
        self.assertEqual(reply, ChatResult("Hi", "length", None, None))

    def test_openai_reads_only_the_first_candidate(self):
        other = {
            "index": 1,
            "delta": {"content": "No"},
            "message": {"content": "No"},
            "finish_reason": "length",
        }
        self.assertEqual(openai_stream(chunk(content="Hi"), {"choices": [other]}), HI)
        self.assertEqual(whole(OPENAI, choices=[*SCRIPTED_HI[OPENAI]["choices"], other]), HI)

    def test_openai_thinking_is_read_once_from_either_field_which_is_remembered(self):
        for fields in (["reasoning"], ["reasoning_content"], ["reasoning_content", "reasoning"]):
            reply = openai_message(content="Hi", **dict.fromkeys(fields, "Hm"))
            self.assertEqual((reply, reply.state), (THOUGHT, {OPENAI.name: {"thinking_field": fields[0]}}))

    def test_openai_content_may_be_a_list_of_parts(self):
        text = [{"type": "text", "text": "H"}, {"type": "output_text", "text": "i"}]
        for thought in (
            {"type": "thinking", "thinking": "Hm"},
            {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]},
            {"type": "thinking", "thinking": [{"type": "thinking", "thinking": "Hm"}]},
            {"type": "reasoning", "text": "Hm"},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        ):
            self.assertEqual(openai_message(content=[thought, *text]), THOUGHT, thought)

    def test_openai_part_of_an_unknown_type_is_not_dropped(self):
        parts = [{"type": "text", "text": "Hi"}, {"type": "audio"}]
        self.assert_says(self.assert_fails("protocol/malformed", openai_message, content=parts), "'audio'")

    def test_openai_refusal_is_filtered_though_it_finishes_with_stop(self):
        for error in (
            self.assert_fails("protocol/filtered", openai_message, refusal="No."),
            self.assert_fails("protocol/filtered", openai_stream, chunk(refusal="No"), chunk(refusal=".")),
        ):
            self.assertEqual(error.partial.text, "No.")
            self.assert_says(error, "'refusal'")
        self.assertEqual(openai_message(content="Hi", refusal=None), HI)

    def test_openai_error_inside_a_choice_is_raised(self):
        failed = {"message": {"content": "Hi"}, "error": {"code": 429, "message": "scripted fault"}}
        for error in (
            self.assert_fails("protocol/rate_limited", whole, OPENAI, choices=[failed]),
            self.assert_fails(
                "protocol/rate_limited", openai_stream, chunk(content="Hi"), {"choices": [failed]}
            ),
        ):
            self.assertEqual(
                (error.status, error.partial, json.loads(error.raw)), (200, Partial("Hi"), failed)
            )

    def test_openai_calls_keep_their_ids_and_what_the_server_wants_back(self):
        calls = [
            function("a", "weather", '{"city": "Paris"}', extra_content={"signature": "a"}),
            function("b", "clock", "", extra_content={"signature": "b"}),
        ]
        reply = openai_message(content=None, tool_calls=calls)
        self.assertEqual((reply, ids(reply)), (CALLED, ["a", "b"]))
        self.assertEqual(reply.state, {OPENAI.name: {"calls": {name: {"signature": name} for name in "ab"}}})

    def test_openai_streamed_calls_may_interleave(self):
        fragments = (
            function("a", "weather", '{"city":', index=0, extra_content="signed"),
            {"index": 1, "id": "b"},
            function(name="clock", index=1),
            function(arguments='"Paris"}', index=0),
        )
        reply = openai_stream(*(chunk(tool_calls=[fragment]) for fragment in fragments))
        self.assertEqual((reply, ids(reply)), (CALLED, ["a", "b"]))
        self.assertEqual(reply.state, {OPENAI.name: {"calls": {"a": "signed"}}})

    # The Anthropic format

    def test_anthropic_stream(self):
        events = (block(0, "text", text="H"), {"type": "ping"}, delta(0, "text_delta", text="i"))
        reply = anthropic_stream(*events, {"type": "content_block_stop", "index": 0})
        self.assertEqual((reply, reply.model), (HI, "m"))

    def test_anthropic_events_and_deltas_that_are_new_are_passed_over(self):
        self.assertEqual(anthropic_stream(SAYS_HI, {"type": "novelty"}, delta(0, "citations_delta")), HI)

    def test_anthropic_reply_that_is_only_an_unknown_block_names_it(self):
        error = self.assert_fails("protocol/malformed", anthropic_stream, block(0, "audio"))
        self.assert_says(error, "'audio'")

    def test_anthropic_content_may_be_a_string_or_null(self):
        self.assertEqual(whole(ANTHROPIC, content="Hi"), HI)
        self.assert_fails("protocol/empty", whole, ANTHROPIC, content=None)

    def test_anthropic_input_includes_cached_tokens(self):
        usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
        self.assertEqual(whole(ANTHROPIC, usage=usage), ChatResult("Hi", "stop", 321, None))
        self.assertEqual(whole(ANTHROPIC, usage=None), ChatResult("Hi", "stop", None, None))

    def test_anthropic_output_count_at_the_start_is_a_placeholder(self):
        self.assertEqual(streamed(ANTHROPIC, START, SAYS_HI, STOP), ChatResult("Hi", "unknown", 5, None))

    def test_anthropic_start_may_lack_usage_and_a_message_delta_its_delta(self):
        start = {"type": "message_start", "message": {}}
        counts = {"type": "message_delta", "usage": {"input_tokens": 5}}
        self.assertEqual(streamed(ANTHROPIC, start, SAYS_HI, FINISH, counts, STOP), HI)

    def test_anthropic_thinking_blocks_are_kept_apart_with_their_signatures(self):
        kept = [
            {"type": "thinking", "thinking": "H", "signature": "one"},
            {"type": "redacted_thinking", "data": "two"},
            {"type": "redacted_thinking", "data": "three"},
            {"type": "thinking", "thinking": "m", "signature": "four"},
        ]
        events = (
            block(0, "thinking", thinking=""),
            delta(0, "thinking_delta", thinking="H"),
            delta(0, "signature_delta", signature="one"),
            block(1, "redacted_thinking", data="two"),
            block(2, "redacted_thinking", data="three"),
            block(3, "thinking", thinking="m", signature="four"),
            block(4, "text", text="Hi"),
        )
        for reply in (
            whole(ANTHROPIC, content=[*kept, {"type": "text", "text": "Hi"}]),
            anthropic_stream(*events),
        ):
            self.assertEqual((reply, reply.state), (THOUGHT, {ANTHROPIC.name: {"blocks": kept}}))

    def test_anthropic_calls_come_whole_or_in_fragments_that_may_interleave(self):
        blocks = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in (PARIS, NOW)
        ]
        events = (
            block(0, "tool_use", id="a", name="weather", input={}),
            delta(0, "input_json_delta", partial_json='{"city":'),
            block(1, "tool_use", id="b", name="clock", input={}),
            delta(0, "input_json_delta", partial_json='"Paris"}'),
        )
        for reply in (whole(ANTHROPIC, content=blocks), anthropic_stream(*events)):
            self.assertEqual((reply, ids(reply)), (CALLED, ["a", "b"]))

    def test_a_call_without_arguments_or_a_finish_is_whole_only_if_its_tool_takes_none(self):
        def parse(*names, arguments="", finish=None):
            calls = [
                {"index": index, "function": {"name": name, "arguments": arguments}}
                for index, name in enumerate(names)
            ]
            event = json.dumps({"choices": [{"delta": {"tool_calls": calls}, "finish_reason": finish}]})
            request = ChatRequest("Hi", tools=[CLOCK, Tool("delete", "", {"properties": {"only": {}}})])
            return offline(OPENAI).parse(200, f"data: {event}\n\ndata: [DONE]\n\n", request, stream=True)

        for names in (["delete"], ["clock", "clock", "delete"]):
            self.assert_says(self.assert_fails("protocol/incomplete", parse, *names), "delete")
        for reply in (parse("clock"), parse("delete", arguments="{}"), parse("delete", finish="tool_calls")):
            self.assertEqual([call.arguments for call in reply.tool_calls], [{}])

    def test_a_schema_reply_that_reached_the_limit_without_a_reason_is_incomplete(self):
        def parse(limit):
            request = ChatRequest("Hi", limit, schema={"type": "integer"})
            return whole(NATIVE, request, message={"content": "12"}, done_reason=None)

        self.assert_fails("protocol/incomplete", parse, 2)
        self.assertEqual(parse(3).data, 12)

    def test_the_older_spelling_of_a_call_is_read(self):
        older = {"name": "weather", "arguments": '{"city": "Paris"}'}
        self.assertEqual(openai_message(content="Hi", function_call=older).tool_calls, (PARIS,))
        both = openai_message(function_call=older, tool_calls=[{"function": {"name": "clock"}}])
        self.assertEqual(both.tool_calls, (NOW,))

    def test_two_calls_without_ids_at_one_index_stay_two(self):
        functions = (
            {"name": "clock", "arguments": ""},
            {"name": "weather", "arguments": '{"city": "Paris"}'},
        )
        events = [{"choices": [{"delta": {"tool_calls": [{"index": 0, "function": f}]}}]} for f in functions]
        self.assertEqual(streamed(OPENAI, *events, "[DONE]").tool_calls, (NOW, PARIS))

    def test_oddities_outside_what_is_read_are_harmless(self):
        self.assertEqual(whole(OPENAI, timings={"per_second": float("inf")}), HI)
        text = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hi"}}
        self.assertEqual(streamed(ANTHROPIC, {}, text, {"type": "message_stop"}).text, "Hi")
        no_blank_lines = 'data: {"choices": [{"delta": {"content": "Hi"}}]}\n' * 2 + "data: [DONE]\n"
        self.assertEqual(offline(OPENAI).parse(200, no_blank_lines, stream=True).text, "HiHi")
