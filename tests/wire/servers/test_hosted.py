"""Hosted services, scripted from their SDKs and documentation. No request leaves the process."""

import json
from dataclasses import replace

from adapter_wire.profiles import ANTHROPIC, NATIVE, OPENAI
from adapters import ChatRequest
from tests.support.scripted import WEATHER, ScriptedCase, ScriptedServer, scripted

ASK = ChatRequest("Hi")
BARE = ChatRequest("Hi", temperature=None, think=None)
CLOSED = {
    "type": "object",
    "properties": {"name": {"type": "string"}},
    "required": ["name"],
    "additionalProperties": False,
}


def claude(*kinds, efforts=("low", "medium", "high")):
    def flags(names, chosen):
        return {name: {"supported": name in chosen} for name in names}

    types = flags(("adaptive", "enabled", "disabled", "between_tools"), kinds)
    capabilities = {
        "thinking": {"supported": True, "types": types},
        "effort": {"supported": True, **flags(("low", "medium", "high", "max"), efforts)},
    }
    return ScriptedServer({"/v1/models/m": {"capabilities": capabilities, "max_input_tokens": 200_000}})


class Hosted(ScriptedCase):
    def sent(self, server, name, request, api=OPENAI):
        server.adapter(api, server=name).complete("m", request)
        return server.last_chat()

    def refusal(self, server, name, request, api=OPENAI):
        error = self.failure("unsupported", server.adapter(api, server=name).complete, "m", request)
        self.assertNotIn("chat", server.sent())
        return error

    def test_a_service_is_known_by_its_host_without_asking(self):
        for url, name in (
            ("https://api.deepseek.com", "deepseek"),
            ("https://openrouter.ai/api/v1", "openrouter"),
            ("https://mine.openai.azure.com/openai/v1", "azure-openai"),
        ):
            server = ScriptedServer()
            self.assertEqual(server.adapter(url=url, allow_remote=True).server(), name)
            self.assertEqual(server.paths, [])
        lookalike = ScriptedServer().adapter(url="https://openai.azure.com.example", allow_remote=True)
        self.assertEqual(lookalike.server(), "generic")

    def test_anthropic_names_every_default_that_a_model_rejects_at_once(self):
        error = self.refusal(claude("adaptive"), "anthropic", ASK, ANTHROPIC)
        self.assertRegex(str(error), "temperature=None.*think=None")
        body = self.sent(claude("adaptive"), "anthropic", BARE, ANTHROPIC)
        self.assertEqual(body.keys() & {"thinking", "temperature"}, set())

    def test_anthropic_thinks_in_the_form_that_the_model_declares(self):
        adaptive = {"type": "adaptive", "display": "summarized"}
        for kinds, think, thinking, config in (
            (("adaptive",), True, adaptive, None),
            (("adaptive", "enabled"), "low", adaptive, {"effort": "low"}),
            (("enabled", "disabled"), "medium", {"type": "enabled", "budget_tokens": 2000}, None),
            (("adaptive", "disabled", "between_tools"), False, {"type": "disabled"}, None),
            (("adaptive", "between_tools"), False, {"type": "between_tools"}, None),
        ):
            request = replace(BARE, think=think, max_tokens=4001)
            body = self.sent(claude(*kinds), "anthropic", request, ANTHROPIC)
            self.assertEqual((body["thinking"], body.get("output_config")), (thinking, config), kinds)

    def test_anthropic_needs_room_only_for_a_budget_and_a_level_that_the_model_lists(self):
        thinks = replace(BARE, think=True, max_tokens=100)
        self.assertEqual(self.sent(claude("adaptive"), "anthropic", thinks, ANTHROPIC)["max_tokens"], 100)
        error = self.refusal(
            claude("enabled", "disabled"), "anthropic", replace(thinks, temperature=0), ANTHROPIC
        )
        self.assertRegex(str(error), "temperature=None.*max_tokens above 1024")
        error = self.refusal(claude("adaptive"), "anthropic", replace(BARE, think="max"), ANTHROPIC)
        self.assertIn("low, medium, high", str(error))

    def test_anthropic_is_asked_about_a_model_once(self):
        server = claude("enabled", "disabled")
        adapter = server.adapter(ANTHROPIC, server="anthropic")
        for _ in range(2):
            adapter.complete("m", ASK)
            self.wait(100)
        self.assertEqual(server.sent(), ["/v1/models/m", "chat", "chat"])
        self.assertEqual(adapter.context_window("m"), 200_000)

    def test_anthropic_keeps_the_tools_that_a_signature_covers_under_tool_choice_none(self):
        request = replace(ASK, tools=[WEATHER], tool_choice="none")
        body = self.sent(ScriptedServer(), "anthropic", request, ANTHROPIC)
        self.assertEqual(
            ([tool["name"] for tool in body["tools"]], body["tool_choice"]),
            ([WEATHER.name], {"type": "none"}),
        )
        self.assertNotIn("tools", self.sent(ScriptedServer(), "generic", request, ANTHROPIC))

    def test_anthropic_counts_a_prompt_at_its_own_endpoint_and_openai_by_one_token(self):
        server = claude("enabled", "disabled")
        server.routes["/v1/messages/count_tokens"] = {"input_tokens": 12}
        size = server.adapter(ANTHROPIC, server="anthropic").count_tokens("m", ASK)
        self.assertEqual((size.input_tokens, size.context_tokens, size.fits), (12, 200_000, True))
        self.assertEqual(json.loads(server.requests[-1].body).keys(), {"model", "messages", "thinking"})
        server = ScriptedServer({"/v1/chat/completions": {"usage": {"prompt_tokens": 9}}})
        self.assertEqual(server.adapter(server="openai").count_tokens("m", ASK).input_tokens, 9)
        self.assertEqual(json.loads(server.requests[-1].body)["max_completion_tokens"], 1)

    def test_anthropics_openai_format_cannot_show_that_thinking_is_off(self):
        reply = ScriptedServer().adapter(server="anthropic").complete("m", ASK)
        self.assertIn("think", reply.evidence.unchecked)

    def test_openai_is_strict_only_with_a_schema_that_strict_mode_takes(self):
        def or_a_list_of(item):
            either = {"anyOf": [{"type": "string"}, {"type": "array", "items": item}]}
            return CLOSED | {"properties": {"name": either}}

        optional = CLOSED | {"required": []}
        bounded = CLOSED | {"properties": {"name": {"type": "string", "minLength": 1}}}
        for schema, is_strict in (
            (CLOSED, True),
            (optional, False),
            (bounded, False),
            ({"type": "object"}, False),
            (or_a_list_of(CLOSED), True),
            (or_a_list_of(optional), False),
        ):
            for name in ("openai", "azure-openai"):
                body = self.sent(ScriptedServer(text='{"name": "Ada"}'), name, replace(ASK, schema=schema))
                self.assertEqual(
                    body["response_format"]["json_schema"].get("strict", False), is_strict, schema
                )
                self.assertIn("max_completion_tokens", body)

    def test_openais_rejections_get_advice_that_can_work(self):
        for said, request, advice in (
            (
                "Unsupported value: 'reasoning_effort' does not support 'none'",
                ASK,
                "temperature=None, and think=None",
            ),
            (
                "Unrecognized request argument supplied: reasoning_effort",
                ASK,
                "pass think=None to send no switch$",
            ),
            (
                "Function tools with reasoning_effort are not supported. Please use /v1/responses instead.",
                replace(BARE, tools=[WEATHER]),
                "tools work only with think=False",
            ),
        ):
            server = ScriptedServer(
                {"/v1/chat/completions": lambda _, said=said: scripted(400, {"error": said})}
            )
            error = self.failure("unsupported", server.adapter(server="openai").complete, "m", request)
            self.assertRegex(str(error), advice)
            self.assertEqual(error.feature, "tools" if request.tools else "think")

    def test_a_temperature_beside_thinking_is_refused_where_it_cannot_hold(self):
        for name in ("openai", "deepseek"):
            error = self.refusal(ScriptedServer(), name, replace(ASK, think=True))
            self.assertEqual(error.feature, "temperature")

    def test_deepseek_gets_its_own_switch_and_no_level_that_it_would_change(self):
        for think, kind, effort in (
            (False, "disabled", None),
            (True, "enabled", None),
            ("low", "enabled", "low"),
        ):
            body = self.sent(ScriptedServer(), "deepseek", replace(BARE, think=think))
            self.assertEqual((body["thinking"], body.get("reasoning_effort")), ({"type": kind}, effort))
        self.assertEqual(
            self.refusal(ScriptedServer(), "deepseek", replace(BARE, think="medium")).feature, "think"
        )
        self.assertEqual(
            self.refusal(ScriptedServer(), "deepseek", replace(ASK, schema=CLOSED)).feature, "schema"
        )

    def test_openrouter_is_told_not_to_shorten_a_prompt(self):
        off = [{"id": "context-compression", "enabled": False}]
        for request, plugins in (
            (ASK, off),
            (replace(ASK, allow_truncation=True), None),
            (replace(ASK, extra={"plugins": [{"id": "web"}]}), [{"id": "web"}]),
        ):
            self.assertEqual(self.sent(ScriptedServer(), "openrouter", request).get("plugins"), plugins)

    def test_docker_model_runner_never_gets_the_switch_that_resets_its_model(self):
        server = ScriptedServer()
        reply = server.adapter(NATIVE, server="docker-model-runner").complete("m", ASK)
        self.assertNotIn("think", json.loads(server.requests.pop().body))
        self.assertIn("think", reply.evidence.unchecked)
        error = self.refusal(server, "docker-model-runner", replace(ASK, think=True), NATIVE)
        self.assertEqual(error.feature, "think")
