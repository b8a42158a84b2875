"""A history that an official SDK wrote against real Ollama goes on through this library, on every format."""

import unittest
from importlib.util import find_spec

from adapters import ChatRequest, Message, ToolCall
from tests.support.live import ANTHROPIC, APIS, CALLER, URL, WEATHER, LiveCase, on_ollama

ASK = {"role": "user", "content": "What is the weather in Paris?"}
REPORT = "17 degrees and foggy"
NAMED = {"name": WEATHER.name, "description": WEATHER.description}
FUNCTION = {"type": "function", "function": NAMED | {"parameters": WEATHER.parameters}}
LIMIT = 60


def needs(sdk):
    return unittest.skipUnless(find_spec(sdk), f"{sdk} is not installed")


@unittest.skipUnless(URL, "needs a real server: run it under lab/run.py")
@on_ollama
class Porting(LiveCase):
    def assert_goes_on(self, history, tools, answer):
        """`history` ends with a tool's result, to which the SDK itself got the turn `answer`."""
        call = ToolCall("a", WEATHER.name, {"city": "Paris"})
        own = [ASK, Message("assistant", "", tool_calls=[call]), call.reply(REPORT)]
        for api in APIS:
            with self.subTest(api):
                adapter = self.adapter(api)
                reply = adapter.complete(CALLER, ChatRequest(history, LIMIT, tools=tools))
                self.assertIn("17", reply.text)
                self.assertEqual(reply.text, Message.from_dict(answer).text)
                self.assertEqual(reply, adapter.complete(CALLER, ChatRequest(own, LIMIT, tools=[WEATHER])))
                further = [*history, answer, ("user", "What is the weather in Cairo?")]
                later = adapter.complete(CALLER, ChatRequest(further, LIMIT, tools=tools))
                self.assertGreater(later.input_tokens, reply.input_tokens + reply.output_tokens)

    @needs("openai")
    def test_openai(self):
        import openai

        client = self.enterContext(openai.OpenAI(base_url=f"{URL}/v1", api_key="unused"))
        history = [ASK]

        def ask():
            settings = {"model": CALLER, "tools": [FUNCTION], "temperature": 0, "max_tokens": LIMIT}
            return client.chat.completions.create(messages=history, **settings).choices[0].message

        asked = ask()
        history += [asked, {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": REPORT}]
        self.assert_goes_on(history, [FUNCTION], ask())

    @needs("ollama")
    def test_ollama(self):
        import ollama

        client, tools = self.enterContext(ollama.Client(URL)), [ollama.Tool.model_validate(FUNCTION)]
        history = [ollama.Message(**ASK)]

        def ask():
            return client.chat(CALLER, history, tools=tools, options={"temperature": 0, "num_predict": LIMIT})

        asked = ask().message
        history += [
            asked,
            {"role": "tool", "tool_name": asked.tool_calls[0].function.name, "content": REPORT},
        ]
        self.assert_goes_on(history, tools, ask().message)

    @needs("anthropic")
    @unittest.skipUnless(ANTHROPIC in APIS, "this Ollama does not serve the Anthropic format")
    def test_anthropic(self):
        import anthropic

        client = self.enterContext(anthropic.Anthropic(base_url=URL, api_key="unused"))
        history, tools = [ASK], [NAMED | {"input_schema": WEATHER.parameters}]

        def ask():
            settings = {
                "model": CALLER,
                "tools": tools,
                "max_tokens": LIMIT,
                "extra_body": {"temperature": 0},
            }
            return client.messages.create(messages=history, **settings)

        blocks = ask().content
        answer = {"type": "tool_result", "tool_use_id": blocks[-1].id, "content": REPORT}
        history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [answer]}]
        self.assert_goes_on(history, tools, ask())
