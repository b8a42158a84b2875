"""The LiteLLM proxy. Nothing that it lists is the upstream server's own word, so nothing is taken from it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..driver import Plan
from ..faults import Fault
from ..json_text import dig, items_of
from ..profiles import LITELLM, Profile
from .base import Backend, Identity, Signs

# The date that it gives every model, in its OpenAI and its Anthropic listing.
_CREATED = (1677610602, "2023-02-28T18:56:42Z")


class LiteLlm(Backend):
    name = LITELLM.name

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        entries = items_of(dig((yield from signs.document("/v1/models")), "data"))
        if not entries or any(
            (dig(each, "created") or dig(each, "created_at")) not in _CREATED for each in entries
        ):
            return None
        if (yield from signs.follow_up("/health/liveliness")) != "I'm alive!":
            return None
        version = None
        with suppress(Fault):  # this fails while its database is down, though calls may work
            version = dig((yield from signs.follow_up("/health/readiness/details")), "litellm_version")
        return Identity(LITELLM, signs.site.label(version))

    def embedding_request(
        self, api: str, model: str, texts: Sequence[str], may_cut: bool
    ) -> tuple[str, dict[str, Any]]:
        path, body = super().embedding_request(api, model, texts, may_cut)
        body.pop("encoding_format", None)  # it rejects that for providers that lack it
        return path, body

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if fault.reason == "invalid_request" and "Got unexpected response from" in fault.message:
            fault.reason = "server_error"  # the upstream server failed while it answered
