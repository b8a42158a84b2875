"""Ollama: how it is recognised and how its errors are worded. Its look-ups and guard are beside this."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...apis import NATIVE
from ...driver import Plan, ready
from ...explain import usual_advice
from ...faults import Fault
from ...features import ModelInfo
from ...json_text import dig, dump_json, items_of
from ...profiles import OLLAMA, OLLAMA_ONLY_V1, OLLAMA_RELEASES, Profile
from ...transport import HttpResponse
from ..base import Backend, Guard, Identity, Signs
from ..site import Site
from .guard import OllamaGuard
from .lookups import describe, is_cloud_name, loaded_windows
from .only_v1 import RenderGuard

_RELEASE = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})")


class _AnyOllama(Backend):
    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if "returned invalid tool call arguments" in fault.message:
            is_cut = "unexpected end of JSON input" in fault.message
            fault.reason, fault.advice = (
                ("incomplete", "raise max_tokens") if is_cut else ("invalid_output", "")
            )
        elif fault.reason == "context_overflow" and fault.advice is None:
            fault.advice = "shorten the prompt, use a larger context, or pass allow_truncation=True"
        elif fault.reason == "model_not_found" and model:
            fault.advice = f"run `ollama pull {model}`, or {usual_advice(fault)}"


class Ollama(_AnyOllama):
    name = OLLAMA.name
    guard: type[Guard] = OllamaGuard
    tells_chat_models = True
    own_look_up = "show"

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        version = yield from signs.version()
        if not _RELEASE.match(version):
            return None
        listing = yield from signs.document("/api/tags")  # other programs have a version there too
        if type(dig(listing, "models")) is not list and listing != {"models": None}:
            return None
        return Identity(self.profile_at(OLLAMA, version), signs.site.label(version))

    def sign_replies(self, version: str) -> dict[str, HttpResponse]:
        return {
            "/api/version": HttpResponse(200, {}, dump_json({"version": version}).encode()),
            "/api/tags": HttpResponse(200, {}, b'{"models":null}'),
        }

    def confirm_named(self, site: Site, profile: Profile) -> Plan[Identity]:
        """The name does not say which release it is, and an old one cuts prompts whatever it is told."""
        version = yield from Signs(site).version()
        release = self.profile_at(OLLAMA, version)
        if profile != OLLAMA:
            release = profile._replace(
                cuts_prompts=release.cuts_prompts,
                window_step=release.window_step,
                omits_cached_tokens=release.omits_cached_tokens,
                uncounted_marks=release.uncounted_marks,
            )
        return Identity(release, site.label(version))

    def profile_at(self, profile: Profile, version: str) -> Profile:
        found = _RELEASE.match(version)
        release = tuple(map(int, found.groups())) if found else ()
        if not any(release):  # a build from source calls itself 0.0.0
            return profile
        return next(each for since, each in OLLAMA_RELEASES if release >= since)

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        return describe(site, model, before)

    def embedding_request(
        self, api: str, model: str, texts: Sequence[str], may_cut: bool
    ) -> tuple[str, dict[str, Any]]:
        return super().embedding_request(NATIVE, model, texts, may_cut)  # /v1 always cuts a long text

    def running_window(self, site: Site, model: str, info: ModelInfo) -> Plan[int | None]:
        with suppress(Fault):
            loaded = loaded_windows((yield from site.look_up("/api/ps")), model, info)
            return max(filter(None, loaded or ()), default=None)
        return None

    def may_be_upgraded(self, profile: Profile) -> bool:
        return profile.cuts_prompts == "always"


class OllamaOnlyV1(_AnyOllama):
    name = OLLAMA_ONLY_V1.name
    guard = RenderGuard

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        for entry in items_of(dig((yield from signs.document("/v1/models")), "data")):
            if dig(entry, "owned_by") == "library" and ":" in str(dig(entry, "id")):
                return Identity(OLLAMA_ONLY_V1)
        return None

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        return ready(ModelInfo(remote=is_cloud_name(model)))
