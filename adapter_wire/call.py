"""One call from start to end, as plans that the sync and async sides both run."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic
from typing import Any, ClassVar, Protocol, Self

from .courier import Answer, Courier, Plan
from .declared import NOTHING, set_window
from .decoder import StreamDecoder, decode_whole
from .encode import encode_body
from .explain import explain
from .faults import Fault, LeftEarly, read_error
from .log import call_logger
from .profiles import FEATURES, MODEL_FEATURES, NATIVE, PLAIN, Dialect
from .reply import Evidence, Reply
from .server import Server
from .transport import HttpRequest
from .window import WindowGuard, check_fit

_DECLARED_FEATURES = (*MODEL_FEATURES, "think.level")
# No reply shows whether these had their effect.
_INVISIBLE_FEATURES = ("seed", "top_p", "context_tokens", "keep_alive")


class Format(Protocol):
    """What a call needs from an adapter. `checked` is a CheckedRequest, which is defined above this layer."""

    name: ClassVar[str]
    carries: ClassVar[frozenset[str]]
    framing: ClassVar[str]
    _server: Server
    _courier: Courier

    def write(self, model: str, checked: Any, dialect: Dialect, stream: bool) -> dict[str, Any]: ...

    def read_whole(self, document: Any, reply: Reply) -> None: ...

    def read_event(self, event: Any, reply: Reply) -> None: ...

    def _result(self, reply: Reply, checked: Any, evidence: Evidence) -> Any: ...

    def _error(self, reply: Reply, checked: Any, explained: dict[str, Any]) -> Exception: ...


class Reading:
    """One reply on its way from bytes to a result or an error. It does no I/O."""

    def __init__(self, adapter: Format, checked: Any, path: str | None = None, model: str = "") -> None:
        self.adapter = adapter
        self.checked = checked
        self.path = path
        self.model = model
        self.profile = adapter._server.profile
        self.reply = Reply()
        self.status: int | None = None
        self.raw = b""

    def decoder(self) -> StreamDecoder:
        self.status, adapter = 200, self.adapter
        return StreamDecoder(adapter.framing, adapter.read_event, adapter.read_whole, self.reply)

    def take(self, answer: Answer) -> None:
        if answer.status != 200:
            raise read_error(answer.status, answer.body, answer.headers)
        self.status, self.raw = 200, answer.body
        decode_whole(answer.body, self.adapter.read_whole, self.reply)

    def take_stream(self, body: bytes) -> None:
        decoder = self.decoder()
        decoder.feed(body)
        if not decoder.done:
            decoder.feed(b"")
        self.raw = decoder.last_event
        if decoder.fault is not None:
            raise decoder.fault

    def result(self, evidence: Evidence) -> Any:
        reply = self.reply
        if reply.counts.get("output") == 0 and self.profile.always_counts and not reply.token_counts()[0]:
            reply.finish, reply.ended = None, False
            reply.counts.clear()
        elif reply.thinking and self._runs_twice():
            reply.counts.clear()
        return self.adapter._result(reply, self.checked, evidence)

    def _runs_twice(self) -> bool:
        """Whether the server, after any thinking, starts again with that thinking added to the prompt."""
        has_schema = self.checked is not None and self.checked.schema is not None
        return has_schema and self.profile.miscounts_thinking_with_schema

    def failure(self, error: BaseException) -> BaseException:
        """What to raise for `error`: an AdapterError for a Fault, and anything else as it is."""
        if not isinstance(error, Fault):
            return error
        server = self.adapter._server
        error.details = {"status": self.status, "raw": self.raw or None, **error.details}
        url = None if self.path is None else server.address.url(self.path)
        explained = explain(error, self.adapter.name, self.profile, server.headers, url, self.model)
        error.details = {}  # they have not been cleared of the key
        return self.adapter._error(self.reply, self.checked, explained)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and (explained := self.failure(error)) is not error:
            raise explained from None


class Call(Reading):
    def __init__(self, adapter: Format, checked: Any, path: str, model: str, stream: bool) -> None:
        if not (isinstance(model, str) and model.strip() and model.isprintable()):
            raise ValueError(f"model: expected a model's name, not {model!r}")
        super().__init__(adapter, checked, path, model)
        self.stream = stream
        self.started = monotonic()
        self.known = adapter._server.recall(model)
        self.facts = self.known.facts if self.known else NOTHING
        self.guard: WindowGuard | None = None
        self.sent: HttpRequest | None = None

    def whole(self) -> Plan[Any]:
        self.take((yield (yield from self.prepare())))
        return (yield from self.conclude(self.raw))

    def prepare(self) -> Plan[HttpRequest]:
        """Learn what the server would do with this request, and return it only if that is safe."""
        adapter, checked, known = self.adapter, self.checked, self.known
        server, features = adapter._server, checked.features
        if features:
            self._refuse_uncarried()
            # A replaced model would ignore these silently, and may do what it could not.
            is_risky = "images" in features or "think" in features
            if is_risky or (self.profile.drops_tools and "tools" in features) or self._model_refusal():
                known = None
        if known is None:
            known = self.known = yield from server.learn(self.model)
        self.profile, self.facts = known.profile, known.facts
        body = self.body()
        if known.profile.lookups and not checked.request.allow_truncation:
            self.guard = WindowGuard(server, known, self.model, checked)
            yield from self.guard.admit(can_forbid_cutting=adapter.name == NATIVE)
        data = encode_body(body, self.guard.spelled if self.guard else {})
        reuse = not (self.stream and known.profile.closes_after_stream)
        path = self.path or ""
        self.sent = HttpRequest(
            "POST", server.address, path, server.headers, data, adapter.name, "", self.stream, reuse
        )
        return self.sent

    def body(self) -> dict[str, Any]:
        checked, dialect = self.checked, self.profile.dialects.get(self.adapter.name, PLAIN)
        request, features = checked.request, checked.features
        if "think.off" in dialect.refuses and request.think is False and self.facts.can.get("think"):
            features = [*features, "think.off"]
        if features:
            self._refuse_uncarried()
            for feature in features:
                if feature in dialect.refuses:
                    raise _refusal(feature, f"{self.profile.name} cannot take it: {dialect.refuses[feature]}")
            if refusal := self._model_refusal():
                raise refusal
        # On Ollama a request's stop strings replace the model's own, which end its turn.
        stop = tuple(dict.fromkeys(checked.stop + self.facts.stops)) if checked.stop else ()
        top_p = self.profile.default_top_p if checked.top_p is None else checked.top_p
        sent = checked._make(
            (request, checked.messages, stop, top_p, checked.tools, checked.schema, features)
        )
        body = self.adapter.write(self.model, sent, dialect, self.stream)
        return _with_extra(body, request.extra) if request.extra else body

    def _refuse_uncarried(self) -> None:
        for feature in self.checked.features:
            if feature in FEATURES and feature not in self.adapter.carries:
                raise _refusal(
                    feature, f"{self.adapter.name} has no place for it; unset it or use another API"
                )

    def _model_refusal(self) -> Fault | None:
        for feature in self.checked.features:
            if self.facts.can.get(feature) is False:
                if feature == "think.level":
                    return _refusal(feature, f"{self.model} would ignore the level; use think=True")
                return _refusal(feature, f"{self.model} does not support it; choose a model that does")
        wanted, most = self.checked.request.context_tokens, self.facts.trained_context
        if wanted and most and wanted > most:
            return _refusal("context_tokens", f"{self.model} has a context of at most {most} tokens")
        return None

    def conclude(self, raw: bytes) -> Plan[Any]:
        facts, reply = self.facts, self.reply
        self.raw = raw
        if facts.names and reply.model and reply.model not in facts.names:
            raise Fault("model_not_found", f"the server now runs {reply.model!r}, not {self.model!r}")
        if self.guard is not None and (reply.finish or reply.ended):  # until then, counts are estimates
            added = "".join(reply.thinking) if reply.thinking and self._runs_twice() else ""
            yield from self.guard.confirm(*reply.token_counts(), added)
            self.known = self.guard.known  # it may have found the model replaced
            facts = self.facts = self.known.facts
        elif self.checked.request.context_tokens and not self.checked.request.allow_truncation:
            check_fit(*reply.token_counts(), self.checked.request.context_tokens)
        version = self.known.version if self.known else None
        took = (monotonic() - self.started) * 1000
        evidence = Evidence(
            self.adapter.name,
            self.profile.name,
            version,
            facts.digest,
            200,
            reply.finish,
            took,
            self._unchecked(),
        )
        result = self.result(evidence)
        self.adapter._server.has_answered = True
        self._log(result.finish)
        return result

    def _unchecked(self) -> tuple[str, ...]:
        profile, request = self.profile, self.checked.request
        if profile.obeys and not profile.lookups:  # it rejects whatever it does not obey
            return ()
        names = [] if self.facts.exists else ["model"]
        if request.think is False and self.reply.thinking:  # some models think whatever they are told
            names.append("think")
        if not (request.allow_truncation or (self.guard is not None and self.guard.is_sure)):
            names.append("context_overflow")
        if not profile.obeys and request.temperature is not None:
            names.append("temperature")
        for feature in self.checked.features:
            is_undeclared = feature in _DECLARED_FEATURES and feature not in self.facts.can
            if is_undeclared or (feature in _INVISIBLE_FEATURES and not profile.obeys):
                names.append(feature.partition(".")[0])
        return tuple(dict.fromkeys(names)) if names else ()

    def failure(self, error: BaseException) -> BaseException:
        server = self.adapter._server
        if self.known is None:  # the server may have been identified since this call began
            self.profile = server.profile
        if isinstance(error, Fault) and error.reason == "context_overflow":
            window = set_window(self.facts, self.checked.request.context_tokens)
            error.details["context_tokens"] = error.details.get("context_tokens") or window
        explained: Any = super().failure(error)
        if not isinstance(error, Fault):
            self._log(type(error).__name__)
            return error
        self._log(f"{explained.kind}/{explained.reason}")
        if listener := getattr(self.adapter._courier.transport, "call_failed", None):
            listener(self.adapter.name, self.model, self.sent, explained)
        may_be_another = explained.kind == "connection" or explained.reason in ("auth", "wrong_path")
        may_be_upgraded = self.profile.cuts_prompts == "always"
        if not isinstance(error, LeftEarly):
            server.forget(self.model, identity_too=may_be_another or may_be_upgraded)
        return explained  # type: ignore[no-any-return]

    def _log(self, outcome: str) -> None:
        if (logger := call_logger()) is None:
            return
        input_tokens, output_tokens = self.reply.token_counts()
        identity = self.known or self.adapter._server.identity
        record = {
            "adapter": self.adapter.name,
            "server": identity and identity.profile.name,
            "server_version": identity and identity.version,
            "model": self.model,
            "digest": self.facts.digest,
            "outcome": outcome,
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "total_ms": round((monotonic() - self.started) * 1000, 1),
        }
        logger.info(" ".join(f"{name}=%s" for name in record), *record.values(), extra=record)


def _refusal(feature: str, why: str) -> Fault:
    name = feature.partition(".")[0]
    return Fault("unsupported", f"{name}: {why}", feature=name)


def _with_extra(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(body)
    for name, value in extra.items():
        if name in body and not (isinstance(body[name], dict) and isinstance(value, dict)):
            raise ValueError(f"extra: the request already sets {name!r}; use the ChatRequest field")
        merged[name] = _with_extra(body[name], value) if name in body else value
    return merged
