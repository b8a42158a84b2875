"""The request that each format writes, compared whole, so that nothing is dropped or added unseen."""

import json

from adapters import ChatRequest, Dialect, Message, Profile, ToolCall
from tests.support.rules import (
    ANTHROPIC,
    CITY,
    FORMATS,
    NATIVE,
    NOW,
    OPENAI,
    PARIS,
    PNG,
    PNG_BASE64,
    WEATHER,
    Rules,
    offline,
    scripted_ollama,
)

HI = {"role": "user", "content": "Hi"}
COMMON = {"model": "m", "messages": [HI], "stream": False}
OPTIONS = {"num_predict": 1024, "temperature": 0}
PLAIN = {
    NATIVE: COMMON | {"think": False, "truncate": False, "options": OPTIONS},
    OPENAI: COMMON | {"max_tokens": 1024, "temperature": 0, "reasoning_effort": "none"},
    ANTHROPIC: COMMON | {"max_tokens": 1024, "temperature": 0, "thinking": {"type": "disabled"}},
}
ABSENT = object()
FUNCTION = {
    "type": "function",
    "function": {"name": "weather", "description": WEATHER.description, "parameters": CITY},
}


def body(format, server="generic", messages="Hi", stream=False, **settings):
    return offline(format, server).body("m", ChatRequest(messages, **settings), stream=stream)


def turns(format, messages, server="generic"):
    """The turns as sent, which must be the same after the history has been stored as JSON."""
    sent = body(format, server, messages)["messages"]
    stored = json.loads(json.dumps([message.to_dict() for message in messages]))
    if body(format, server, stored)["messages"] != sent:
        raise AssertionError(f"storing changes what is sent: {stored}")
    return sent


def earlier_turn(format, server, **fields):
    said = Message("assistant", "Yes", **fields)
    results = [call.reply("Done") for call in said.tool_calls]
    return turns(format, [said, *results, Message("user", "Hi")], server)[0]


def speaking(format, **dialect):
    return Profile("custom", {format.name: Dialect(**dialect)})


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def template_thinks(switch):
    return {"chat_template_kwargs": {"enable_thinking": switch}}


