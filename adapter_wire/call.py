"""One operation from top to bottom, as a plan that the sync and async sides both run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from .decoder import Readers, StreamDecoder, decode_response
from .driver import Plan
from .faults import Fault, LeftEarly
from .features import UNKNOWN_MODEL, Feature, Offer, Settings
from .json_text import dump_json
from .messages import Message
from .observers import Operation, Outcome
from .profiles import Dialect, Profile
from .reply import Evidence, Reply
from .servers.base import CachedModel, Guard
from .servers.cache import ServerCache
from .transport import HttpRequest

S = TypeVar("S", bound=Settings)
S_contra = TypeVar("S_contra", bound=Settings, contravariant=True)


class Format(Readers, Protocol[S_contra]):
    """All that a call knows of an adapter: three attributes, and the three hooks."""

    name: ClassVar[str]
    carries: ClassVar[frozenset[str]]

    def write(self, model: str, checked: S_contra, dialect: Dialect, stream: bool) -> dict[str, Any]: ...


class Errand:
    """What every operation on a model shares: what is known, what has come back, and how it is told."""

    def __init__(self, api: str, server: ServerCache, path: str, model: str) -> None:
        if not (isinstance(model, str) and model.strip() and model.isprintable()):
            raise ValueError(f"model: expected a model's name, not {model!r}")
        self.api = api
        self.server = server
        self.path = path
        self.model = model
        self.cached: CachedModel | None = None
        self.reply = Reply()
        self.sent: HttpRequest | None = None
        self.history: Sequence[Message] = ()
        self.unchecked: tuple[str, ...] = ()
        self.started = monotonic()

    def operation(self) -> Operation:
        raise NotImplementedError

    @property
    def profile(self) -> Profile:
        return self.cached.profile if self.cached else self.server.profile

    def evidence(self) -> Evidence:
        identity = self.cached or self.server.identity
        return Evidence(
            adapter=self.api,
            server=identity.profile.name if identity else "",
            server_version=identity.version if identity else None,
            digest=self.cached.info.digest if self.cached else None,
            raw_finish=self.reply.finish,
            total_ms=(monotonic() - self.started) * 1000,
            unchecked=self.unchecked,
        )

    def outcome(self, ending: str) -> Outcome:
        return Outcome(ending, self.evidence(), self.reply.model, *self.reply.token_counts())

    def failed(self, fault: Fault, error: Exception) -> None:
        """Tell the transport, and forget whatever the failure casts doubt on."""
        self.server.site.feedback.call_failed(self.api, self.model, self.sent, error)
        if not isinstance(fault, LeftEarly):
            self.server.forget(self.model, fault)


class Call(Errand, Generic[S]):
    """A chat request."""

    def __init__(
        self, format: Format[S], server: ServerCache, path: str, model: str, settings: S, stream: bool
    ) -> None:
        super().__init__(format.name, server, path, model)
        self.format = format
        self.settings = settings
        self.history = settings.messages
        self.features = settings.features
        self.cached = server.cached(model)
        #: Whoever runs the plan of a stream feeds the reply's bytes to this.
        self.decoder = StreamDecoder(format, self.reply) if stream else None

    def operation(self) -> Operation:
        site, stream = self.server.site, self.decoder is not None
        return Operation("chat", self.api, self.model, site.address, stream, self.settings)

    def run(self) -> Plan[None]:
        """Fill `reply` and `unchecked`, or raise."""
        cached = yield from self._look_up()
        offer = self._offer()
        body = self.body(offer)
        guard = self.server.guard(cached, self.api, self.model, self.settings)
        try:
            yield from guard.admit()
            yield from self._exchange(body)
            self._check_model(cached.info.names)
            yield from guard.confirm(self.reply)
        except Fault as fault:
            if fault.reason == "context_overflow" and not fault.context_tokens:
                fault.context_tokens = cached.info.configured_window(self.settings.context_tokens)
            raise
        self.cached = guard.cached  # it may have found the model replaced
        settle(self.profile, self.settings, self.reply)
        self.unchecked = self._unchecked(offer, guard)

    def _look_up(self) -> Plan[CachedModel]:
        features = self.features
        if features and (fault := Offer(self.api, self.format.carries).fault(self.settings, features)):
            raise fault  # no server could change that, so none is asked
        cached = self.cached = self.server.cached(self.model)
        if cached is None or (features and self._needs_fresh_facts()):
            cached = self.cached = yield from self.server.load(self.model)
        return cached

    def _needs_fresh_facts(self) -> bool:
        """A replaced model would ignore some features silently, and may do what it could not."""
        features = self.features
        if Feature.IMAGES in features or Feature.THINK in features:
            return True
        if self.profile.drops_tools and Feature.TOOLS in features:
            return True
        return self._offer().fault(self.settings, features) is not None

    def _offer(self) -> Offer:
        info = self.cached.info if self.cached else UNKNOWN_MODEL
        return self.profile.offer(self.api, self.format.carries, self.model, info)

    def body(self, offer: Offer | None = None) -> dict[str, Any]:
        """What is sent to the server as far as it is known, unless it would not be carried."""
        offer, settings, profile = offer or self._offer(), self.settings, self.profile
        if fault := offer.fault(settings, self.features):
            raise fault
        if settings.stop and offer.info.stops:
            settings = replace(settings, stop=tuple(dict.fromkeys(settings.stop + offer.info.stops)))
        if settings.top_p is None and profile.default_top_p is not None:
            settings = replace(settings, top_p=profile.default_top_p)
        body = self.format.write(self.model, settings, profile.dialect(self.api), self.decoder is not None)
        return _with_extra(body, settings.extra) if settings.extra else body

    def _exchange(self, body: Mapping[str, Any]) -> Plan[None]:
        stream = self.decoder is not None
        self.sent = self.server.site.call(
            self.api,
            self.path,
            dump_json(body).encode(),
            stream=stream,
            reuse=not (stream and self.profile.closes_after_stream),
        )
        response = yield self.sent
        if self.decoder is None or response.status != 200:
            decode_response(response, self.format, self.reply)
        elif self.decoder.fault is not None:
            raise self.decoder.fault

    def _check_model(self, names: Sequence[str]) -> None:
        if names and self.reply.model and self.reply.model not in names:
            raise Fault("model_not_found", f"the server now runs {self.reply.model!r}, not {self.model!r}")

    def _unchecked(self, offer: Offer, guard: Guard) -> tuple[str, ...]:
        profile, settings = self.profile, self.settings
        if profile.obeys and not profile.lookups:  # it rejects whatever it does not obey
            return ()
        names = [] if guard.cached.info.exists else ["model"]
        if settings.think is False and self.reply.thinking:  # some models think whatever they are told
            names.append("think")
        if not (settings.allow_truncation or guard.is_sure):
            names.append("context_overflow")
        if not offer.obeys and settings.temperature is not None:
            names.append("temperature")
        return tuple(dict.fromkeys(names + offer.unchecked(self.features)))


def settle(profile: Profile, settings: Settings | None, reply: Reply) -> None:
    """Drop the counts that this server is known to get wrong."""
    if reply.counts.get("output") == 0 and profile.always_counts and not reply.token_counts()[0]:
        reply.finish, reply.ended = None, False
        reply.counts.clear()
    elif (
        reply.thinking and settings and settings.schema is not None and profile.miscounts_thinking_with_schema
    ):
        reply.counts.clear()


def _with_extra(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(body)
    for name, value in extra.items():
        if name in body and not (isinstance(body[name], dict) and isinstance(value, dict)):
            raise ValueError(f"extra: the request already sets {name!r}; use the ChatRequest field")
        merged[name] = _with_extra(body[name], value) if name in body else value
    return merged
