"""A setting that the format, the server or the model would not obey is refused before it is sent."""

from adapters import PROFILES, ChatRequest, Message
from tests.support.rules import (
    ANTHROPIC,
    CITY,
    FORMATS,
    NATIVE,
    OPENAI,
    PARIS,
    PNG,
    WEATHER,
    Rules,
    offline,
    scripted_ollama,
)
from tests.support.scripted import ScriptedServer

#: Case: its settings. The name up to any dot is the request field that a refusal names.
CASES = {
    "top_p": {"top_p": 0.5},
    "seed": {"seed": 0},
    "context_tokens": {"context_tokens": 512},
    "keep_alive": {"keep_alive": 0},
    "temperature.1": {"temperature": 1},
    "temperature.over_1": {"temperature": 1.001},
    "stop.4": {"stop": list("abcd")},
    "stop.5": {"stop": list("abcde")},
    "temperature.with_think": {"think": True, "max_tokens": 1025, "temperature": 0.5},
    "think.on": {"think": True, "max_tokens": 1025, "temperature": None},
    "think.small": {"think": True, "max_tokens": 1024, "temperature": None},
    "think.level": {"think": "low", "max_tokens": 1025, "temperature": None},
    "images": {"messages": [Message("user", "Hi", images=(PNG,))]},
    "tools": {"tools": [WEATHER]},
    "tool_choice.none": {"tools": [WEATHER], "tool_choice": "none"},
    "tool_choice.required": {"tools": [WEATHER], "tool_choice": "required"},
    "tool_choice.name": {"tools": [WEATHER], "tool_choice": "weather"},
    "schema": {"schema": CITY},
    "schema.tools": {"schema": CITY, "tools": [WEATHER]},
}
BY_FORMAT = {
    NATIVE: "tool_choice.required tool_choice.name",
    OPENAI: "context_tokens keep_alive",
    ANTHROPIC: "context_tokens keep_alive seed",
}
_THINK = "think.on think.small think.level"
_HOT = "temperature.with_think"
_LLAMA = {
    OPENAI: "tool_choice.name schema.tools think.level",
    ANTHROPIC: "tool_choice.name schema.tools schema",
}
BY_SERVER = {
    "generic": {},
    "ollama": {
        NATIVE: "schema.tools",
        OPENAI: "schema.tools tool_choice.required tool_choice.name",
        ANTHROPIC: "schema.tools tool_choice.required tool_choice.name schema",
    },
    "ollama-v1": {
        NATIVE: "schema.tools",
        OPENAI: "schema.tools tool_choice.required tool_choice.name",
        ANTHROPIC: "schema.tools tool_choice.required tool_choice.name schema think.level",
    },
    "llama.cpp": _LLAMA | {NATIVE: "schema.tools"},
    "docker-model-runner": _LLAMA
    | {NATIVE: f"schema schema.tools {_THINK} {_HOT} context_tokens keep_alive"},
    "vllm": dict.fromkeys(FORMATS, "schema.tools"),
    "litellm": {},
    "llama-cpp-python": {OPENAI: "schema.tools think.level"},
    "transformers": {OPENAI: "schema schema.tools think.level tool_choice.required tool_choice.name"},
    "sglang": {NATIVE: " ".join(CASES)},
    "openai": {NATIVE: _HOT, OPENAI: f"stop.5 {_HOT}", ANTHROPIC: _HOT},
    "azure-openai": {OPENAI: "stop.5"},
    "anthropic": {
        OPENAI: f"temperature.over_1 seed schema schema.tools {_THINK} {_HOT}",
        ANTHROPIC: f"temperature.over_1 think.small {_HOT}",
    },
    "deepseek": {NATIVE: _HOT, OPENAI: f"schema schema.tools {_HOT}", ANTHROPIC: _HOT},
    "openrouter": {},
}


def request_with(settings):
    return ChatRequest(**{"messages": "Hi"} | settings)


class RefusalRules(Rules):
    def assert_refused(self, case, function, *args):
        error = self.assert_fails("unsupported/unsupported", function, *args)
        self.assertEqual(error.status, None)
        # A whole format, or the thinking beside a temperature, is refused under its own name.
        others = ("chat", "think") if case == _HOT else ("chat",)
        self.assertIn(error.feature, (case.partition(".")[0], *others))

    def test_each_server_and_format_refuses_exactly_what_it_would_not_obey(self):
        for server in PROFILES:
            for format in FORMATS:
                refused = f"{BY_FORMAT[format]} {BY_SERVER[server].get(format, '')}".split()
                adapter = offline(format, server)
                for case, settings in CASES.items():
                    with self.subTest(server=server, format=format.name, case=case):
                        if case in refused:
                            self.assert_refused(case, adapter.body, "m", request_with(settings))
                        else:
                            self.assertEqual(adapter.body("m", request_with(settings))["model"], "m")

    def test_what_the_format_has_no_place_for_is_refused_without_a_look_up(self):
        for format, cases in BY_FORMAT.items():
            server = ScriptedServer()
            for case in cases.split():
                self.assert_refused(
                    case, offline(format, "auto", server).complete, "m", request_with(CASES[case])
                )
            self.assertEqual(server.requests, [])

    def test_what_the_model_lacks_is_refused_before_the_prompt_is_sent(self):
        history = [Message("assistant", "", tool_calls=[PARIS]), PARIS.reply("17")]
        lacking = [(case, CASES[case]) for case in ("tools", "images", "think.on", "context_tokens")]
        trained = {"general.architecture": "x", "x.context_length": 511}
        for case, settings in (*lacking, ("tools", {"messages": history})):
            server = scripted_ollama("completion", model_info=trained)
            self.assert_refused(case, offline(NATIVE, "auto", server).complete, "m", request_with(settings))
            self.assertNotIn("/api/chat", server.paths)

    def test_thinking_off_is_refused_where_the_server_has_no_switch(self):
        server = scripted_ollama("completion", "thinking", version="0.12.3")
        self.assert_refused("think", offline(OPENAI, "auto", server).complete, "m", ChatRequest("Hi"))
        self.assertNotIn(OPENAI.path, server.paths)