class BodyRules(Rules):
    def assert_changes(self, format, table):
        """Each row's settings make exactly its changes to the plain body."""
        for settings, changes in table:
            with self.subTest(settings):
                expected = {k: v for k, v in (PLAIN[format] | changes).items() if v is not ABSENT}
                self.assertEqual(body(format, **settings), expected)

    def test_by_default_a_body_is_for_a_whole_reply_with_thinking_off(self):
        for format in FORMATS:
            self.assertEqual(offline(format).body("m", ChatRequest("Hi")), PLAIN[format])

    def test_native_settings(self):
        self.assert_changes(
            NATIVE,
            (
                ({"stream": True}, {"stream": True}),
                ({"max_tokens": 7, "temperature": 2}, {"options": {"num_predict": 7, "temperature": 2}}),
                ({"temperature": None}, {"options": {"num_predict": 1024}}),
                ({"top_p": 0, "seed": 0}, {"options": OPTIONS | {"top_p": 0, "seed": 0}}),
                ({"context_tokens": 256}, {"options": OPTIONS | {"num_ctx": 256}}),
                ({"stop": "END"}, {"options": OPTIONS | {"stop": ["END"]}}),
                ({"think": None}, {"think": ABSENT}),
                ({"think": True}, {"think": True}),
                ({"think": "high"}, {"think": "high"}),
                ({"keep_alive": 0}, {"keep_alive": 0}),
                ({"keep_alive": "5m"}, {"keep_alive": "5m"}),
                ({"allow_truncation": True}, {"truncate": True}),
                ({"schema": CITY}, {"format": CITY}),
                ({"tools": [WEATHER]}, {"tools": [FUNCTION]}),
                ({"tools": [WEATHER], "tool_choice": "none"}, {}),
                ({"server": "ollama"}, {"options": OPTIONS | {"top_p": 1}}),
            ),
        )

    def test_openai_settings(self):
        named = {"type": "function", "function": {"name": "weather"}}
        schema = {"type": "json_schema", "json_schema": {"name": "reply", "schema": CITY}}
        offered, tools = {"tools": [WEATHER]}, {"tools": [FUNCTION]}
        self.assert_changes(
            OPENAI,
            (
                ({"stream": True}, {"stream": True, "stream_options": {"include_usage": True}}),
                ({"max_tokens": 7, "temperature": 2}, {"max_tokens": 7, "temperature": 2}),
                ({"temperature": None}, {"temperature": ABSENT}),
                ({"top_p": 0, "seed": 0}, {"top_p": 0, "seed": 0}),
                ({"stop": "END"}, {"stop": ["END"]}),
                ({"think": None}, {"reasoning_effort": ABSENT}),
                ({"think": True}, {"reasoning_effort": "medium"}),
                ({"think": "high"}, {"reasoning_effort": "high"}),
                ({"schema": CITY}, {"response_format": schema}),
                (offered, tools),
                (offered | {"tool_choice": "none"}, {}),
                (offered | {"tool_choice": "required"}, tools | {"tool_choice": "required"}),
                (offered | {"tool_choice": "weather"}, tools | {"tool_choice": named}),
            ),
        )

    def test_openai_dialects(self):
        llama, top_p = {"server": "llama.cpp"}, {"top_p": 1}
        self.assert_changes(
            OPENAI,
            (
                ({"server": "ollama"}, top_p),
                ({"server": "ollama", "top_p": 0.5}, {"top_p": 0.5}),
                (llama, top_p | template_thinks(False)),
                (llama | {"think": True}, top_p | template_thinks(True) | {"reasoning_effort": "medium"}),
                (llama | {"think": None}, top_p | {"reasoning_effort": ABSENT}),
                ({"server": "docker-model-runner"}, template_thinks(False)),
                ({"server": "openai"}, {"max_tokens": ABSENT, "max_completion_tokens": 1024}),
                ({"server": "anthropic"}, {}),
                ({"server": speaking(OPENAI, stream_usage=False), "stream": True}, {"stream": True}),
                ({"server": speaking(OPENAI, effort_off=None)}, {"reasoning_effort": ABSENT}),
                ({"server": speaking(OPENAI, effort_on=None), "think": True}, {"reasoning_effort": ABSENT}),
            ),
        )

    def test_anthropic_settings(self):
        offered = {"tools": [WEATHER]}
        tools = {"tools": [{"name": "weather", "description": WEATHER.description, "input_schema": CITY}]}
        named = {"type": "tool", "name": "weather"}
        self.assert_changes(
            ANTHROPIC,
            (
                ({"stream": True}, {"stream": True}),
                ({"max_tokens": 7, "temperature": 2}, {"max_tokens": 7, "temperature": 2}),
                ({"temperature": None}, {"temperature": ABSENT}),
                ({"top_p": 0}, {"top_p": 0}),
                ({"stop": "END"}, {"stop_sequences": ["END"]}),
                ({"think": None}, {"thinking": ABSENT}),
                ({"messages": [("system", "Be brief."), HI]}, {"system": "Be brief."}),
                ({"schema": CITY}, {"output_config": {"format": {"type": "json_schema", "schema": CITY}}}),
                (offered, tools),
                (offered | {"tool_choice": "none"}, {}),
                (offered | {"tool_choice": "required"}, tools | {"tool_choice": {"type": "any"}}),
                (offered | {"tool_choice": "weather"}, tools | {"tool_choice": named}),
            ),
        )

    def test_anthropic_dialects(self):
        llama, top_p = {"server": "llama.cpp"}, {"top_p": 1}
        self.assert_changes(
            ANTHROPIC,
            (
                ({"server": "ollama"}, top_p),
                (llama, top_p | template_thinks(False)),
                (llama | {"think": "low"}, top_p | template_thinks(True) | budget(255)),
                (llama | {"think": None}, top_p | {"thinking": ABSENT}),
                ({"server": "docker-model-runner"}, template_thinks(False)),
                ({"server": "anthropic"}, {}),
            ),
        )

    def test_a_thinking_budget_is_a_share_of_the_limit_and_at_least_1024(self):
        shares = (("low", 8001, 2000), ("medium", 8001, 4000), ("high", 8001, 6000), (True, 8001, 8000))
        for think, limit, tokens in (*shares, (True, 1025, 1024), ("low", 1025, 1024)):
            change = {"max_tokens": limit} | budget(tokens)
            self.assert_changes(ANTHROPIC, [({"think": think, "max_tokens": limit}, change)])

    def test_a_models_own_stop_strings_are_kept_beside_the_requests(self):
        server = scripted_ollama("completion", parameters='stop "<|end|>"')
        offline(NATIVE, "auto", server).complete("m", ChatRequest("Hi", stop="END"))
        self.assertEqual(server.last_chat()["options"]["stop"], ["END", "<|end|>"])

    def test_extra_adds_fields_and_replaces_none(self):
        for format in FORMATS:
            self.assert_changes(format, [({"extra": {"user": "ada"}}, {"user": "ada"})])
            self.assert_invalid("extra: the request already sets 'model'", body, format, extra={"model": "x"})
        nested = ({"extra": {"options": {"top_k": 4}}}, {"options": OPTIONS | {"top_k": 4}})
        self.assert_changes(NATIVE, [nested])
        self.assert_invalid("extra", body, NATIVE, extra={"options": {"num_predict": 9}})

    # Turns

    def test_plain_turns_are_sent_in_order_and_unchanged(self):
        said = (("system", " Be brief. "), ("user", "One?\n"), ("user", "Two?"), ("assistant", "é"))
        messages = [Message(role, text) for role, text in (*said, ("user", "Hi"))]
        expected = [{"role": role, "content": text} for role, text in said] + [HI]
        for format in FORMATS:
            self.assertEqual(turns(format, messages), expected[1:] if format is ANTHROPIC else expected)

    def test_images(self):
        jpeg, text = b"\xff\xd8\xff", {"type": "text", "text": "Hi"}
        encoded = (("image/png", PNG_BASE64), ("image/jpeg", "/9j/"))
        urls = [{"type": "image_url", "image_url": {"url": f"data:{t};base64,{d}"}} for t, d in encoded]
        blocks = [
            {"type": "image", "source": {"type": "base64", "media_type": t, "data": d}} for t, d in encoded
        ]
        for format, said, expected in (
            (NATIVE, "Hi", {"content": "Hi", "images": [PNG_BASE64, "/9j/"]}),
            (OPENAI, "Hi", {"content": [*urls, text]}),
            (OPENAI, " ", {"content": urls}),
            (ANTHROPIC, "Hi", {"content": [*blocks, text]}),
            (ANTHROPIC, " ", {"content": blocks}),
        ):
            sent = turns(format, [Message("user", said, images=[PNG, jpeg])])
            self.assertEqual(sent, [{"role": "user", **expected}])

    def test_native_tool_round(self):
        calls = [
            {"id": "a", "function": {"name": "weather", "arguments": {"city": "Paris"}}},
            {"id": "b", "function": {"name": "clock", "arguments": {}}},
        ]
        asked = Message("assistant", "", tool_calls=[PARIS, NOW])
        self.assertEqual(
            turns(NATIVE, [asked, NOW.reply("Noon"), PARIS.reply("17")]),
            [
                {"role": "assistant", "content": "", "tool_calls": calls},
                {"role": "tool", "content": "17", "tool_name": "weather", "tool_call_id": "a"},
                {"role": "tool", "content": "Noon", "tool_name": "clock", "tool_call_id": "b"},
            ],
        )

    def test_openai_tool_round_with_what_the_server_wants_back(self):
        call = ToolCall("a", "weather", {"city": "Zürich"})
        state = {OPENAI.name: {"calls": {"a": {"signature": "s"}}}}
        asked = Message("assistant", "", tool_calls=[call, NOW], state=state)
        function = {"name": "weather", "arguments": '{"city": "Zürich"}'}  # escapes would reach the prompt
        calls = [
            {"id": "a", "type": "function", "function": function, "extra_content": {"signature": "s"}},
            {"id": "b", "type": "function", "function": {"name": "clock", "arguments": "{}"}},
        ]
        self.assertEqual(
            turns(OPENAI, [asked, call.reply("17"), NOW.reply("Noon")]),
            [
                {"role": "assistant", "content": "", "tool_calls": calls},
                {"role": "tool", "content": "17", "tool_call_id": "a"},
                {"role": "tool", "content": "Noon", "tool_call_id": "b"},
            ],
        )

    def test_anthropic_tool_rounds_group_the_answers_to_each_turn(self):
        weather = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Paris"}}
        clock = {"type": "tool_use", "id": "b", "name": "clock", "input": {}}
        degrees = {"type": "tool_result", "tool_use_id": "a", "content": "17"}
        noon = {"type": "tool_result", "tool_use_id": "b", "content": "Noon"}
        history = [
            Message("assistant", "", tool_calls=[PARIS, NOW]),
            PARIS.reply("17"),
            NOW.reply("Broken", error=True),
            Message("assistant", "Again", tool_calls=[NOW]),
            NOW.reply("Noon"),
        ]
        self.assertEqual(
            turns(ANTHROPIC, history),
            [
                {"role": "assistant", "content": [weather, clock]},
                {"role": "user", "content": [degrees, noon | {"content": "Broken", "is_error": True}]},
                {"role": "assistant", "content": [{"type": "text", "text": "Again"}, clock]},
                {"role": "user", "content": [noon]},
            ],
        )

    def test_earlier_thinking_goes_where_the_server_reads_it(self):
        text, thought = {"type": "text", "text": "Yes"}, {"type": "thinking", "thinking": "Hm"}
        for format, server, fields in (
            (NATIVE, "generic", {"thinking": "Hm"}),
            (OPENAI, "generic", {}),
            (OPENAI, "ollama", {"reasoning": "Hm"}),
            (OPENAI, "llama.cpp", {"reasoning_content": "Hm"}),
            (ANTHROPIC, "anthropic", {"content": [text]}),  # it rejects thinking that it did not sign
            (ANTHROPIC, "ollama", {"content": [thought, text]}),
            (ANTHROPIC, "llama.cpp", {"content": [thought, text]}),
        ):
            with self.subTest(format=format.name, server=server):
                expected = {"role": "assistant", "content": "Yes"} | fields
                self.assertEqual(earlier_turn(format, server, thinking="Hm"), expected)

    def test_openai_thinking_goes_back_in_the_servers_field_or_else_the_one_that_it_came_in(self):
        for server, came_in, sent in (
            ("generic", "reasoning_content", {"reasoning_content": "Hm"}),
            ("generic", "role", {}),
            ("ollama", "reasoning_content", {"reasoning": "Hm"}),
        ):
            turn = earlier_turn(
                OPENAI, server, thinking="Hm", state={OPENAI.name: {"thinking_field": came_in}}
            )
            self.assertEqual(turn, {"role": "assistant", "content": "Yes"} | sent)

    def test_anthropic_signed_thinking_goes_back_as_it_came(self):
        signed = {"type": "thinking", "thinking": "Hm", "signature": "s"}
        redacted = {"type": "redacted_thinking", "data": "d"}
        for thinking, blocks in (("Hm", [signed, redacted]), ("", [redacted])):
            state = {ANTHROPIC.name: {"blocks": blocks}}
            sent = earlier_turn(ANTHROPIC, "ollama", thinking=thinking, state=state)
            self.assertEqual(sent["content"], [*blocks, {"type": "text", "text": "Yes"}])

    def test_one_formats_state_is_not_sent_to_another(self):
        state = {"other": {"blocks": [{"type": "opaque"}], "calls": {"a": "opaque"}}}
        for format in FORMATS:
            with_state = earlier_turn(format, "ollama", tool_calls=[PARIS], state=state)
            self.assertEqual(with_state, earlier_turn(format, "ollama", tool_calls=[PARIS]))
