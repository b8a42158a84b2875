"""OpenAI's own service, also on Azure. It declares nothing about a model, so only its errors can tell."""

from __future__ import annotations

from typing import Any

from ..driver import Plan
from ..faults import Fault
from ..features import ModelInfo, Settings
from ..json_text import dump_json
from ..profiles import HOSTED_OPENAI, Profile
from .base import Backend, Guard, TokenCount

_STRICT_KEYWORDS = frozenset(
    {
        "type",
        "title",
        "description",
        "enum",
        "items",
        "anyOf",
        "properties",
        "required",
        "additionalProperties",
    }
)
# Well inside the service's limits on depth, and on the number and length of names and values.
_STRICT_DEPTH, _STRICT_SIZE = 5, 4000


class _CountingGuard(Guard):
    def count(self, body: dict[str, Any]) -> Plan[TokenCount]:
        return self.count_by_calling(body, None)  # it refuses a prompt that is too long


class HostedOpenAI(Backend):
    name = HOSTED_OPENAI.name
    guard = _CountingGuard

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        schema = settings.schema
        if not ("response_format" in body and schema and schema.get("type") == "object"):
            return
        if len(dump_json(schema)) <= _STRICT_SIZE and _can_be_strict(schema, _STRICT_DEPTH):
            body["response_format"]["json_schema"]["strict"] = True  # or it is only a hint

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if fault.reason != "unsupported" or fault.status is None:
            return
        if "/v1/responses" in fault.message:
            fault.advice = (
                "on this format tools work only with think=False, on a model that can stop thinking"
            )
        elif fault.feature in ("think", "temperature") and "Unsupported value" in fault.message:
            fault.advice = (
                "a model that thinks needs temperature=None, and think=None or a level that it lists"
            )


def _can_be_strict(schema: Any, depth: int) -> bool:
    """Whether strict mode takes it as it is: every object closed, with every property required."""
    if type(schema) is not dict or not depth or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if "anyOf" in schema:
        is_alone = schema.keys() <= {"anyOf", "title", "description"}
        return is_alone and all(_can_be_strict(each, depth - 1) for each in schema["anyOf"])
    kind = schema.get("type")
    if kind == "array":
        return _can_be_strict(schema.get("items"), depth - 1)
    if kind != "object":
        return kind in ("string", "number", "integer", "boolean", "null")
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(
        properties
    )
    return (
        bool(properties)
        and is_closed
        and all(_can_be_strict(each, depth - 1) for each in properties.values())
    )
