"""`transformers serve`, which takes most sampling settings only inside a `generation_config`."""

from __future__ import annotations

from typing import Any

from ..driver import Plan
from ..faults import Fault
from ..features import ModelInfo, Settings
from ..json_text import dig, dump_json
from ..profiles import TRANSFORMERS, Profile
from .base import Backend, Identity, Signs

_OWN_PATHS = ("/v1/chat/completions", "/load_model", "/reset")
_IN_CONFIG = ("top_k", "min_p", "repetition_penalty")


class TransformersServe(Backend):
    name = TRANSFORMERS.name

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        entries = dig((yield from signs.document("/v1/models")), "data")
        is_uvicorn = (yield from signs.response("/v1/models")).headers.get("server") == "uvicorn"
        if not (is_uvicorn and (entries == [] or dig(entries, 0, "status", "value"))):
            return None
        paths = dig((yield from signs.follow_up("/openapi.json")), "paths")
        return Identity(TRANSFORMERS) if all(dig(paths, path) for path in _OWN_PATHS) else None

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        config = {name: body.pop(name) for name in _IN_CONFIG if name in body}
        if settings.repeat_penalty is not None:
            config["repetition_penalty"] = float(settings.repeat_penalty)  # it rejects a whole number
        if settings.temperature:  # else only a model that samples by default would heed it
            config["do_sample"] = True
        if config and "generation_config" not in (settings.extra or ()):
            body["generation_config"] = dump_json(config)
        elif config.keys() - {"do_sample"}:
            raise ValueError("extra: the request already sets 'generation_config'; use the ChatRequest field")

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if "is pinned to" in fault.message:
            fault.reason = "model_not_found"
        elif fault.message == "HTTP 500: Internal Server Error":
            fault.advice = "it says no more than this for a model that it cannot find; see its log"
