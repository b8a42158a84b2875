"""Real chat templates: the turns that they leave out, and a seeded sweep for cuts that go unnoticed.

ADAPTER_SWEEP="SEED CALLS" runs another or a longer sweep.
"""

import json
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from adapters import AdapterError, ChatRequest
from lab import servers
from tests.support.live import APIS, NATIVE, PLAIN, LiveCase, on_llama_server, on_ollama

BRIEFED = ChatRequest([("system", "Be brief."), ("user", "Say hello.")], 2)
SERVER_WINDOW = 200
TEXTS = ("7", " cat", "龘", "Some words, and more. ", "\n- x", "é")


def text_of(rng, most):
    piece = rng.choice(TEXTS)
    return "Say" + piece * (rng.randrange(most) // len(piece.encode()))


def model_of(rng):
    """Fields for /api/create. A role may be wordy or printed again, and the model may have its own turns."""
    words = "Answer well and be kind. "
    user, assistant = (
        words * rng.choice([0, 0, 1, 8]) + "{{ .Content }}" * rng.choice([1, 1, 1, 3]) for _ in range(2)
    )
    turn = f'{{{{ if eq .Role "assistant" }}}}{assistant}{{{{ else }}}}{user}{{{{ end }}}}'
    template = rng.choice(
        [
            "{{ range .Messages }}<|im_start|>{{ .Role }}\n"
            + turn
            + "<|im_end|>\n{{ end }}<|im_start|>assistant\n",
            "{{ .System }}\nUser: " + words * rng.randrange(6) + "{{ .Prompt }}\nAssistant: {{ .Response }}",
        ]
    )
    fields = {"template": template}
    if rng.random() < 0.75:
        fields["parameters"] = {"num_ctx": rng.choice([48, 100, 256, 300, 512, rng.randrange(32, 700)])}
    if rng.random() < 0.3:
        fields["system"] = words * rng.randrange(1, 20)
    if rng.random() < 0.2:
        fields["messages"] = [{"role": role, "content": text_of(rng, 150)} for role in ("user", "assistant")]
    return fields


def turns_of(rng, window):
    roles = ["system"] * (rng.random() < 0.3) + ["user", "assistant"] * rng.choice([0, 0, 1, 1, 3]) + ["user"]
    return [
        {"role": role, "content": text_of(rng, rng.choice([8, 8, window // 4, window, 2 * window]))}
        for role in roles
    ]


@on_ollama
class OllamaTemplates(LiveCase):
    def setUp(self):
        self.url = self.own_ollama(OLLAMA_CONTEXT_LENGTH=str(SERVER_WINDOW)).url

    def test_one_with_no_place_for_the_system_text(self):
        for template in (
            "{{ .Prompt }}",
            '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}{{ end }}{{ end }}',
        ):
            self.create(self.url, "deaf", PLAIN, template=template)
            for api in APIS:
                with self.subTest(api, template=template):
                    self.assert_refused(api, "deaf", BRIEFED, "messages", self.url)

    def whole_count(self, turns):
        """The server's own count when it may not cut, or None if the prompt does not fit."""
        body = {
            "model": "app",
            "messages": turns,
            "stream": False,
            "truncate": False,
            "options": {"num_predict": 1},
        }
        response = self.adapter(NATIVE, self.url).send("/api/chat", body)
        if response.status == 400 and b"context length" in response.body:
            return None
        return json.loads(response.body)["prompt_eval_count"]

    def test_a_sweep_misses_no_cut_and_refuses_no_whole_prompt(self):
        seed, calls = map(int, os.environ.get("ADAPTER_SWEEP", "1 60").split())
        rng, seen = random.Random(seed), Counter()
        adapters = [
            self.watched(api, self.url) for api in APIS
        ]  # each lives through every change of the model
        for number in range(calls):
            if number == 0 or rng.random() < 0.15:
                fields = model_of(rng)
                self.create(self.url, "app", PLAIN, **fields)
                window = fields.get("parameters", {}).get("num_ctx", SERVER_WINDOW)
            (adapter, wire), turns = rng.choice(adapters), turns_of(rng, window)
            wire.requests.clear()
            try:
                result = adapter.complete("app", ChatRequest(turns, 1))
                ending = result.input_tokens, result.evidence.unchecked
            except AdapterError as error:
                ending = error.reason
            whole = self.whole_count(turns)
            # One token may be blank. A prompt that fills the window leaves the reply no room.
            allowed = ["context_overflow"] if whole in (None, window) else [(whole, ()), "empty"]
            with self.subTest(number, api=adapter.name, fields=fields, turns=turns):
                self.assertIn(ending, allowed)
            seen["too long" if whole is None else "whole"] += 1
            seen["whole, on /v1, with no check"] += bool(whole and adapter.name != NATIVE and not wire.checks)
        print(f"seed {seed}: {dict(seen)}", file=sys.stderr)
        self.assertGreater(min(seen["too long"], seen["whole"]), calls // 6)


@on_llama_server
class LlamaServerTemplates(LiveCase):
    def test_one_with_no_place_for_the_assistants_turns(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "deaf.jinja"
        path.write_text(
            "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}\n{% endif %}{% endfor %}Say:"
        )
        url = self.enterContext(
            servers.llama_server(*servers.SMALL_FLAGS, "--jinja", "--chat-template-file", str(path))
        ).url
        request = ChatRequest([("user", "Hi"), ("assistant", "Hello."), ("user", "Again.")], 2)
        for api in APIS:
            self.assert_refused(api, "smollm2-135m-ctx256", request, "messages", url)
