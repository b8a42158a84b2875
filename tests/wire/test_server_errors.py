"""Scripted error bodies in the words of other servers, and the reason and advice that each gets."""

import json

from adapter_wire.explain import explained
from adapter_wire.faults import Fault
from tests.support.rules import OPENAI, Rules, offline

VLLM = "maximum context length is 1536 tokens. However, you requested 1024 output tokens and your prompt"


def parse(status, error):
    return offline(OPENAI).parse(status, json.dumps({"error": error}))


class Wording(Rules):
    def test_each_overflow_is_recognised_with_the_sizes_that_it_states_exactly(self):
        for message, sizes in (
            ("Cannot truncate prompt with n_keep (4270) >= n_ctx (4096)", (None, 4096)),
            (
                "Trying to keep the first 900 tokens. The model is loaded with context length of only 512",
                (None, 512),
            ),
            ("The input token count (900) exceeds the maximum number of tokens allowed (512).", (900, 512)),
            ("The decoder prompt (length 900) is longer than the maximum model length of 512.", (900, 512)),
            ("The prompt has 8443 tokens, but the model takes at most 8192", (8443, 8192)),
            ({"message": "Too long.", "type": "too_many_prompt_tokens"}, (None, None)),
            (f"{VLLM} contains 9000 characters (more than 8000 characters)", (None, 1536)),
            (f"{VLLM} contains at least 513 input tokens", (None, 1536)),
            (f"{VLLM} contains 1536 input tokens", (1536, 1536)),
        ):
            error = self.assert_fails("http/context_overflow", parse, 400, message)
            self.assertEqual((error.prompt_tokens, error.context_tokens), sizes, message)
            self.assert_says(error, "shorten the prompt")

    def test_a_prompt_that_fits_without_the_limit_gets_the_largest_limit_that_would_do(self):
        for message in (
            f"{VLLM} contains 600 input tokens",
            "maximum context length is 1536 tokens. However, you requested 1624 tokens "
            "(600 in the messages, 1024 in the completion)",
            "input length and `max_tokens` exceed context limit: 600 + 1024 > 1536",
            "'max_tokens' or 'max_completion_tokens' is too large: 1024. This model's maximum context "
            "length is 1536 tokens and your request has 600 input tokens",
        ):
            error = self.assert_fails("http/context_overflow", parse, 400, message)
            self.assertEqual((error.feature, error.prompt_tokens), ("max_tokens", 600))
            self.assert_says(error, "the prompt fits, but not with max_tokens: set max_tokens to 936 or less")

    def test_each_missing_model_is_recognised(self):
        for status, error in (
            (404, "models/m is not found for API version v1beta"),
            (404, {"code": "DeploymentNotFound", "message": "No such deployment."}),
            (400, "m is not a valid model ID"),
            (400, {"type": "invalid_model", "message": "Invalid model: m"}),
            (400, "Model Not Exist"),
            (400, "/chat/completions: Invalid model name passed in model=m."),
        ):
            self.assert_fails("model_not_found/model_not_found", parse, status, error)
        self.assert_fails("http/wrong_path", parse, 404, "/v2/models/m is not found")

    def test_a_rejection_names_the_field_that_the_caller_can_change(self):
        for message, feature in (
            ('"auto" tool choice requires --enable-auto-tool-choice to be set', "tools"),
            ('tool_choice="required" requires --tool-call-parser to be set', "tool_choice"),
            ("m is not a multimodal model", "images"),
            ("This response_format type is unavailable now", "schema"),
            ("Reasoning is mandatory for this endpoint and cannot be disabled.", "think"),
        ):
            self.assertEqual(
                self.assert_fails("unsupported/unsupported", parse, 400, message).feature, feature
            )

    def test_a_routers_error_shows_its_providers_cause_and_is_classed_by_it(self):
        cause = "prompt is too long: 300 tokens > 256 maximum"
        for raw in (cause, {"error": {"message": cause}}, json.dumps({"error": {"message": cause}})):
            routed = {"message": "Provider returned error", "metadata": {"raw": raw}}
            error = self.assert_fails("http/context_overflow", parse, 400, routed)
            self.assert_says(error, f"Provider returned error: {cause}")

    def test_ollama_is_named_only_for_its_port_or_its_api_on_this_machine(self):
        for url, is_named in (
            ("http://127.0.0.1:11434/v1/chat/completions", True),
            ("http://localhost:9000/api/chat", True),
            ("http://127.0.0.1:8000/v1/chat/completions", False),
            ("http://gpu-box:11434/api/chat", False),
            ("https://example.com/v1/messages", False),
        ):
            message = explained(Fault("unreachable", "refused"), (), url).message
            self.assertEqual("ollama serve" in message, is_named, url)
