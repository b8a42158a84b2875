"""No probe invents an effect: each passes an honest server, and none passes one that only seems to obey."""

import unittest
import zlib

from adapter_tools.probe import measure
from adapter_tools.probe.catalogue import PROBES, is_good
from adapters import PROFILES, Dialect
from tests.support.evidence import NATIVE, OPENAI
from tests.support.simulated import MODEL, WINDOW, Simulated, colour_of, refusal

PENALTIES = ("frequency_penalty", "presence_penalty", "repeat_penalty", "logit_bias")
SAMPLING = ("temperature", "seed", "top_p", "top_k", *PENALTIES)
#: The field whose loss each probe must notice, where that is not the probe's name.
FIELDS = {
    "json_schema": "response_format",
    "stream_usage": "stream_options",
    "tool_choice_required": "tool_choice",
    "thinking": "reasoning_effort",
    "thinking_off": "reasoning_effort",
    "images": "messages",
    "model_name": "model",
    "context_tokens": "num_ctx",
    "completions": "prompt",
    **{f"completions_{name}": name for name in ("echo", "best_of", "n", "logprobs")},
}
WITHOUT_A_FIELD = ("context_overflow", "context_guard", "embeddings", "embeddings_tokens")


def lying(**methods):
    return type("Lying", (Simulated,), methods)


def finding(server, name):
    api = NATIVE if name == "context_tokens" else OPENAI
    return measure(server.adapter(api), MODEL, [name]).probes[name]


def varying(share, variants=10**9):
    """A server on which this share of replies comes out another way, whatever was asked."""

    def state(self, body):
        usual = Simulated.state(self, body | {"temperature": 0} if "temperature" in self.deaf_to else body)
        return usual, self.chance.random() < share and 1 + self.chance.randrange(variants)

    return lying(state=state)


def last_tool(self, body):
    return "tools" in body and body["tools"][-1]["function"]["name"]


def cutting(self, body):
    return min(Simulated.input_tokens(self, body), WINDOW)


def with_a_copy(self, body):
    return [self.choice(body)] * body.get("n", 1)


def with_an_empty_one(self, body):
    return [self.choice(body), {}][: body.get("n", 1)]


def for_a_stop(change):
    """Any stop string makes `change` to the text."""

    def text(self, body):
        whole = Simulated.text(self, body | {"stop": ()})
        return change(whole) if "stop" in body else whole

    return text


def counting_one(self, body, choice, usage):
    return Simulated.events(self, body, choice, dict.fromkeys(usage, 1))


def refusing_short_limits(self, body):
    return body["max_tokens"] == 1 and refusal("the model exceeds the context length")


def reading_text(self, image):
    return zlib.crc32(image.encode())


