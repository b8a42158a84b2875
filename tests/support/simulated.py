"""A made-up server that honours every field that is probed. A subclass can replace one method with a lie."""

import base64
import json
import random
import re
import zlib

from adapter_tools.canned import CannedResponse, CannedTransport
from adapter_wire.apis import NATIVE, OPENAI
from adapters import ADAPTERS
from tests.support.loopback import scripted_whole, sse
from tests.support.scripted import scripted

MODEL = "simulated"
WINDOW = 1024
_SHIFTS = ("frequency_penalty", "presence_penalty", "repeat_penalty", "logit_bias")


def refusal(message, status=400):
    return scripted(status, {"error": {"message": message}})


def images_in(body):
    """Each as base64."""
    return re.findall(r'base64,([^"]+)', json.dumps(body.get("messages")))


def colour_of(image):
    pixels = zlib.decompressobj().decompress(base64.b64decode(image).partition(b"IDAT")[2])
    return "red" if pixels[1] else "blue"


class Simulated:
    """`deaf_to` are fields that it drops. A token is a word."""

    def __init__(self, deaf_to=(), seed=0):
        self.deaf_to = deaf_to
        self.chance = random.Random(seed)
        self.requests = 0

    def adapter(self, api=OPENAI, server="generic"):
        return ADAPTERS[api](server=server, transport=CannedTransport(self.answer))

    def answer(self, request):
        if request.path == "/v1/models":
            return scripted(200, {"data": [{"id": MODEL, "max_model_len": WINDOW}]})
        self.requests += 1
        body = json.loads(request.body)
        body = {
            key: value for key, value in (body | body.get("options", {})).items() if key not in self.deaf_to
        }
        if request.path == "/v1/embeddings":
            return scripted(200, {"data": [{"embedding": self.vector(each)} for each in body["input"]]})
        if refused := self.refuse(body):
            return refused
        if request.api == NATIVE:
            whole = scripted_whole(request.path, "Yes")
            return scripted(200, whole | {"prompt_eval_count": self.input_tokens(body)})
        choices = self.choices(body)
        written = len(self.words(body)) * body.get("best_of", 1)
        usage = {"prompt_tokens": self.input_tokens(body), "completion_tokens": written}
        if body.get("stream"):
            return CannedResponse(200, sse(*self.events(body, choices[0], usage), b"[DONE]"))
        return scripted(200, {"choices": choices, "usage": usage})

    def refuse(self, body):
        if body.get("model", MODEL) != MODEL:
            return refusal("no such model", 404)
        if type(body.get("best_of", 1)) is not int:
            return refusal("best_of must be a number")
        if self.input_tokens(body) > self.window(body):
            return refusal("the prompt exceeds the context length")
        return None

    def window(self, body):
        return body.get("num_ctx", WINDOW)

    def input_tokens(self, body):
        turns = [turn["content"] for turn in body.get("messages", ())]
        words = sum(len(text.split()) if type(text) is str else 3 for text in turns)
        return 5 + words + 30 * len(body.get("tools", ())) + sum(map(self.image_tokens, images_in(body)))

    def image_tokens(self, image):
        return 64

    def look_at(self, image):
        return colour_of(image)

    def state(self, body):
        """All that the wording follows from."""
        is_greedy = body.get("temperature", 1) == 0 or body.get("top_k") == 1 or body.get("top_p", 1) < 0.01
        return [body.get(name) for name in _SHIFTS], is_greedy or body.get("seed", self.chance.random())

    def limit(self, body):
        return body.get("max_completion_tokens") or body.get("max_tokens") or 50

    def words(self, body):
        wording = random.Random(repr(self.state(body)))
        return [f"w{wording.randrange(10**6):06}" for _ in range(min(self.limit(body), 30))]

    def text(self, body):
        if images := images_in(body):
            return f"It is {self.look_at(images[0])}."
        if "response_format" in body:
            fields = body["response_format"]["json_schema"]["schema"]["properties"]
            return json.dumps({name: field["enum"][0] for name, field in fields.items()})
        text = " ".join(self.words(body))
        for stop in body.get("stop", ()):
            text = text.partition(stop)[0]
        return body["prompt"] + text if body.get("echo") else text

    def thinks(self, body):
        return body.get("reasoning_effort") != "none" and "France" in json.dumps(body)

    def tool(self, body):
        """The name of the one that it calls, if any."""
        choice = body.get("tool_choice")
        if type(choice) is dict:
            return choice["function"]["name"]
        is_needed = choice == "required" or body.get("messages", [{}])[-1].get("role") == "user"
        return body["tools"][0]["function"]["name"] if is_needed and "tools" in body else None

    def logprobs(self, body):
        return {"content": [{"token": "w", "logprob": -0.5}]} if body.get("logprobs") else None

    def choices(self, body):
        return [self.choice(body) for _ in range(body.get("n", 1))]

    def choice(self, body):
        text = self.text(body)
        message = {"content": text, "reasoning": "Hm." if self.thinks(body) else None}
        finish = "length" if len(text.split()) >= self.limit(body) else "stop"
        if name := self.tool(body):
            call = {"id": "1", "function": {"name": name, "arguments": '{"city": "Paris"}'}}
            message, finish = {"tool_calls": [call]}, "tool_calls"
        said = {"text": text} if "prompt" in body else {"message": message}
        return said | {"finish_reason": finish, "logprobs": self.logprobs(body)}

    def pieces(self, text):
        return re.findall(r"\S+ ?", text)

    def events(self, body, choice, usage):
        for piece in self.pieces(choice["message"]["content"]):
            yield {"choices": [{"delta": {"content": piece}}]}
        end = {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield end | {"usage": usage} if "stream_options" in body else end

    def vector(self, given):
        return [zlib.crc32(repr(given).encode()) / 2**32]
