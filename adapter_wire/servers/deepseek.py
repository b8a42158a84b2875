"""DeepSeek's own service, which thinks by default and has a switch of its own."""

from __future__ import annotations

from typing import Any

from ..apis import OPENAI
from ..driver import Plan, ready
from ..features import ModelInfo, Settings
from ..profiles import DEEPSEEK
from .base import Backend
from .site import Site


class DeepSeek(Backend):
    name = DEEPSEEK.name

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        return ready(ModelInfo(think_levels=("low", "high", "max")))  # it would make medium high

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        if api == OPENAI and settings.think is not None:
            body["thinking"] = {"type": "enabled" if settings.think else "disabled"}
