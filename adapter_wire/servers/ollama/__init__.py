"""Ollama: how it is recognised and how its errors are worded. Its look-ups and guard are beside this."""

from __future__ import annotations

import re
from contextlib import suppress

from ...driver import Plan
from ...explain import usual_advice
from ...faults import Fault
from ...features import ModelInfo
from ...json_text import dig, dump_json
from ...profiles import OLD_OLLAMAS, OLLAMA, Profile
from ...transport import HttpResponse
from ..base import Backend, Identity, Signs
from ..site import Site
from .lookups import describe, loaded_windows
from .window import WindowGuard

_RELEASE = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})")


class Ollama(Backend):
    name = OLLAMA.name
    guard = WindowGuard
    tells_chat_models = True
    own_look_up = "show"

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        version = yield from signs.version()
        if not _RELEASE.match(version):
            return None
        profile = self.profile_at(OLLAMA, version)
        # Other programs have a low version number there too, and an old Ollama is refused long prompts.
        if (
            profile.cuts_prompts == "always"
            and type(dig((yield from signs.document("/api/tags")), "models")) is not list
        ):
            return None
        return Identity(profile, signs.site.label(version))

    def version_reply(self, version: str | None) -> HttpResponse:
        return HttpResponse(200, {}, dump_json({"version": version}).encode())

    def profile_at(self, profile: Profile, version: str) -> Profile:
        found = _RELEASE.match(version)
        release = tuple(map(int, found.groups())) if found else ()
        if not any(release):  # a build from source calls itself 0.0.0
            return profile
        return next((older for before, older in OLD_OLLAMAS if release < before), profile)

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        return describe(site, model, before)

    def running_window(self, site: Site, model: str, info: ModelInfo) -> Plan[int | None]:
        with suppress(Fault):
            loaded = loaded_windows((yield from site.look_up("/api/ps")), model, info)
            return max(filter(None, loaded or ()), default=None)
        return None

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        super().reword(fault, profile, api, model)
        if fault.reason == "context_overflow":
            fault.advice = "shorten the prompt, use a larger context, or pass allow_truncation=True"
        elif fault.reason == "model_not_found" and model:
            fault.advice = f"run `ollama pull {model}`, or {usual_advice(fault)}"

    def may_be_upgraded(self, profile: Profile) -> bool:
        return profile.cuts_prompts == "always"
