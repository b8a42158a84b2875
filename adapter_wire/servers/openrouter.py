"""OpenRouter, which can take the middle out of a long prompt."""

from __future__ import annotations

from typing import Any

from ..apis import OPENAI
from ..features import ModelInfo, Settings
from ..profiles import OPENROUTER
from .base import Backend


class OpenRouter(Backend):
    name = OPENROUTER.name

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        if api == OPENAI and not settings.allow_truncation and "plugins" not in (settings.extra or ()):
            body["plugins"] = [{"id": "context-compression", "enabled": False}]
