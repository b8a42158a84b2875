"""Anthropic's own service, whose models declare which kinds of thinking they take."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from ..apis import ANTHROPIC
from ..driver import Plan
from ..features import UNKNOWN_MODEL, Feature, ModelInfo, Settings
from ..json_text import dig, positive
from ..profiles import HOSTED_ANTHROPIC
from ..server_errors import read_error
from .base import Backend, Guard, TokenCount
from .site import Site, document_of

_KINDS = ("adaptive", "enabled", "disabled", "between_tools")
_COUNTED = ("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config")
_LEVELS = ("low", "medium", "high", "max")
_SAMPLING = (Feature.TEMPERATURE, Feature.TOP_P, Feature.TOP_K)


class _CountingGuard(Guard):
    def count(self, body: dict[str, Any]) -> Plan[TokenCount]:
        window = self.cached.info.context
        if self.api != ANTHROPIC:
            return (yield from self.count_by_calling(body, window))
        prompt = {name: body[name] for name in _COUNTED if name in body}  # it rejects the other fields
        response = yield self.site.request(
            f"{self.site.chat_path}/count_tokens", prompt, "token count", "check"
        )
        if response.status != 200:
            raise read_error(response.status, response.body, response.headers)
        counted = positive(dig(document_of(response), "input_tokens"))
        return TokenCount(counted, window, counted <= window if counted and window else None)


class HostedAnthropic(Backend):
    name = HOSTED_ANTHROPIC.name
    guard = _CountingGuard

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        if before is not None and not site.feedback.replayable:  # what a model takes never changes
            return before
        request = site.request(site.path_of(f"/v1/models/{quote(model, safe='')}"), subject="model")
        entry = document_of((yield request))
        declared = dig(entry, "capabilities")

        def has(*path: str) -> bool | None:
            return flag if type(flag := dig(declared, *path, "supported")) is bool else None

        kinds = tuple(kind for kind in _KINDS if has("thinking", "types", kind))
        if not kinds:
            return UNKNOWN_MODEL
        is_adaptive = "adaptive" in kinds
        supports = {
            Feature.IMAGES: has("image_input"),
            Feature.SCHEMA: has("structured_outputs"),
            Feature.THINK: has("thinking"),
            Feature.THINK_LEVEL: has("effort") if is_adaptive else has("thinking"),
            Feature.THINK_OFF: "disabled" in kinds or "between_tools" in kinds,
        }
        if is_adaptive and "enabled" not in kinds:  # the models that lost budgets lost these with them
            supports |= dict.fromkeys(_SAMPLING, False)
        return ModelInfo(
            supports={feature: able for feature, able in supports.items() if able is not None},
            think_levels=tuple(level for level in _LEVELS if is_adaptive and has("effort", level)),
            think_kinds=kinds,
            exempt=(Feature.THINK_SMALL_LIMIT,) if is_adaptive else (),
            context=positive(dig(entry, "max_input_tokens")),
        )

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        if api != ANTHROPIC:
            return
        if settings.think and "adaptive" in info.think_kinds:
            body["thinking"] = {"type": "adaptive", "display": "summarized"}  # newer models show none unasked
            if settings.think is not True:
                body.setdefault("output_config", {})["effort"] = settings.think
        elif (
            settings.think is False
            and "between_tools" in info.think_kinds
            and "disabled" not in info.think_kinds
        ):
            body["thinking"] = {"type": "between_tools"}
