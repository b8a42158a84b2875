"""The probes' raw requests: written by the format, refused by nobody, and read with no contract applied."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from adapter_wire.apis import NATIVE
from adapter_wire.decoder import FRAMINGS
from adapter_wire.json_text import dig, load_json, positive
from adapter_wire.server_errors import error_in, read_error
from adapters import Adapter, AdapterError, ChatRequest, result, validate

from ..cases import Case, Ending, ask, is_crash
from .comparing import Spread, spread

# Many continuations are about as likely as each other, so any change to the sampler shows in a few tokens.
OPEN_QUESTION = "Invent a strange sentence out of thirty random, unrelated words."
_OPEN_ENDED = ChatRequest(OPEN_QUESTION, 20)
# Its answer is over a small limit, and still ends soon on a server that ignores the limit.
SHORT_QUESTION = (("system", "Answer in one short sentence."), ("user", "What does HTTP stand for?"))
# What a plain request may have to do without, on a server that rejects these fields.
_CONCESSIONS: tuple[dict[str, Any], ...] = ({}, {"think": None}, {"think": None, "temperature": None})
_REFUSALS = ("invalid_request", "unsupported", "context_overflow")
_THINKING_ALLOWANCE = 1024
_T = TypeVar("_T")


class RequestRefused(Exception):
    """The server refused a request, for any part of it. The message is the evidence."""

    def __init__(self, error: AdapterError) -> None:
        # The error's own message has the server's address, and advice that is not about a probe.
        super().__init__(str(read_error(error.status or 200, (error.raw or "").encode())))
        self.error = error


class FieldRefused(RequestRefused):
    """The refusal is known to be of the field being probed."""


class Undecided(Exception):
    """No request can show the field's effect here. The message says why."""


class ProbeReply(NamedTuple):
    text: str
    thinking: str
    tools_called: tuple[str, ...]
    at_limit: bool
    input_tokens: int | None
    output_tokens: int | None
    #: The parsed body of a whole reply, and the number of events in a stream.
    document: Any
    events: int
    #: In how many pieces its text and thinking came.
    pieces: int

    @property
    def output(self) -> str:
        return self.thinking + self.text

    @property
    def thought(self) -> bool:
        hidden = dig(self.document, "usage", "completion_tokens_details", "reasoning_tokens")
        return bool(self.thinking.strip() or positive(hidden))


@contextmanager
def control() -> Iterator[None]:
    """Around requests that lack the field being probed, whose refusal says nothing about it."""
    try:
        yield
    except RequestRefused as refusal:
        raise Undecided(f"the control request was refused: {refusal}") from None


@contextmanager
def with_control(send_control: Callable[[], object] | None) -> Iterator[None]:
    """Around a request with the field. Its refusal is the field's only if the control is then accepted.

    None stands for a control that has been accepted already, or a request that has nothing else to blame.
    """
    try:
        yield
    except RequestRefused as refusal:
        if refusal.error.reason == "context_overflow" or refusal.error.status == 413:
            raise Undecided(f"the probe is too large for this server: {refusal}") from None
        if send_control is not None:
            with control():
                send_control()
        raise FieldRefused(refusal.error) from None


