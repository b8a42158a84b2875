"""The server of llama-cpp-python, which runs one request at a time and answers for any model's name."""

from __future__ import annotations

from typing import Any

from ..driver import Plan, ready
from ..faults import Fault
from ..features import ModelInfo, Settings
from ..json_text import dig
from ..profiles import LLAMA_CPP_PYTHON, Profile
from ..reply import Reply
from .base import Backend, Guard, Identity, Signs, TokenCount, models_by_name
from .site import Site

_CUT_STREAM = (
    "it ends a stream when another request comes, unless it is started with --interrupt_requests false, "
    "and sends an empty one for a prompt that is too long"
)


class _RefusingGuard(Guard):
    """It refuses a long prompt, and ends a reply at the window."""

    def confirm(self, reply: Reply) -> Plan[None]:
        self.is_sure = bool(self.cached.info.exists)
        return ready(None)

    def count(self, body: dict[str, Any]) -> Plan[TokenCount]:
        return self.count_by_calling(body, None)


class LlamaCppPython(Backend):
    name = LLAMA_CPP_PYTHON.name
    guard = _RefusingGuard

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        if (yield from signs.owners()) != {"me"}:
            return None
        about = dig((yield from signs.follow_up("/openapi.json")), "info")
        if "llama.cpp Python API" not in str(dig(about, "title")):
            return None
        return Identity(LLAMA_CPP_PYTHON, signs.site.label(dig(about, "version")))

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        names = models_by_name((yield from site.look_up("/v1/models")))
        if names and model not in names:
            raise Fault("model_not_found", f"the server does not serve {model!r}; it has {', '.join(names)}")
        return ModelInfo(exists=True if names else None)

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        if "response_format" in body:
            body["response_format"] = {"type": "json_object", "schema": settings.schema}

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if fault.reason == "incomplete" and "marked its end" in fault.message:
            fault.advice = _CUT_STREAM
        elif 'can only concatenate str (not "list")' in fault.message:  # a template that takes only text
            fault.reason, fault.feature, fault.advice = (
                "unsupported",
                "images",
                "choose a model that takes images",
            )
        elif "embedding=True" in fault.message:
            fault.reason, fault.feature, fault.advice = (
                "unsupported",
                "embed",
                "start it with --embedding true",
            )
