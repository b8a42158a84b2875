"""Every keyword and pattern form, once reduced, gives a real server a grammar that works."""

import json

from adapter_schema import checker, for_grammar, for_llama_tool, for_ollama_tool
from tests.support import live
from tests.support.live import IS_LLAMA, LiveCase, on_llama_server, on_ollama
from tests.support.schemas import ACCEPTED, BIT, DOCUMENTS, ENFORCED, LARGE, record

GREETING = [{"role": "user", "content": "Say hello."}]
# One grammar holds every property's rules, so a bad one fails the request however short the reply.
ALL_AT_ONCE = record(**{f"p{n}": schema for n, schema in enumerate((ENFORCED | ACCEPTED).values())})


def tool(parameters, name="get_weather"):
    return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}


class Schemas(LiveCase):
    def setUp(self):
        self.client = self.adapter(live.OPENAI)

    def post(self, path, **body):
        answer = self.client.send(path, body)
        self.assertEqual(answer.status, 200, answer.body[:500])
        return json.loads(answer.body)

    def chat(self, limit, model=live.PLAIN, messages=GREETING, **fields):
        if IS_LLAMA:
            fields["chat_template_kwargs"] = {"enable_thinking": False}
        body = {"model": model, "messages": messages, "max_tokens": limit, "temperature": 0, **fields}
        return self.post("/v1/chat/completions", **body)["choices"][0]["message"]

    def reply(self, schema, limit):
        described = {"name": "reply", "schema": for_grammar(schema)}
        return self.chat(limit, response_format={"type": "json_schema", "json_schema": described})["content"]

    def assert_fits(self, schema):
        said = self.reply(schema, 500)  # The grammar allows some 20 tokens of white space in every gap.
        try:
            self.assertIsNone(checker(schema)(json.loads(said)), said)
        except ValueError:
            self.fail(f"not JSON: {said!r}")

    def test_what_a_grammar_can_enforce_is_enforced(self):
        for name, schema in ({name: record(v=each) for name, each in ENFORCED.items()} | DOCUMENTS).items():
            with self.subTest(name):
                self.assert_fits(schema)

    def test_no_form_switches_the_schema_off(self):
        forms = {name: record(v=each) for name, each in ACCEPTED.items()} | LARGE | {"all": ALL_AT_ONCE}
        limit = 12 if IS_LLAMA else 1  # llama-server's grammar lets a Markdown fence come first.
        self.assertNotIn("{", self.chat(limit)["content"])
        for name, schema in forms.items():
            with self.subTest(name):
                self.assertIn("{", self.reply(schema, limit))

    def test_a_value_that_is_no_object(self):
        for schema in (BIT, {"enum": ["a", "b"]}, ENFORCED["shorthand"], ENFORCED["tuple"]):
            with self.subTest(schema):
                self.assert_fits(schema)

    def test_every_form_as_tool_parameters(self):
        reduce = for_llama_tool if IS_LLAMA else for_ollama_tool
        city = record(city={"type": "string", "pattern": r"^\w{1,9}$"})
        others = [ALL_AT_ONCE, *DOCUMENTS.values(), *LARGE.values(), {}, {"anyOf": [city, record(a=BIT)]}]
        tools = [tool(reduce(city)), *(tool(reduce(each), f"t{n}") for n, each in enumerate(others))]
        question = [{"role": "user", "content": "What is the weather in Paris?"}]
        call = self.chat(30, live.CALLER, question, tools=tools)["tool_calls"][0]["function"]
        self.assertEqual((call["name"], json.loads(call["arguments"])), ("get_weather", {"city": "Paris"}))

    @on_llama_server
    def test_a_call_is_held_to_its_own_tools_definitions(self):
        first, second = (
            record(city={"$ref": "#/$defs/City"})
            | {"$defs": {"City": {"type": "string", "pattern": pattern}}}
            for pattern in ("^Oslo$", r"^\d{2}$")
        )
        tools = [tool(for_llama_tool(first), "other"), tool(for_llama_tool(second))]
        question = [{"role": "user", "content": "What is the weather in Paris?"}]
        call = self.chat(30, live.CALLER, question, tools=tools)["tool_calls"][0]["function"]
        self.assertIsNone(checker(second)(json.loads(call["arguments"])))

    @on_ollama
    def test_the_model_is_shown_what_a_reference_stands_for(self):
        url = self.own_ollama().url
        parameters = record(unit={"$ref": "#/$defs/Unit"}, mode={"oneOf": [{"const": "fast"}]}, value=True)
        parameters["$defs"] = {"Unit": {"type": "string", "enum": ["kelvin"]}}
        self.create(url, "shows", live.PLAIN, template="{{ json .Tools }}{{ range .Messages }}{{ end }}")
        body = {"model": "shows", "messages": GREETING, "stream": False, "_debug_render_only": True}
        rendered = self.manage(url, "/api/chat", body | {"tools": [tool(for_ollama_tool(parameters))]})
        shown = json.loads(rendered["_debug_info"]["rendered_template"])[0]["function"]["parameters"]
        unit, mode = {"type": "string", "enum": ["kelvin"]}, {"anyOf": [{"enum": ["fast"]}]}
        self.assertEqual(shown["properties"], {"unit": unit, "mode": mode, "value": {}})
