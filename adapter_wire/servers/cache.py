"""What an adapter remembers about its server and that server's models, and until when."""

from __future__ import annotations

from typing import NamedTuple

from ..driver import Plan
from ..faults import Fault, kind_of
from ..features import ModelInfo, Settings
from ..profiles import GENERIC, PROFILES, Profile, checked_profile, hosted_at
from .base import CachedModel, Guard, Identity, is_recent, now
from .identify import BACKENDS, as_recorded, ask_identity, backend_of
from .site import Site

_MOST_MODELS = 256
# How long a version is believed. A server can be upgraded between two calls without either failing.
_IDENTITY_SECONDS = 60.0


class Description(NamedTuple):
    """A server and one of its models, as they have just declared themselves."""

    profile: Profile
    version: str | None
    info: ModelInfo


class ServerCache:
    def __init__(self, site: Site, named: str | Profile) -> None:
        if isinstance(named, Profile):
            self._named: Profile | None = checked_profile(named, BACKENDS)
        elif named == "auto":
            self._named = hosted_at(site.address.host)
        elif isinstance(named, str) and named in PROFILES:
            self._named = PROFILES[named]
        else:
            raise ValueError(f"server: expected auto or one of {', '.join(PROFILES)}, not {named!r}")
        self.site = site
        self._is_auto = named == "auto"
        #: None until the server has said what it is.
        self.identity: Identity | None = None
        #: A proxy that is starting up looks generic too, so that answer is kept only once a call has worked.
        self.has_answered = False
        self._identified_at = now()
        self._models: dict[str, CachedModel] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """A copy remembers nothing: its clock, in another process, may be another one."""
        return ServerCache, (self.site, "auto" if self._is_auto else self._named)

    @property
    def profile(self) -> Profile:
        """The profile as far as it is known now, without asking."""
        identity = self.identity
        return identity.profile if identity else self._named or GENERIC

    def identify(self) -> Plan[Identity]:
        identity = self.identity
        is_dated = identity and identity.version and not self.site.feedback.replayable
        if identity is None or (is_dated and now() - self._identified_at >= _IDENTITY_SECONDS):
            named = self._named
            asking = backend_of(named).confirm_named(self.site, named) if named else ask_identity(self.site)
            identity = self.identity = yield from asking
            self._identified_at = now()
        if identity.profile.was_generic and self._is_auto and self.site.feedback.replayable:
            identity = self.identity = yield from as_recorded(self.site, identity)
        return identity

    def last_known(self, model: str) -> CachedModel | None:
        return self._models.get(model)

    def cached(self, model: str) -> CachedModel | None:
        """What another call has only just looked up."""
        cached = self._models.get(model)
        return (
            cached
            if cached and is_recent(cached.confirmed_at) and not self.site.feedback.replayable
            else None
        )

    def load(self, model: str) -> Plan[CachedModel]:
        identity = yield from self.identify()
        cached, asked_at = self._models.get(model), now()
        info = yield from backend_of(identity.profile).describe(
            self.site, model, cached.info if cached else None
        )
        cached = self._models.get(model)  # a call beside this one may have stored it meanwhile
        if (
            cached
            and (cached.info, cached.identity) == (info, identity)
            and not self.site.feedback.replayable
        ):
            cached.confirmed_at = asked_at
            return cached
        fresh = CachedModel(identity, info, asked_at)
        if len(self._models) >= _MOST_MODELS:
            self._models.clear()
        if info.exists is not False:
            self._models[model] = fresh
        return fresh

    def describe(self, model: str) -> Plan[Description]:
        """Like `load`, but everything is asked afresh, and a missing model raises."""
        self.identity = None
        identity, named = (yield from self.identify()), self._named
        if named and named.lookups and not (named.hosts or identity.version):
            self.identity = Identity(identity.profile, (yield from ask_identity(self.site)).version)
        self._models.pop(model, None)
        cached = yield from self.load(model)
        if cached.info.exists is False:
            raise Fault("model_not_found", f"the server has no model {model!r}; see `adapters models`")
        return Description(cached.profile, cached.version, cached.info)

    def window(self, model: str) -> Plan[int | None]:
        profile, _, info = yield from self.describe(model)
        return (yield from backend_of(profile).window(self.site, model, info))

    def guard(self, cached: CachedModel, api: str, model: str, settings: Settings) -> Guard:
        return backend_of(cached.profile).guard(self.site, cached, api, model, settings)

    def forget(self, model: str, fault: Fault) -> None:
        self._models.pop(model, None)
        may_be_another = kind_of(fault.reason, fault.status) == "connection" or fault.reason in (
            "auth",
            "wrong_path",
        )
        self.reset_identity(may_be_another or backend_of(self.profile).may_be_upgraded(self.profile))

    def reset_identity(self, surely: bool = False) -> None:
        """Ask again next time what the server is: `surely`, or if that was only ever a guess."""
        if surely or (self.profile is GENERIC and not self.has_answered):
            self.identity, self.has_answered = None, False
            self._models.clear()
