"""vLLM, which refuses a request unless the prompt and max_tokens fit its window together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..apis import ANTHROPIC, OPENAI
from ..driver import Plan, ready
from ..faults import Fault
from ..features import ModelInfo
from ..json_text import dig, items_of, positive
from ..messages import Message, Tool
from ..profiles import VLLM, Profile
from ..reply import Reply
from ..transport import HttpRequest
from .base import Backend, Guard, Identity, Signs, TokenCount, models_by_name
from .prompts import openai_prompt
from .site import Site, document_of
from .templates import check_template


class _VllmGuard(Guard):
    def admit(self) -> Plan[None]:
        return check_template(self, self._render)

    def _render(self, turns: Sequence[Message], tools: Sequence[Tool]) -> Plan[str | None]:
        body = openai_prompt(self.model, turns, tools) | {"return_token_strs": True}
        response = yield self._tokenize(body, "template check")
        if response.status == 500:  # a template may fail on made-up turns
            return ""
        return "".join(map(str, items_of(dig(document_of(response), "token_strs")))) or None

    def _tokenize(self, body: dict[str, Any], subject: str) -> HttpRequest:
        """This endpoint has no thinking switch, so the template gets what a chat request would give it."""
        variables = dict(body.get("chat_template_kwargs") or {})
        if (think := self.settings.think) is not None:
            variables.setdefault("enable_thinking", bool(think))
        if effort := body.get("reasoning_effort"):
            variables["reasoning_effort"] = effort
        body = body | {"chat_template_kwargs": variables}
        return self.site.request(f"{self.site.root}/tokenize", body, subject, "check")

    def confirm(self, reply: Reply) -> Plan[None]:
        # Only a field in `extra` can make it cut a prompt.
        self.is_sure = bool(self.cached.info.exists) and "truncate_prompt_tokens" not in (
            self.settings.extra or ()
        )
        return ready(None)

    def count(self, body: dict[str, Any]) -> Plan[TokenCount]:
        window = self.cached.info.context
        if any(message.images for message in self.settings.messages):
            counted = None
        elif self.api == ANTHROPIC:
            request = self.site.request(f"{self.site.chat_path}/count_tokens", body, "token count", "check")
            counted = positive(dig(document_of((yield request)), "input_tokens"))
        else:
            counted = positive(dig(document_of((yield self._tokenize(body, "token count"))), "count"))
        if not counted:
            return (yield from self.count_by_calling(body, window))
        return TokenCount(counted, window, counted < window if window else None)


class Vllm(Backend):
    name = VLLM.name
    guard = _VllmGuard

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        if (yield from signs.owners()) != {"vllm"}:
            return None
        return Identity(VLLM, signs.site.label(dig((yield from signs.follow_up("/version")), "version")))

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        entries = models_by_name((yield from site.look_up("/v1/models")))
        if model not in entries:
            return ModelInfo(exists=False if entries else None)
        # A LoRA has its parent's window.
        base = entries.get(str(dig(entries[model], "parent")), entries[model])
        return ModelInfo(exists=True, context=positive(dig(base, "max_model_len")))

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if "EngineCore encountered an issue" in fault.message:
            fault.reason = "server_error"
        elif fault.reason == "wrong_path" and api == OPENAI and model:  # it has only its model's endpoints
            fault.reason, fault.feature = "unsupported", "model"
            fault.advice = "vLLM chats only with a chat model, and embeds only with an embedding model"
        elif "matryoshka" in fault.message.lower():
            fault.reason, fault.feature = "unsupported", "dimensions"
