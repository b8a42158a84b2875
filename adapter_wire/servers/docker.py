"""Docker Model Runner, which imitates a part of Ollama's API."""

from __future__ import annotations

from typing import Any

from ..apis import NATIVE
from ..driver import Plan
from ..features import ModelInfo, Settings
from ..json_text import dump_json
from ..profiles import DOCKER
from ..transport import HttpResponse
from .base import Backend, Identity, Signs

# A constant, not the release of an old Ollama.
_VERSION = "0.1.0"
_MOUNTS = ("/engines", "/anthropic")


class DockerModelRunner(Backend):
    name = DOCKER.name

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        if signs.site.root.startswith(_MOUNTS) and (yield from signs.version(root="")) == _VERSION:
            return Identity(DOCKER)
        return Identity(DOCKER) if (yield from signs.version()) == _VERSION else None

    def sign_replies(self, version: str) -> dict[str, HttpResponse]:
        return {"/api/version": HttpResponse(200, {}, dump_json({"version": _VERSION}).encode())}

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        if api == NATIVE:  # any value would replace the model's stored settings, for every client
            body.pop("think", None)