class ProbeSession:
    """One model through one format. Making one sends a plain request, and raises if that fails."""

    def __init__(self, adapter: Adapter, model: str) -> None:
        self.adapter = adapter
        self.model = model
        self.profile = adapter.describe(model).profile
        self.dialect = self.profile.dialect(adapter.name)
        #: The states found so far, for probes that build on another.
        self.states: dict[str, str] = {}
        self._accepted: dict[str, Any] | None = None
        #: Tokens to add to a limit when the probe needs an answer, and thinking would come first.
        self.thinking_allowance = _THINKING_ALLOWANCE if self._settle().thought else 0

    def _settle(self) -> ProbeReply:
        for concession in _CONCESSIONS:
            self._plain = replace(_OPEN_ENDED, top_p=self.profile.default_top_p, **concession)
            try:
                reply = self.ask()
            except RequestRefused as refusal:
                error = refusal.error
            else:
                self._accepted = self.body()
                return reply
        raise error

    def body(self, *, stream: bool = False, **changes: Any) -> dict[str, Any]:
        """The plain request with these ChatRequest fields changed."""
        return self.adapter.write(self.model, validate(replace(self._plain, **changes)), self.dialect, stream)

    def ask(self, fields: Mapping[str, Any] | None = None, **changes: Any) -> ProbeReply:
        """Send `body(**changes)` with raw `fields` added."""
        return self.send(self.body(**changes) | dict(fields or {}))

    def attempt(self, setting: Mapping[str, Any], **changes: Any) -> ProbeReply:
        """Ask with the ChatRequest fields in `setting`, which are the ones being probed."""
        with with_control(lambda: self.ask(**changes)):
            return self.ask(**{**changes, **setting})

    def attempt_raw(
        self, fields: Mapping[str, Any], *, is_option: bool = False, **changes: Any
    ) -> ProbeReply:
        """The same for raw fields. The native format keeps a sampler's options apart from the rest."""
        body = self.body(**changes)
        (body["options"] if is_option and self.adapter.name == NATIVE else body).update(fields)
        with with_control(lambda: self.ask(**changes)):
            return self.send(body)

    def send(self, body: Mapping[str, Any]) -> ProbeReply:
        return self._telling_crashes_from_outages(lambda: self._send(body))

    def post(self, path: str, **fields: Any) -> Any:
        """The JSON from an endpoint other than chat, which a server may well lack."""
        return self._telling_crashes_from_outages(lambda: self._post(path, fields))

    def _telling_crashes_from_outages(self, exchange: Callable[[], _T]) -> _T:
        """A bare 500 is a refusal if it comes again, with a good answer to the plain request in between."""
        try:
            return exchange()
        except AdapterError as error:
            if not is_crash(error):
                raise
            first = error
        try:
            if self._accepted is not None:
                self._send(self._accepted)
        except RequestRefused:
            raise first from None
        try:
            exchange()
        except AdapterError as again:
            if is_crash(again):
                raise RequestRefused(again) from None
            raise
        raise first

    def _send(self, body: Mapping[str, Any]) -> ProbeReply:
        adapter = self.adapter
        response, is_stream = adapter.send(adapter.path, body), bool(body.get("stream"))
        with _refusals(body):
            reply = adapter.read(response, stream=is_stream, model=self.model)
        frames = FRAMINGS[adapter.framing]()
        events = len(frames.feed(response.body) + frames.feed(b"")) if is_stream else 0
        document = None if is_stream else _document(response.body)
        if not (reply.finish or reply.ended or dig(document, "usage", "completion_tokens")):
            message = "the reply stopped before the server marked its end"
            raise AdapterError("protocol", message, reason="incomplete", status=200)
        text, thinking, called = "".join(reply.text), "".join(reply.thinking), (c.name for c in reply.calls)
        at_limit, pieces = _is_limit(reply.finish), len(reply.text) + len(reply.thinking)
        return ProbeReply(
            text, thinking, tuple(called), at_limit, *reply.token_counts(), document, events, pieces
        )

    def _post(self, path: str, fields: Mapping[str, Any]) -> Any:
        response = self.adapter.send(path, {"model": self.model, **fields})
        document = _document(response.body)
        if response.status != 200 or error_in(document):
            with _refusals(fields, path):
                self.adapter.read(response, path=path, model=self.model)
        return document

    def warm(self, **changes: Any) -> None:
        """Come before replies that are compared: a cold prompt cache alone can change the text."""
        changes["max_tokens"] = 1
        self.ask(**changes)

    def call(self, **changes: Any) -> Ending:
        """The plain request with these changes as an application would send it, with the adapter's guards."""
        return ask(self.adapter, self.model, Case(replace(self._plain, **changes)))

    def build_on(self, probe: str) -> None:
        if (state := self.states.get(probe)) in ("ignored", "rejected"):
            raise Undecided(f"it needs {probe}, which is {state}")

    def spread_at(self, temperature: float) -> Spread:
        return spread(lambda: self.attempt({"temperature": temperature}, temperature=None).output)

    @cached_property
    def is_repeatable(self) -> bool:
        self.warm()
        return self.spread_at(0.0) == "same"

    @cached_property
    def is_random(self) -> bool:
        return self.spread_at(1.0) == "scattered"


def _document(body: bytes) -> Any:
    with suppress(ValueError):
        return load_json(body.decode("utf-8-sig"), lenient=True)
    return None


def _is_limit(finish: str | None) -> bool:
    try:
        return result("any", finish, None, None).finish == "length"
    except AdapterError:
        return False


@contextmanager
def _refusals(body: Mapping[str, Any], optional_path: str = "") -> Iterator[None]:
    """Turn an error about the request into RequestRefused. Any other says nothing, and fails the run."""
    try:
        yield
    except AdapterError as error:
        words = (error.raw or "").lower()
        names = {*body, *body.get("options", ()), optional_path.rpartition("/")[2]} - {"", "model"}
        is_about_request = re.search("not support|unsupported|invalid", words) and any(
            re.search(rf"(?<![\w\\]){re.escape(name)}\b", words) for name in names
        )
        if (
            error.reason in _REFUSALS
            or (error.reason == "server_error" and (error.status == 501 or is_about_request))
            or (error.reason == "wrong_path" and optional_path)
        ):
            raise RequestRefused(error) from None
        raise
