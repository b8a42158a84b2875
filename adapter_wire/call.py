"""One operation from top to bottom, as a plan that the sync and async sides both run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from .apis import ANTHROPIC
from .conversation import refuse_blank_turns, refuse_foreign_blocks
from .decoder import Readers, StreamDecoder, decode_response
from .driver import Plan
from .faults import Fault
from .features import UNKNOWN_MODEL, Feature, Offer, Settings, refused
from .messages import Message
from .observers import Operation, Outcome
from .profiles import Dialect, Profile
from .proof import check_input_count, settle, unchecked
from .reply import Evidence, Reply
from .schemas import with_reduced_schemas
from .server_errors import features_named
from .servers.base import CachedModel, Guard
from .servers.cache import ServerCache
from .servers.identify import backend_of
from .stops import StopCutter
from .transport import HttpRequest

_PLAIN_FEATURES = frozenset({Feature.TEMPERATURE, Feature.THINK_OFF})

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

    def look_up(self, may_share: bool = False) -> Plan[CachedModel]:
        """What the server declares now. It raises if the model would take the prompt off the machine."""
        cached = self.cached = self.server.cached(self.model) if may_share else None
        if cached is None:
            cached = self.cached = yield from self.server.load(self.model)
        if cached.info.remote and not self.server.site.allow_remote:
            fix = "to send prompts there, pass allow_remote=True (--allow-remote, or ADAPTER_ALLOW_REMOTE=1)"
            raise refused("model", f"the server would pass {self.model} on to a cloud service; {fix}")
        return cached

    @property
    def profile(self) -> Profile:
        return self.cached.profile if self.cached else self.server.profile

    def check_model(self) -> None:
        names = self.cached.info.names if self.cached else ()
        if names and self.reply.model and self.reply.model not in names:
            raise Fault("model_not_found", f"the server now runs {self.reply.model!r}, not {self.model!r}")

    def evidence(self) -> Evidence:
        identity = self.cached or self.server.identity
        return self.reply.evidence(
            self.api,
            identity.profile.name if identity else "",
            version=identity.version if identity else None,
            digest=self.cached.info.digest if self.cached else None,
            started=self.started,
            unchecked=self.unchecked,
        )

    def outcome(self, ending: str) -> Outcome:
        return Outcome(ending, self.evidence(), self.reply.model, *self.reply.token_counts())

    def failed(self, fault: Fault | None, error: Exception) -> None:
        """Tell the transport, and forget whatever the fault casts doubt on. A caller who left has none."""
        self.server.site.feedback.call_failed(self.api, self.model, self.sent, error)
        if fault is not None:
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
        self.cached = server.last_known(model)
        #: Whoever runs the plan of a stream feeds the reply's bytes to this.
        self.decoder = StreamDecoder(format, self.reply) if stream else None

    def operation(self) -> Operation:
        site, stream = self.server.site, self.decoder is not None
        return Operation("chat", self.api, self.model, site.address, stream, self.settings)

    def run(self) -> Plan[None]:
        """Fill `reply` and `unchecked`, or raise."""
        settings, reply = self.settings, self.reply
        cached = yield from self.look_up_for_request()
        offer, unvouched = self._accepted()
        sent = self.carried(offer)
        body = self.write(sent, self.decoder is not None)
        guard = self.server.guard(cached, self.api, self.model, sent)
        if settings.stop and cached.profile.leaves_stop:
            reply.cutter = StopCutter(settings.stop)
        try:
            yield from guard.admit()
            yield from self._exchange(guard.encode(body))
            self.check_model()
            yield from guard.confirm(reply)
            settle(cached.profile, settings, reply, offer)
            check_input_count(cached.profile, settings, reply)
        except Fault as fault:
            if fault.reason == "context_overflow" and not fault.context_tokens:
                fault.context_tokens = cached.info.configured_window(settings.context_tokens)
            if fault.reason == "context_overflow" and fault.feature and not fault.prompt_tokens:
                yield from self._weigh_prompt(fault, guard, sent)
            elif fault.reason == "unsupported" and fault.status not in (None, 200):
                self._blame_a_field_that_was_set(fault)
            raise
        self.unchecked = unchecked(cached.info, settings, reply, self._doubts(guard) + unvouched)

    def _weigh_prompt(self, fault: Fault, guard: Guard, sent: S) -> Plan[None]:
        """The server refused the prompt and the limit together, so find out whether the prompt alone fits."""
        with suppress(Fault):
            size = yield from guard.count(self.one_token_body(sent))
            fault.prompt_tokens = size.input_tokens
            if size.fits is False:
                fault.feature = None

    def _blame_a_field_that_was_set(self, fault: Fault) -> None:
        given = {"max_tokens", "stream", *(feature.field for feature in self.features)}
        if fault.feature not in given:
            fault.feature = next((name for name in features_named(fault.message) if name in given), None)
        if fault.feature is None:
            fault.reason = "server_error" if (fault.status or 0) >= 500 else "invalid_request"

    def look_up_for_request(self) -> Plan[CachedModel]:
        is_plain = _PLAIN_FEATURES.issuperset(self.features)
        if not is_plain:  # no server could make up for the format, so none is asked
            Offer(self.api, self.format.carries).check_features(self.features)
        # A model that was replaced a moment ago would get the old stop strings, or ignore a feature silently.
        return (yield from self.look_up(may_share=is_plain))

    def _accepted(self) -> tuple[Offer, list[str]]:
        """Features are weighed once for as long as the model and its server declare the same."""
        info, known = (self.cached.info, self.cached.accepted) if self.cached else (UNKNOWN_MODEL, {})
        if self.features not in known:
            offer = self.profile.offer(self.api, self.format.carries, self.model, info)
            offer.check_features(self.features)
            known[self.features] = offer, offer.unchecked(self.features)
        return known[self.features]

    def carried(self, offer: Offer | None = None) -> S:
        """The settings as they go to the server, as far as it is known. It raises if any would be lost."""
        offer, settings, profile = offer or self._accepted()[0], self.settings, self.profile
        offer.check_values(settings)
        if self.api == ANTHROPIC:
            refuse_blank_turns(settings.messages)
        else:
            refuse_foreign_blocks(settings.messages)
        if settings.stop and offer.info.stops:
            settings = settings._replace(stop=tuple(dict.fromkeys(settings.stop + offer.info.stops)))
        if settings.top_p is None and profile.default_top_p is not None:
            settings = settings._replace(top_p=profile.default_top_p)
        if settings.schema is not None or settings.tools:
            settings = with_reduced_schemas(settings, profile)
        return settings

    def write(self, settings: S, stream: bool = False) -> dict[str, Any]:
        profile = self.profile
        body = self.format.write(self.model, settings, profile.dialect(self.api), stream)
        backend_of(profile).amend(
            body, self.api, settings, self.cached.info if self.cached else UNKNOWN_MODEL
        )
        return _with_extra(body, settings.extra) if settings.extra else body

    def one_token_body(self, sent: S) -> dict[str, Any]:
        return self.write(sent._replace(max_tokens=1, logprobs=None))

    def _exchange(self, body: bytes) -> Plan[None]:
        stream = self.decoder is not None
        self.sent = self.server.site.call(
            self.api,
            self.path,
            body,
            stream=stream,
            reuse=not (stream and self.profile.closes_after_stream),
        )
        response = yield self.sent
        if self.decoder is None or response.status != 200:
            decode_response(response, self.format, self.reply)
        elif self.decoder.fault is not None:
            raise self.decoder.fault

    def _doubts(self, guard: Guard) -> list[str]:
        doubts = [*guard.doubts] if guard.is_sure else ["context_overflow", *guard.doubts]
        marks_errors = self.api == ANTHROPIC and not self.profile.dialect(self.api).drops_tool_errors
        if (
            Feature.TOOLS in self.features
            and not marks_errors
            and any(m.error for m in self.settings.messages)
        ):
            doubts.append("error")
        if self.decoder is not None and self.profile.invents_finish:
            doubts.append("finish")
        return doubts


def _with_extra(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(body)
    for name, value in extra.items():
        if name in body and not (isinstance(body[name], dict) and isinstance(value, dict)):
            raise ValueError(f"extra: the request already sets {name!r}; use the ChatRequest field")
        merged[name] = _with_extra(body[name], value) if name in body else value
    return merged
