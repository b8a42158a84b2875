"""llama-server, alone or as a router."""

from __future__ import annotations

import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from ..apis import ANTHROPIC, OPENAI
from ..driver import Plan, ready
from ..faults import Fault
from ..features import Feature, ModelInfo, Settings
from ..json_text import dig, dump_json, items_of, positive, text_of
from ..messages import Message, Tool
from ..profiles import LLAMA_CPP, Profile
from ..reply import Reply
from ..transport import HttpResponse
from .base import Backend, Guard, Identity, Signs, TokenCount, check_fit, models_by_name
from .prompts import openai_prompt
from .site import Site, document_of
from .templates import check_template

# It has no flag for thinking, but a template that can think has to spell one of these.
_THINKING_MARKS = ("think", "reasoning", "<|channel|>")


class _LlamaGuard(Guard):
    """It refuses a long prompt, but under --context-shift it drops the prompt's start while it answers."""

    def admit(self) -> Plan[None]:
        return check_template(self, self._render)

    def _render(self, turns: Sequence[Message], tools: Sequence[Tool]) -> Plan[str | None]:
        body = openai_prompt(self.model, turns, tools)
        if self.settings.think is not None:
            body["chat_template_kwargs"] = {"enable_thinking": bool(self.settings.think)}
        response = yield self.site.request(
            f"{self.site.root}/apply-template", body, "template check", "check"
        )
        if response.status == 500:  # a template may fail on made-up turns
            return ""
        return text_of(dig(document_of(response), "prompt"))

    def confirm(self, reply: Reply) -> Plan[None]:
        window = self.cached.info.configured_window(self.settings.context_tokens)
        read, written = reply.token_counts()
        if window and (reply.finish or reply.ended):
            self.is_sure = read is not None and written is not None and read + written <= window
            if not self.settings.allow_truncation:
                check_fit(read, written, window)
        return ready(None)

    def count(self, body: dict[str, Any]) -> Plan[TokenCount]:
        window, counted = self.cached.info.configured_window(), None
        if not any(message.images for message in self.settings.messages):  # its counting leaves them out
            if self.api == ANTHROPIC:
                counted = positive(
                    dig((yield from self._ask("/v1/messages/count_tokens", body)), "input_tokens")
                )
            elif self.api == OPENAI and (
                prompt := dig((yield from self._ask("/apply-template", body)), "prompt")
            ):
                split = yield from self._ask(
                    "/tokenize", {"model": self.model, "content": prompt, "add_special": True}
                )
                counted = len(items_of(dig(split, "tokens")))
        if not counted:
            return (yield from self.count_by_calling(body, window))
        # It refuses a prompt that fills the window to the last token.
        return TokenCount(counted, window, counted < window if window else None)

    def _ask(self, path: str, body: dict[str, Any]) -> Plan[Any]:
        return document_of((yield self.site.request(self.site.root + path, body, "token count", "check")))


class LlamaCpp(Backend):
    name = LLAMA_CPP.name
    guard = _LlamaGuard
    own_look_up = "props"

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        if (yield from signs.response("/api/version")).headers.get("server") == "llama.cpp":
            return Identity(LLAMA_CPP)
        owner = dig((yield from signs.document("/v1/models")), "data", 0, "owned_by")
        return Identity(LLAMA_CPP) if owner == "llamacpp" else None

    def sign_replies(self, version: str) -> dict[str, HttpResponse]:
        return {"/api/version": HttpResponse(404, {"server": "llama.cpp"}, b"")}

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        entries = models_by_name((yield from site.look_up("/v1/models")))
        if entries and model not in entries:
            raise Fault(
                "model_not_found", f"llama-server does not serve {model!r}; it has {', '.join(entries)}"
            )
        props = yield from site.look_up("/props")
        if dig(props, "role") == "router":
            props = yield from site.look_up(f"/props?model={quote(model, safe='')}")
            if not dig(
                entries.get(model), "meta"
            ):  # it is listed only once the model is loaded, as it now is
                entries = models_by_name((yield from site.look_up("/v1/models")))
        template, meta = text_of(dig(props, "chat_template")), dig(entries.get(model), "meta")
        thinks = template and any(mark in template.lower() for mark in _THINKING_MARKS)
        supports = {
            Feature.TOOLS: dig(props, "chat_template_caps", "supports_tools"),
            Feature.IMAGES: dig(props, "modalities", "vision"),
            Feature.THINK: thinks,
            Feature.THINK_LEVEL: thinks,  # as a budget, which the server enforces for any template
        }
        # Newer builds give an effort to the template, and read WebP with their video decoder.
        efforts = items_of(dig(props, "chat_template_caps", "reasoning_effort_levels"))
        levels = tuple(level for level in efforts if type(level) is str and level != "none")
        lifted = {Feature.THINK_LEVEL: levels, Feature.IMAGES_WEBP: dig(props, "modalities", "video")}
        return ModelInfo(
            think_levels=levels,
            exempt=tuple(feature for feature, sign in lifted.items() if sign),
            exists=True if entries else None,
            digest=_fingerprint(text_of(dig(props, "model_path")), meta, template),
            supports={feature: able for feature, able in supports.items() if type(able) is bool},
            context=positive(dig(props, "default_generation_settings", "n_ctx") or dig(meta, "n_ctx")),
            size=positive(dig(meta, "size")),
            names=tuple(entries),
            server_version=site.label(dig(props, "build_info")),
        )

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        if settings.think is True and info.think_levels:  # the template may reject the usual one
            body.pop("reasoning_effort", None)

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if "too large to process" in fault.message or "larger than the max context size" in fault.message:
            fault.reason = "context_overflow"
        elif "Context size has been exceeded" in fault.message:
            # A prompt that is too long on its own is refused at once, in other words.
            fault.reason, fault.prompt_tokens, fault.context_tokens = "unavailable", None, None
            fault.advice = (
                "the context is shared, and other requests filled it; try again, or send fewer at once"
            )
        elif "does not support embeddings" in fault.message or "Pooling type 'none'" in fault.message:
            fault.reason, fault.feature = "unsupported", "embed"
            fault.message = fault.message.partition(". Start it with")[0]
            fault.advice = "start llama-server with an embedding model and --embeddings"


def _fingerprint(path: str | None, meta: Any, template: str | None) -> str | None:
    """It has no digest. The file's name and size, its shape and the template stand in."""
    if not (path and template):
        return None
    shape = [positive(dig(meta, key)) for key in ("size", "n_params", "n_vocab", "n_embd", "n_ctx_train")]
    described = dump_json([re.split(r"[/\\]", path)[-1], shape, template])
    return "fingerprint:" + sha256(described.encode()).hexdigest()[:32]