ZEROS = lying(logprobs=lambda self, body: {"content": [{"token": "w", "logprob": 0.0}]})
CAPPED = lying(limit=lambda self, body: 3)
ONE_VECTOR = lying(vector=lambda self, given: [0.5])
AT_RANDOM = lying(thinks=lambda self, body: self.chance.random() < 0.5)
IN_TURN = lying(state=lambda self, body: self.requests % 2)
#: (probe, lie, server, state)
LIES = [
    ("max_tokens", "every reply is cut at 3", CAPPED, "unknown"),
    ("max_completion_tokens", "every reply is cut at 3", CAPPED, "unknown"),
    ("stop", "the reply is empty", lying(text=for_a_stop(lambda text: "")), "unknown"),
    ("stop", "the reply is half a word", lying(text=for_a_stop(lambda text: text[:3])), "unknown"),
    ("stop", "it always ends at one place", lying(text=for_a_stop(lambda text: text[:8])), "unknown"),
    *((name, "two replicas answer in turn", IN_TURN, "unknown") for name in SAMPLING),
    ("n", "one is a copy", lying(choices=with_a_copy), "unknown"),
    ("n", "one is empty", lying(choices=with_an_empty_one), "unknown"),
    ("completions_n", "one is a copy", lying(choices=with_a_copy), "unknown"),
    ("logprobs", "they are all 0", ZEROS, "unknown"),
    ("completions_logprobs", "they are all 0", ZEROS, "unknown"),
    ("json_schema", "any JSON will do", lying(text=lambda self, body: '{"k7": "other"}'), "ignored"),
    ("stream", "one event has it all", lying(pieces=lambda self, text: [text]), "unknown"),
    ("stream_usage", "the counts are placeholders", lying(events=counting_one), "unknown"),
    ("tools", "a tool is called unoffered", lying(tool=lambda self, body: "get_weather"), "unknown"),
    ("tool_choice", "the last tool is always called", lying(tool=last_tool), "ignored"),
    ("tool_choice_required", "a tool is always called", lying(tool=last_tool), "unknown"),
    ("thinking", "it cannot be switched", lying(thinks=lambda self, body: True), "unknown"),
    ("thinking_off", "it never thinks", lying(thinks=lambda self, body: False), "unknown"),
    (
        "images",
        "base64 is counted as text",
        lying(image_tokens=lambda self, image: len(image) // 9),
        "ignored",
    ),
    ("images", "base64 is read as text", lying(look_at=reading_text), "unknown"),
    ("images", "a long placeholder stands in", lying(look_at=lambda self, image: "red"), "unknown"),
    ("model_name", "the control is refused too", lying(refuse=refusing_short_limits), "unknown"),
    ("context_overflow", "the prompt is cut", lying(input_tokens=cutting), "ignored"),
    ("context_guard", "the prompt is cut", lying(input_tokens=cutting), "ignored"),
    ("context_guard", "a short prompt is refused too", lying(refuse=refusing_short_limits), "unknown"),
    ("context_tokens", "the window is always small", lying(window=lambda self, body: 256), "unknown"),
    ("completions", "the text is empty", lying(text=lambda self, body: ""), "ignored"),
    (
        "completions_echo",
        "it always echoes",
        lying(text=lambda self, body: body.get("prompt", "A")),
        "unknown",
    ),
    ("completions_best_of", "the limit is ignored", lying(limit=lambda self, body: 20), "unknown"),
    ("embeddings", "all get one vector", ONE_VECTOR, "ignored"),
    ("embeddings_tokens", "all get one vector", ONE_VECTOR, "ignored"),
]


class Honest(unittest.TestCase):
    def test_every_probe_finds_its_good_state(self):
        for name in PROBES:
            self.assertTrue(is_good(name, (found := finding(Simulated(), name)).state), (name, found))

    def test_a_model_that_sees_an_image_and_does_not_name_its_colour(self):
        server = lying(look_at=lambda self, image: colour_of(image)[::-1], image_tokens=lambda self, image: 1)
        self.assertEqual(finding(server(), "images").state, "supported")

    def test_a_field_is_spelled_as_the_adapter_spells_it_for_that_server(self):
        server = lying(state=lambda self, body: body.get("repetition_penalty"))()
        own = PROFILES["generic"]._replace(dialects={OPENAI: Dialect(repeat_field="repetition_penalty")})
        found = measure(server.adapter(server=own), MODEL, ["repeat_penalty"])
        self.assertEqual(found.probes["repeat_penalty"].state, "supported")

    def test_a_server_that_leaves_the_stop_string_in_the_text(self):
        def text(self, body):
            whole = Simulated.text(self, body | {"stop": ()})
            return "".join(whole.partition(body["stop"][0])[:2]) if "stop" in body else whole

        self.assertEqual(finding(lying(text=text)(), "stop").state, "supported")


class Lying(unittest.TestCase):
    def test_a_field_that_is_dropped_is_never_supported(self):
        for name in PROBES.keys() - WITHOUT_A_FIELD:
            state = finding(Simulated([FIELDS.get(name, name)]), name).state
            self.assertEqual(state, "unknown" if name in ("temperature", "thinking") else "ignored", name)

    def test_each_lie(self):
        for name, lie, server, state in LIES:
            with self.subTest(name, lie=lie):
                self.assertEqual((found := finding(server(), name)).state, state, found.evidence)

    def test_every_probe_has_one(self):
        self.assertEqual({name for name, *_ in LIES}, PROBES.keys())


class Chance(unittest.TestCase):
    def states(self, server, name, deaf_to=()):
        return {finding(server(deaf_to, seed), name).state for seed in range(20)}

    def test_replies_that_vary_by_themselves_are_no_effect(self):
        for server in (varying(0.1), varying(0.3, variants=1)):
            for name in SAMPLING:
                self.assertNotIn("supported", self.states(server, name, [name]), name)

    def test_replies_that_seldom_vary_do_not_show_a_narrowing(self):
        for name in ("seed", "top_p", "top_k"):
            self.assertEqual(self.states(varying(0.1), name, [name, "temperature"]), {"unknown"}, name)

    def test_a_busy_server_is_not_said_to_ignore_a_setting(self):
        for name in SAMPLING:
            self.assertEqual(self.states(varying(0.1), name), {"supported", "unknown"}, name)

    def test_nor_is_one_whose_seeded_replies_always_part_late(self):
        def words(self, body):
            return Simulated.words(self, body) + [str(self.chance.random())] * ("seed" in body)

        self.assertEqual(self.states(lying(words=words), "seed"), {"unknown"})

    def test_thinking_or_calls_that_come_by_chance_are_no_effect(self):
        def any_tool(self, body):
            return self.chance.choice(["get_weather", "get_time", None])

        for name in ("thinking", "thinking_off"):
            self.assertNotIn("supported", self.states(AT_RANDOM, name), name)
        for name in ("tool_choice", "tool_choice_required"):
            self.assertNotIn("supported", self.states(lying(tool=any_tool), name), name)
