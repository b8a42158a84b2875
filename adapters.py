"""One typed chat contract for Ollama's native API and the OpenAI- and Anthropic-compatible APIs.

A setting is carried or refused, a cut prompt or reply is an error, and a request is sent once.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from adapter_wire import __version__
from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapter_wire.blocks import arranged, blocks_in, detail_text, foreign_kind, marks_of, slot
from adapter_wire.call import Call, Errand
from adapter_wire.checks import check_flag, check_number, check_object, check_sequence, check_text, is_blank
from adapter_wire.conversation import checked_messages
from adapter_wire.counting import Count
from adapter_wire.decoder import StreamDecoder, decode_response
from adapter_wire.driver import Driver, Plan
from adapter_wire.embeddings import Embed, checked_texts
from adapter_wire.explain import explained, other_format
from adapter_wire.faults import Fault, Kind, LeftEarly, Reason, kind_of
from adapter_wire.features import (
    LEAST_BUDGET,
    OPTIONAL_FIELDS,
    SMALLEST_WINDOW,
    Feature,
    Settings,
    Support,
    Think,
)
from adapter_wire.foreign_types import TypeAdapter, TypeExpression
from adapter_wire.http.address import request_headers
from adapter_wire.http.client import HttpTransport
from adapter_wire.images import media_type, to_base64
from adapter_wire.json_text import dig, dump_json, items_of, load_json, positive
from adapter_wire.late import LOADING
from adapter_wire.logprobs import MOST_ALTERNATIVES, TokenLogprob, read_logprobs
from adapter_wire.messages import Message, Partial, Problems, Tool, ToolCall, as_tool
from adapter_wire.model_text import BrokenArguments, beginning, call_left_in, unwrapped, why_broken
from adapter_wire.observers import Observer, Operation, Outcome, checked_observers, listening, tell
from adapter_wire.profiles import PROFILES, Dialect, Profile
from adapter_wire.proof import settle
from adapter_wire.redaction import secrets_in
from adapter_wire.reply import (
    STOP_WORDS,
    TOOL_WORDS,
    Delta,
    Evidence,
    Reply,
    over_limit,
)
from adapter_wire.server_errors import error_in, read_error
from adapter_wire.servers.base import TokenCount
from adapter_wire.servers.cache import Description, ServerCache
from adapter_wire.servers.identify import backend_of
from adapter_wire.servers.ollama.prompt import native_prompt
from adapter_wire.servers.prompts import function_tools, openai_turn
from adapter_wire.servers.site import Site
from adapter_wire.shapes import SIGNATURE_FIELDS, THINKING_FIELDS, SdkObject, read_schema, read_tool_choice
from adapter_wire.streams import AsyncStream, Stream
from adapter_wire.transport import HttpResponse, Transport

__all__ = [
    "ADAPTERS",
    "PROFILES",
    "Adapter",
    "AdapterError",
    "AnthropicCompatibleAdapter",
    "AsyncStream",
    "ChatRequest",
    "ChatResult",
    "CheckedRequest",
    "Delta",
    "Dialect",
    "Embeddings",
    "Evidence",
    "HttpTransport",
    "Kind",
    "Message",
    "Observer",
    "OllamaChatAdapter",
    "OpenAICompatibleAdapter",
    "Operation",
    "Outcome",
    "Partial",
    "Profile",
    "Provenance",
    "Reason",
    "Reply",
    "Stream",
    "TokenCount",
    "TokenLogprob",
    "Tool",
    "ToolCall",
    "Transport",
    "__version__",
    "from_env",
    "result",
    "settings_from_env",
    "validate",
]

if TYPE_CHECKING:
    from ssl import SSLContext

    Data = TypeVar("Data", default=Any)  # type checkers know defaults; Python 3.11 does not
else:
    Data = TypeVar("Data")
    SSLContext = object  # ssl is loaded only for TLS

_T = TypeVar("_T")

Finish = Literal["stop", "length", "tool", "unknown"]


# What is asked


@dataclass(frozen=True)
class ChatRequest(Generic[Data]):
    """What to ask. docs/requests.md gives the rule for each field."""

    messages: str | Sequence[Message | tuple[str, str] | Mapping[str, Any] | SdkObject]
    max_tokens: int = 1024
    temperature: float | None = 0.0
    seed: int | None = None
    context_tokens: int | None = None
    _: KW_ONLY
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = None
    logprobs: int | None = None
    stop: str | Sequence[str] | None = ()
    think: Think = False
    tools: Sequence[Tool | Callable[..., object] | Mapping[str, Any] | SdkObject] | None = ()
    tool_choice: str | Mapping[str, Any] | None = "auto"
    schema: type[Data] | TypeAdapter[Data] | TypeExpression | dict[str, Any] | Literal["json"] | None = None
    keep_alive: float | str | None = None
    allow_truncation: bool = False
    extra: dict[str, Any] | None = None


class CheckedRequest(Settings):
    """What `validate` makes of a request, and what a format writes its body from."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def request(self) -> ChatRequest[Any]: ...


# What comes back


class Provenance(NamedTuple):
    """Exactly what answers a request. A manifest holds for one of these and no other."""

    api: str
    server: str
    server_version: str | None
    model: str
    digest: str | None
    adapter_version: str
    mapping_version: int


@dataclass(frozen=True)
class ChatResult(Generic[Data]):
    """A whole, usable reply. A count that the server did not give is None."""

    text: str
    finish: Finish
    input_tokens: int | None
    output_tokens: int | None
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    data: Data = None  # type: ignore[assignment]  # None only without a schema, where Data is Any
    model: str | None = field(default=None, compare=False)
    evidence: Evidence = field(default=Evidence("", ""), compare=False, repr=False)
    state: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    logprobs: tuple[TokenLogprob, ...] | None = field(default=None, compare=False, repr=False)

    @property
    def message(self) -> Message:
        """This reply as a turn of the conversation."""
        return Partial(self.text, self.thinking, self.tool_calls, self.state).message


@dataclass(frozen=True)
class Embeddings:
    """One vector for each text, in order. Each is an `array` of 32-bit floats, which `list()` converts."""

    vectors: Sequence[Sequence[float]] = field(repr=False)
    input_tokens: int | None = None
    model: str | None = field(default=None, compare=False)
    evidence: Evidence = field(default=Evidence("", ""), compare=False, repr=False)


_DEFAULT_REASONS: dict[Kind, Reason] = {
    "connection": "unreachable",
    "timeout": "timeout",
    "model_not_found": "model_not_found",
    "http": "server_error",
    "protocol": "malformed",
    "unsupported": "unsupported",
}
_RETRYABLE = ("unreachable", "cut", "timeout", "rate_limited", "unavailable")
_RAW_LIMIT = 4096


class AdapterError(Exception):
    """A failed call. `kind` says where it failed and `reason` says why; docs/errors.md lists them."""

    def __init__(
        self,
        kind: Kind,
        message: str,
        *,
        reason: Reason | None = None,
        status: int | None = None,
        raw: str | None = None,
        partial: Partial | None = None,
        feature: str | None = None,
        retry_after: float | None = None,
        problems: Mapping[str, str] | None = None,
        prompt_tokens: int | None = None,
        context_tokens: int | None = None,
        index: int | None = None,
    ) -> None:
        if kind not in _DEFAULT_REASONS:
            raise ValueError(f"kind: expected one of {', '.join(_DEFAULT_REASONS)}, not {kind!r}")
        super().__init__(kind, message)
        self.kind = kind
        self.message = message
        self.reason = reason or _DEFAULT_REASONS[kind]
        self.status = status
        self.raw = raw and raw[:_RAW_LIMIT]
        self.partial = partial
        self.feature = feature
        self.retry_after = retry_after
        self.problems = Problems(problems or {})
        self.prompt_tokens = prompt_tokens
        self.context_tokens = context_tokens
        self.index = index

    @property
    def retryable(self) -> bool:
        return self.reason in _RETRYABLE

    def __str__(self) -> str:
        return self.message


def _as_error(fault: Fault, said: Partial | None = None) -> AdapterError:
    """The one place where a Fault becomes an AdapterError."""
    return AdapterError(
        kind_of(fault.reason, fault.status),
        fault.message,
        reason=fault.reason,
        status=fault.status,
        raw=fault.raw if isinstance(fault.raw, str) else None,
        partial=None if said == Partial() else said,
        feature=fault.feature,
        retry_after=fault.retry_after,
        problems=fault.problems,
        prompt_tokens=fault.prompt_tokens,
        context_tokens=fault.context_tokens,
        index=fault.index,
    )


# The rules for a request

_LEVELS = ("low", "medium", "high", "max")
_LARGEST = 2**31 - 1
_OPTIONAL_NUMBERS = (
    ("temperature", (int, float), 0, 2),
    ("top_p", (int, float), 0, 1),
    ("top_k", int, 1, _LARGEST),
    ("min_p", (int, float), 0, 1),
    ("presence_penalty", (int, float), -2, 2),
    ("frequency_penalty", (int, float), -2, 2),
    ("repeat_penalty", (int, float), 0.01, 10),
    ("logprobs", int, 0, MOST_ALTERNATIVES),
    ("seed", int, 0, _LARGEST),
    ("context_tokens", int, SMALLEST_WINDOW, _LARGEST),
)
_DURATION = r"0|-?(?:[0-9]+(?:\.[0-9]+)?(?:ms|s|m|h))+"


def validate(request: ChatRequest[Any]) -> CheckedRequest:
    """Check a request before anything is sent. A ValueError names the field at fault."""
    if not isinstance(request, ChatRequest):
        raise ValueError(f"request: expected a ChatRequest, not {type(request).__name__}")
    _check_settings(request)
    messages, stop = checked_messages(request.messages), _check_stop(request.stop)
    choice = read_tool_choice(request.tool_choice)
    tools = _check_tools(() if request.tools is None else request.tools, choice)
    schema = None if request.schema is None else _check_schema("schema", read_schema(request.schema))
    if request.extra is not None:
        check_object("extra", request.extra)
    return CheckedRequest(
        request=request,
        messages=messages,
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k,
        min_p=request.min_p,
        presence_penalty=request.presence_penalty,
        frequency_penalty=request.frequency_penalty,
        repeat_penalty=request.repeat_penalty,
        logprobs=request.logprobs,
        seed=request.seed,
        stop=stop,
        think=request.think,
        tools=() if choice == "none" else tools,
        withheld_tools=tools if choice == "none" else (),
        tool_choice=choice,
        schema=schema,
        context_tokens=request.context_tokens,
        keep_alive=request.keep_alive,
        allow_truncation=request.allow_truncation,
        extra=request.extra,
    )


def _check_settings(request: ChatRequest[Any]) -> None:
    check_number("max_tokens", request.max_tokens, int, 1, _LARGEST)
    for name, kinds, least, most in _OPTIONAL_NUMBERS:
        if (value := getattr(request, name)) is not None:
            check_number(name, value, kinds, least, most)
    if isinstance(request.keep_alive, str):
        if not re.fullmatch(_DURATION, request.keep_alive):
            raise ValueError(
                f"keep_alive: expected seconds or a duration like '5m', not {request.keep_alive!r}"
            )
    elif request.keep_alive is not None:
        check_number("keep_alive", request.keep_alive, (int, float), -_LARGEST, _LARGEST)
    if not (request.think is None or isinstance(request.think, bool) or request.think in _LEVELS):
        raise ValueError(f"think: expected True, False, None or one of {_LEVELS}, not {request.think!r}")
    check_flag("allow_truncation", request.allow_truncation)


def _check_stop(given: Any) -> tuple[str, ...]:
    if given is None or given == ():
        return ()
    if isinstance(given, str):
        given = (given,)
    check_sequence("stop", given)
    for stop in given:
        check_text("stop", stop)
        if not stop:
            raise ValueError("stop: a stop string cannot be empty")
    return tuple(given)


def _check_tools(given: Sequence[object], choice: str) -> Sequence[Tool]:
    if given == () and choice == "auto":
        return ()
    check_sequence("tools", given)
    try:
        tools = [as_tool(tool) for tool in given]
    except ValueError as error:
        raise ValueError(f"tools: {error}") from None
    names: set[str] = set()
    for tool in tools:
        check_text("tools: name", tool.name)
        if is_blank(tool.name) or tool.name in names:
            raise ValueError(f"tools: each needs a name of its own, and {tool.name!r} is not one")
        check_text(f"tools: {tool.name}: description", tool.description)
        if not isinstance(tool.parameters, dict):
            raise ValueError(f"tools: {tool.name}: parameters must be a JSON Schema dict")
        if tool.function is None:  # a function's own types judge its calls
            _check_schema(f"tools: {tool.name}", tool.parameters)
        names.add(tool.name)
    if choice not in ("auto", "none") and not (names and choice in {"required", *names}):
        raise ValueError(f"tool_choice: {choice!r} is not auto, none, or a choice among the tools given")
    return tools


def _check_schema(name: str, source: object) -> dict[str, Any]:
    with LOADING:
        from adapter_schema import checker, schema_of
    try:
        schema = schema_of(source)
        if schema is source:  # a type was vetted when it was derived
            checker(schema)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return schema


# The rules for a reply

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(STOP_WORDS, "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(TOOL_WORDS, "tool"),
    "unknown": "unknown",
}
_FAILED_FINISHES: dict[str, Reason] = {
    **dict.fromkeys(("content_filter", "refusal"), "filtered"),
    **dict.fromkeys(("abort", "aborted", "repetition", "pause_turn", "load", "unload"), "incomplete"),
    "error": "server_error",
    "insufficient_system_resource": "unavailable",
    "schema_enforcement_failed": "invalid_output",
}


def result(
    text: str | None,
    finish: str | None,
    input_tokens: int | None,
    output_tokens: int | None,
    *,
    thinking: str = "",
    tool_calls: Sequence[ToolCall] = (),
    model: str | None = None,
    evidence: Evidence = ChatResult.evidence,
    state: Mapping[str, Any] | None = None,
    request: ChatRequest[Any] | CheckedRequest | None = None,
) -> ChatResult[Any]:
    """Make a ChatResult of what a server said, or raise if that is not a whole, usable reply.

    `finish` is the server's own word, None if it gave none. With `request`, the reply is held to it.
    """
    checked = validate(request) if isinstance(request, ChatRequest) else request
    said = Partial(text if isinstance(text, str) else "", thinking, tuple(tool_calls), state)
    try:
        if not isinstance(text, str | None):
            raise Fault("malformed", f"the text is not a string but {type(text).__name__}")
        return _judged(said, finish, input_tokens, output_tokens, model, evidence, checked)
    except Fault as fault:
        fault.status = 200
        raise _as_error(fault, said) from None


def _result_of(reply: Reply, evidence: Evidence, checked: CheckedRequest | None) -> ChatResult[Any]:
    if reply.half_character:
        raise Fault("incomplete", "the reply stopped inside a character")
    if checked and reply.calls and not reply.finish and not reply.calls[-1].fragments:
        name = reply.calls[-1].name  # with no finish to vouch for it, "no arguments" may mean "not yet"
        if any(tool.name == name and tool.parameters.get("properties") for tool in checked.tools):
            raise Fault("incomplete", f"the reply stopped before the arguments for {name}")
    said = reply.said(evidence.adapter, checked.messages if checked else ())
    finish = reply.overruled_finish or reply.finish or ("unknown" if reply.ended else None)
    return _judged(said, finish, *reply.token_counts(), reply.model, evidence, checked, reply.logprobs)


def _judged(
    said: Partial,
    finish: str | None,
    input_tokens: int | None,
    output_tokens: int | None,
    model: str | None,
    evidence: Evidence,
    checked: CheckedRequest | None,
    token_entries: Sequence[Any] | None = None,
) -> ChatResult[Any]:
    for count in (input_tokens, output_tokens):
        if count is not None and (type(count) is not int or count < 0):
            raise Fault("malformed", f"a token count is {count!r}")
    ending = _ending(finish)
    _check_whole(said, ending, output_tokens, checked)
    _check_calls(said.text, said.tool_calls, ending, checked)
    data = logprobs = None
    if checked is not None:
        _check_obeyed(said.text, output_tokens, checked)
        if checked.schema is not None and not said.tool_calls:
            data = _data(said.text, read_schema(checked.request.schema))
        # Servers may give none for a reply that is all tool calls.
        if (
            checked.logprobs is not None
            and token_entries is not None
            and (token_entries or not is_blank(said.text))
        ):
            logprobs = read_logprobs(token_entries, checked.logprobs)
    return ChatResult(
        text=said.text,
        finish="tool" if said.tool_calls else ending,
        input_tokens=input_tokens or None,
        output_tokens=output_tokens,
        thinking=said.thinking,
        tool_calls=said.tool_calls,
        data=data,
        model=model,
        evidence=evidence,
        state=said.state,
        logprobs=logprobs,
    )


def _ending(word: object) -> Finish:
    if word is None or word == "":
        raise Fault("incomplete", "the reply stopped before the server marked its end")
    spelled = word.lower() if isinstance(word, str) else ""
    if spelled in _FINISHES:
        return _FINISHES[spelled]
    raise Fault(
        _FAILED_FINISHES.get(spelled, "malformed"), f"the reply ended with {word!r}, not a normal end"
    )


def _check_whole(
    said: Partial, ending: Finish, output_tokens: int | None, checked: CheckedRequest | None
) -> None:
    text, thinking, calls = said.text, said.thinking, said.tool_calls
    is_cut = ending == "length"
    needs_whole = bool(calls)
    if checked is not None:
        # Ollama reports a normal tool finish when the limit falls in a later call, and hides that call.
        is_doubtful = bool(calls) or ending == "unknown"
        is_cut |= is_doubtful and (output_tokens or 0) >= checked.max_tokens
        hid_call = bool(checked.tools) and is_blank(text) and not thinking
        needs_whole |= hid_call or checked.schema is not None or checked.forces_call
    if is_cut and needs_whole:
        raise Fault("incomplete", "the reply reached its limit before it was whole; raise max_tokens")
    if is_blank(text) and not calls:
        if not is_cut and (kind := foreign_kind(blocks_in(said.state))):
            raise Fault("malformed", f"the reply has no text, only a block of unknown type {kind!r}")
        advice = ["pass think=False"] if thinking and not (checked and checked.think is False) else []
        advice += ["raise max_tokens"] if is_cut else []  # hidden thinking can use all of it
        cause = ": it was all thinking" if thinking else ": it reached its limit first" if is_cut else ""
        raise Fault("empty", f"the reply has no text{cause}{'; ' if advice else ''}{' or '.join(advice)}")


def _check_calls(
    text: str, calls: Sequence[ToolCall], ending: Finish, checked: CheckedRequest | None
) -> None:
    tools = {tool.name: tool for tool in checked.tools} if checked else {}
    if calls:
        problems = {c.id: problem for c in calls if (problem := _problem_with(c, tools.get(c.name), checked))}
        if problems:
            raise Fault("invalid_output", "; ".join(problems.values()), problems=problems)
    elif tools and checked and checked.schema is None and (name := call_left_in(text, tools)):
        if ending == "length":
            raise Fault("incomplete", f"the reply reached its limit in a call to {name}; raise max_tokens")
        raise _unusable(f"the server left a call to {name} as text, unparsed", text)
    elif ending == "tool" or (checked and checked.forces_call):
        raise _unusable("a tool call was due, and the reply has none", text)


def _problem_with(call: ToolCall, tool: Tool | None, checked: CheckedRequest | None) -> str | None:
    if not call.name:
        return "a tool call has no name"
    if not isinstance(call.arguments, dict) or isinstance(call.arguments, BrokenArguments):
        return f"the arguments for {call.name} are not a JSON object: {why_broken(call.arguments)}"
    if checked is None:
        return None
    if tool is None:
        return f"there is no tool named {call.name!r}"
    if checked.forced_tool not in (None, call.name):
        return f"{checked.forced_tool} had to be called, not {call.name}"
    try:
        tool.arguments_of(call)
    except ValueError as error:
        return f"wrong arguments for {call.name}: {error}"
    return None


def _unusable(why: str, text: str) -> Fault:
    return Fault("invalid_output", f"{why}; the reply began {beginning(text)}")


def _check_obeyed(text: str, output_tokens: int | None, checked: CheckedRequest) -> None:
    limit = checked.max_tokens
    if over_limit(output_tokens, limit):
        message = f"the server ignored max_tokens={limit} and wrote {output_tokens} tokens"
        raise Fault("unsupported", message, feature="max_tokens")
    for stop in checked.stop:
        if text.partition(stop)[2]:
            raise Fault("unsupported", f"the server wrote on past the stop string {stop!r}", feature="stop")


def _data(text: str, schema: object) -> Any:
    with LOADING:
        from adapter_schema import fit
    try:
        return fit(schema, load_json(unwrapped(text), unique=True))
    except ValueError as error:
        raise _unusable(f"the reply does not fit the schema: {error}", text) from None


# The adapters

# Even at 4,096 dimensions, the reply to so many texts stays within the limits on a reply.
_LARGEST_BATCH = 512
_SAMPLING_FIELDS = frozenset(
    {"seed", "min_p", "presence_penalty", "frequency_penalty", "repeat_penalty", "logprobs"}
)
_SHARED_FEATURES = frozenset({"top_p", "top_k", "stop", "think", "tools", "schema", "images"})


class Adapter:
    """A client for one server in one format. A format subclasses it and fills in the first block."""

    name: ClassVar[str]
    path: ClassVar[str]
    #: The optional request fields that the format has a place for. Any other is refused.
    carries: ClassVar[frozenset[str]]
    #: How a stream is framed: "sse" or "ndjson".
    framing: ClassVar[str] = "sse"
    #: Raised whenever a change to the mapping would make recorded traffic mean something else.
    mapping_version: ClassVar[int] = 1
    models_path: ClassVar[str] = "/v1/models"

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        """The request body."""
        raise NotImplementedError

    def read_whole(self, document: Any, reply: Reply) -> None:
        """Fill `reply` from a whole reply. A lookup that fails on a wrong shape is reported as malformed."""
        raise NotImplementedError

    def read_event(self, event: Any, reply: Reply) -> None:
        """Fill `reply` from one event of a stream."""
        raise NotImplementedError

    def own_headers(self, api_key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {api_key}"} if api_key else {}

    def __init__(
        self,
        base_url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 300,
        allow_remote: bool = False,
        server: str | Profile = "auto",
        headers: Mapping[str, str] | None = None,
        transport: Transport | None = None,
        ssl_context: SSLContext | None = None,
        observers: Sequence[Observer] = (),
    ) -> None:
        check_number("timeout", timeout, (int, float), 0.001, 10**6)
        key = api_key.strip() if isinstance(api_key, str) else api_key
        if key is not None and not (isinstance(key, str) and key.isascii() and key.isprintable()):
            raise ValueError("api_key: expected one line of ASCII text")
        check_flag("allow_remote", allow_remote)
        if ssl_context is not None and transport is not None:
            raise ValueError(
                "ssl_context: your own transport connects, so give it HttpTransport(ssl_context)"
            )
        self._site = Site(base_url, self.path, allow_remote, request_headers(self.own_headers(key), headers))
        self._site.feedback.heed(transport)
        self._server = ServerCache(self._site, server)
        self._observers = checked_observers(observers)
        self._owns_transport = transport is None
        self._driver = Driver(HttpTransport(ssl_context) if transport is None else transport)
        self.url = self._site.address.url(self._site.chat_path)
        self.timeout = timeout

    def complete(self, model: str, request: ChatRequest[Data]) -> ChatResult[Data]:
        call = self._call(model, request, stream=False)
        return self._driver.run(self._observed(call, _chat(call)), self.timeout)

    async def acomplete(self, model: str, request: ChatRequest[Data]) -> ChatResult[Data]:
        call = self._call(model, request, stream=False)
        return await self._driver.arun(self._observed(call, _chat(call)), self.timeout)

    def stream(self, model: str, request: ChatRequest[Data]) -> Stream[ChatResult[Data]]:
        """Use as `with adapter.stream(...) as stream: for delta in stream: ...`, then `stream.result`."""
        return Stream(*self._streamed(model, request), self._driver, self.timeout)

    def astream(self, model: str, request: ChatRequest[Data]) -> AsyncStream[ChatResult[Data]]:
        return AsyncStream(*self._streamed(model, request), self._driver, self.timeout)

    def embed(
        self,
        model: str,
        texts: str | Iterable[str],
        *,
        dimensions: int | None = None,
        allow_truncation: bool = False,
        batch_size: int = 128,
    ) -> Embeddings:
        """A vector for each text. `timeout` holds for each batch."""
        plan = self._embedded(model, texts, dimensions, allow_truncation, batch_size)
        return self._driver.run(plan, self.timeout)

    async def aembed(
        self,
        model: str,
        texts: str | Iterable[str],
        *,
        dimensions: int | None = None,
        allow_truncation: bool = False,
        batch_size: int = 128,
    ) -> Embeddings:
        plan = self._embedded(model, texts, dimensions, allow_truncation, batch_size)
        return await self._driver.arun(plan, self.timeout)

    def count_tokens(self, model: str, request: ChatRequest[Any]) -> TokenCount:
        """The prompt's exact size. One that is too long is an answer here, and no error."""
        return self._driver.run(self._counted(model, request), self.timeout)

    async def acount_tokens(self, model: str, request: ChatRequest[Any]) -> TokenCount:
        return await self._driver.arun(self._counted(model, request), self.timeout)

    def body(self, model: str, request: ChatRequest[Any], *, stream: bool = False) -> dict[str, Any]:
        """What would be sent, for the server as far as it is known by now. No I/O."""
        try:
            call = self._call(model, request, stream)
            return call.write(call.carried(), stream)
        except Fault as fault:
            error = self._error(fault)
        raise error

    def parse(
        self, status: int, body: str | bytes, request: ChatRequest[Any] | None = None, *, stream: bool = False
    ) -> ChatResult[Any]:
        """The result in a reply's body, held to `request` if there is one. No I/O."""
        data = body.encode("utf-8", "surrogateescape") if isinstance(body, str) else body
        checked, reply, profile = (
            None if request is None else validate(request),
            Reply(),
            self._server.profile,
        )
        try:
            decode_response(HttpResponse(status, {}, data), self, reply, stream)
            settle(profile, checked, reply)
            return _result_of(reply, reply.evidence(self.name, profile.name), checked)
        except Fault as fault:
            error = self._error(fault, reply=reply, history=checked.messages if checked else ())
        raise error

    def server(self) -> str:
        """The name of the server's profile, such as "ollama" or "generic"."""
        return self._ask(self._server.identify()).profile.name

    def models(self) -> list[str]:
        """The names of the server's models."""
        path = self._site.path_of(self.models_path)
        return self._ask(self._site.list_models(path), path)

    def describe(self, model: str) -> Description:
        """Ask afresh for the server's profile and version, and for all that it declares about `model`."""
        return self._ask(self._server.describe(model))

    def context_window(self, model: str) -> int | None:
        """The context that the server says `model` runs with. Ollama says so only of a loaded model."""
        return self._ask(self._server.window(model))

    def capabilities(self, model: str) -> dict[str, Support]:
        """What this format and server can carry and the model declares, by request field. No guesses."""
        profile, _, info = self.describe(model)
        offer, is_served = profile.offer(self.name, self.carries, model, info), self.name not in profile.lacks
        found = {
            each.value: offer.support(each) if is_served else "unsupported"
            for each in (Feature.CHAT, *sorted(OPTIONAL_FIELDS))
        }
        return found | {"embed": offer.support(Feature.EMBED)}

    def provenance(self, model: str) -> Provenance:
        """Ask afresh which server, version and weights stand behind `model`."""
        profile, version, info = self.describe(model)
        return Provenance(
            self.name, profile.name, version, model, info.digest, __version__, self.mapping_version
        )

    def send(self, path: str, body: Mapping[str, Any] | None = None) -> HttpResponse:
        """One raw exchange with this server, outside the contract: nothing is checked or refused."""
        if not re.fullmatch("/[!-~]*", path):  # anything else could name another host, or add a header
            raise ValueError("path: expected a slash and then ASCII without spaces, such as /api/tags")
        path = self._site.path_of(path)
        return self._ask(self._site.send(self.name, path, body), path)

    def read(self, response: HttpResponse, *, stream: bool = False, path: str = "", model: str = "") -> Reply:
        """What a response from `send` says, with no rule applied. One that reports an error raises it."""
        reply = Reply()
        try:
            decode_response(response, self, reply, stream)
            return reply
        except Fault as fault:
            error = self._error(fault, self._site.path_of(path or self.path), model, reply)
        raise error

    def _call(self, model: str, request: ChatRequest[Any], stream: bool) -> Call[CheckedRequest]:
        return Call(self, self._server, self._site.chat_path, model, validate(request), stream)

    def _streamed(self, model: str, request: ChatRequest[Any]) -> tuple[Plan[ChatResult[Any]], StreamDecoder]:
        call = self._call(model, request, stream=True)
        assert call.decoder is not None
        return self._observed(call, _chat(call)), call.decoder

    def _embedded(
        self, model: str, texts: object, dimensions: int | None, may_cut: bool, batch_size: int
    ) -> Plan[Embeddings]:
        if dimensions is not None:
            check_number("dimensions", dimensions, int, 1, _LARGEST)
        check_flag("allow_truncation", may_cut)
        check_number("batch_size", batch_size, int, 1, _LARGEST_BATCH)
        embed = Embed(self.name, self._server, model, checked_texts(texts), dimensions, may_cut, batch_size)
        return self._observed(embed, _embeddings(embed))

    def _counted(self, model: str, request: ChatRequest[Any]) -> Plan[TokenCount]:
        count = Count(self, self._server, self._site.chat_path, model, validate(request), stream=False)
        return self._observed(count, count.count())

    def _observed(self, errand: Errand, plan: Plan[_T]) -> Plan[_T]:
        """Any operation's plan, with its Fault as an AdapterError, and with the observers told."""
        observers = listening(self._observers)
        if operation := errand.operation() if observers else None:
            tell(observers, "started", operation)
        error: BaseException
        try:
            errand.started = monotonic()
            answered = yield from plan
        except (Fault, LeftEarly) as caught:
            fault = caught if isinstance(caught, Fault) else None
            told = fault or Fault("incomplete", "the stream was closed before its end")
            error = self._error(told, errand.path, errand.model, errand.reply, errand.history, errand.profile)
            outcome = errand.outcome(f"{error.kind}/{error.reason}" if fault else "left")
            errand.failed(fault, error)
            # A failed stream and its error refer to each other, and must not keep a large body with them.
            told.raw = errand.reply.raw = caught.__traceback__ = caught.__context__ = None
        except BaseException as other:
            error = other
            outcome = errand.outcome(type(other).__name__ if isinstance(other, Exception) else "left")
        else:
            self._server.has_answered = True
            if observers:
                tell(observers, "ended", operation, errand.outcome(getattr(answered, "finish", "ok")))
            return answered
        if outcome.ending == "left":
            tell(observers, "left", operation, outcome)
        else:
            tell(observers, "failed", operation, outcome, error)
        try:
            raise error  # out here it has no context, which would hold the server's bytes and perhaps the key
        finally:
            del error  # or its traceback would keep it, and the reply, until a garbage collection

    def _ask(self, plan: Plan[_T], path: str = "") -> _T:
        try:
            return self._driver.run(plan, self.timeout)
        except Fault as fault:
            error = self._error(fault, path)
        finally:
            self._server.reset_identity()
        raise error

    def _error(
        self,
        fault: Fault,
        path: str | None = None,
        model: str = "",
        reply: Reply | None = None,
        history: Sequence[Message] = (),
        profile: Profile | None = None,
    ) -> AdapterError:
        if reply is not None and reply.raw is not None:
            fault.status, fault.raw = fault.status or 200, fault.raw or reply.raw or None
        profile = profile or self._server.profile
        backend_of(profile).reword(fault, profile, self.name, model)
        if fault.status is None and fault.feature in OPTIONAL_FIELDS and fault.feature not in self.carries:
            formats = {name: format.carries for name, format in ADAPTERS.items()}
            fault.advice = other_format(profile, formats, Feature(fault.feature))
        url = None if path is None else self._site.address.url(path)
        shown = explained(fault, secrets_in(self._site.headers), url)
        return _as_error(shown, reply.said(self.name, history) if reply else None)

    def close(self) -> None:
        """Close idle connections. A transport that was passed in is left to its owner."""
        if self._owns_transport:
            self._driver.transport.close()

    async def aclose(self) -> None:
        if self._owns_transport:
            await self._driver.transport.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}>"


def _chat(call: Call[CheckedRequest]) -> Plan[ChatResult[Any]]:
    yield from call.run()
    return _result_of(call.reply, call.evidence(), call.settings)


def _embeddings(embed: Embed) -> Plan[Embeddings]:
    yield from embed.run()
    return Embeddings(embed.vectors, embed.reply.token_counts()[0], embed.reply.model, embed.evidence())


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _template_switch(think: object, dialect: Dialect) -> dict[str, bool] | None:
    return {"enable_thinking": bool(think)} if dialect.template_switch and think is not None else None


class OllamaChatAdapter(Adapter):
    name = NATIVE
    path = "/api/chat"
    carries = _SHARED_FEATURES | _SAMPLING_FIELDS | {"context_tokens", "keep_alive"}
    framing = "ndjson"
    models_path = "/api/tags"

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        return native_prompt(model, checked.messages, checked.tools) | _given(
            stream=stream,
            think=checked.think,
            truncate=checked.allow_truncation,
            format=checked.schema,
            keep_alive=checked.keep_alive,
            logprobs=None if checked.logprobs is None else True,
            top_logprobs=checked.logprobs,
            options=_given(
                num_predict=checked.max_tokens,
                temperature=checked.temperature,
                top_p=checked.top_p,
                top_k=checked.top_k,
                min_p=checked.min_p,
                presence_penalty=checked.presence_penalty,
                frequency_penalty=checked.frequency_penalty,
                repeat_penalty=checked.repeat_penalty,
                seed=checked.seed,
                num_ctx=checked.context_tokens,
                stop=list(checked.stop) or None,
            ),
        )

    def read_event(self, event: Any, reply: Reply) -> None:
        if (message := event.get("message")) is not None:
            if "thinking" in message:
                reply.add_thinking(message["thinking"])
            reply.add_text(message.get("content"))
            for call in message.get("tool_calls") or ():
                name, arguments = call["function"].get("name"), call["function"].get("arguments")
                # Docker Model Runner passes on fragments of text where Ollama sends whole calls.
                add = reply.start_call if name and type(arguments) is not str else reply.add_call_fragment
                add(None, call.get("id"), name, arguments)
        if "logprobs" in event:
            reply.add_logprobs(event["logprobs"])
        if event.get("done") is True:
            reply.ended = True
            reply.set_finish(event.get("done_reason"))
            reply.set_model(event.get("model"))
            reply.set_counts(
                input=event.get("prompt_eval_count"),
                output=event.get("eval_count"),
                cached=event.get("prompt_eval_cached_count"),
            )
            reply.set_timings(
                load=event.get("load_duration"),
                prompt=event.get("prompt_eval_duration"),
                generate=event.get("eval_duration"),
                per_ms=10**6,
            )

    def read_whole(self, document: Any, reply: Reply) -> None:
        if document["message"] is None:
            raise TypeError("the message is null")
        self.read_event(document, reply)


class OpenAICompatibleAdapter(Adapter):
    name = OPENAI
    path = "/v1/chat/completions"
    carries = _SHARED_FEATURES | _SAMPLING_FIELDS | {"tool_choice"}

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        body = _given(
            model=model,
            messages=[self._turn(message, dialect) for message in checked.messages],
            stream=stream,
            stream_options={"include_usage": True} if stream and dialect.stream_usage else None,
            temperature=checked.temperature,
            top_p=checked.top_p,
            top_k=checked.top_k,
            min_p=checked.min_p,
            presence_penalty=checked.presence_penalty,
            frequency_penalty=checked.frequency_penalty,
            seed=checked.seed,
            stop=list(checked.stop) or None,
            reasoning_effort=dialect.effort(checked.think),
            chat_template_kwargs=_template_switch(checked.think, dialect),
        )
        body[dialect.limit_field] = checked.max_tokens
        if checked.repeat_penalty is not None:
            body[dialect.repeat_field] = checked.repeat_penalty
        if checked.logprobs is not None:
            body.update(logprobs=True, top_logprobs=max(checked.logprobs, dialect.least_alternatives))
        if checked.tools:
            body["tools"] = function_tools(checked.tools, self.name)
        if checked.forces_call:
            named = {"type": "function", "function": {"name": checked.tool_choice}}
            body["tool_choice"] = "required" if checked.tool_choice == "required" else named
        if checked.schema is not None:
            described = {"name": "reply", "schema": checked.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        return body

    def _turn(self, message: Message, dialect: Dialect) -> dict[str, Any]:
        kept = message.state and message.state.get(self.name)
        if type(kept) is not dict:
            return openai_turn(message, dialect.thinking_field)
        # A known server reads only its own field. Any other gets the one that this turn came in.
        named = (name for name in map(kept.get, ("thinking_field", "given_as")) if name in THINKING_FIELDS)
        turn = openai_turn(message, dialect.thinking_field or next(named, None))
        turn |= _given(**{name: dig(kept, "signatures", name) for name in SIGNATURE_FIELDS})
        for call in turn.get("tool_calls", ()):
            call |= _given(extra_content=dig(kept, "calls", call["id"]))
        return turn | _given(reasoning_details=kept.get("blocks"))

    def read_whole(self, document: Any, reply: Reply) -> None:
        choice = document["choices"][0]
        self._read_message(choice["message"], reply, is_piece=False)
        reply.add_logprobs(dig(choice, "logprobs", "content"))
        self._read_ending(document, choice, reply)
        reply.set_whole_finish(choice.get("finish_reason"))

    def read_event(self, event: Any, reply: Reply) -> None:
        choice = choices[0] if (choices := event.get("choices")) else {}
        if choice.get("index"):  # another candidate, asked for through `extra`
            return
        if (delta := choice.get("delta")) is not None:
            self._read_message(delta, reply, is_piece=True)
        if logprobs := choice.get("logprobs"):
            reply.add_logprobs(dig(logprobs, "content"))
        if choice.get("finish_reason") or event.get("usage") or reply.model is None or "error" in choice:
            self._read_ending(event, choice, reply)

    def _read_message(self, message: Any, reply: Reply, is_piece: bool) -> None:
        if message.keys() <= _PLAIN_KEYS and type(text := message.get("content")) is str:
            reply.add_text(text)  # as for nearly every token
            return
        for name in THINKING_FIELDS:
            if thinking := message.get(name):
                reply.add_thinking(thinking)
                reply.state["thinking_field"] = name
                break
        for detail in items_of(message.get("reasoning_details")):
            reply.blocks.add_detail(detail, is_piece)
            if "thinking_field" not in reply.state:  # most servers give the same text in both
                reply.add_thinking(detail_text(detail))
        for name in SIGNATURE_FIELDS:
            if message.get(name):
                reply.state.setdefault("signatures", {})[name] = message[name]
        if type(content := message.get("content")) is list:
            self._read_parts(content, reply.add_text, reply)
        else:
            reply.add_text(content)
        if refusal := message.get("refusal"):
            reply.add_text(refusal)
            reply.finish = "refusal"
        calls = message.get("tool_calls") or ()
        if not calls and any((message.get("function_call") or {}).values()):  # the older spelling of one call
            calls = [{"function": message["function_call"]}]
        add_call = reply.add_call_fragment if is_piece else reply.start_call
        for call in calls:
            function = call.get("function") or {}
            draft = add_call(
                call.get("index"), call.get("id"), function.get("name"), function.get("arguments")
            )
            draft.state = call.get("extra_content", draft.state)

    def _read_parts(self, parts: Any, add: Callable[[object], None], reply: Reply) -> None:
        for part in parts:
            kind = part["type"]
            if kind in ("text", "output_text", "summary_text"):
                add(part["text"])
            elif kind not in ("thinking", "reasoning"):
                raise Fault("malformed", f"the reply has a part of unknown type {kind!r}")
            elif type(inner := part.get(kind) or part.get("summary") or part.get("text")) is list:
                self._read_parts(inner, reply.add_thinking, reply)
            else:
                reply.add_thinking(inner)

    def _read_ending(self, document: Any, choice: Any, reply: Reply) -> None:
        if error_in(choice):
            raise read_error(200, dump_json(choice).encode())
        reply.set_finish(choice.get("finish_reason"))
        reply.set_model(document.get("model"))
        if (usage := document.get("usage")) is not None:
            self._read_usage(usage, reply)
        if timings := document.get("timings"):
            reply.set_timings(prompt=dig(timings, "prompt_ms"), generate=dig(timings, "predicted_ms"))

    def _read_usage(self, usage: Any, reply: Reply) -> None:
        read, written, total = map(usage.get, ("prompt_tokens", "completion_tokens", "total_tokens"))
        cached = dig(usage, "prompt_tokens_details", "cached_tokens")
        if cached is None:  # as gateways to Anthropic, and DeepSeek, spell it
            cached = usage.get("cache_read_input_tokens", usage.get("prompt_cache_hit_tokens"))
        thinking = dig(usage, "completion_tokens_details", "reasoning_tokens")
        if positive(read) and positive(total) and type(written) is int and written >= 0:
            # xAI and Gemini count thinking in the total alone. Some gateways do that with cached input.
            apart = total - read - written
            if apart > 0 and (apart == thinking or (thinking is None and apart != cached)):
                written += apart
        reply.set_counts(input=read, output=written, cached=cached, thinking=thinking)


_PLAIN_KEYS = frozenset({"role", "content"})
_BUDGET_SHARES: dict[object, float] = {"low": 0.25, "medium": 0.5, "high": 0.75, "max": 1, True: 1}


class AnthropicCompatibleAdapter(Adapter):
    name = ANTHROPIC
    path = "/v1/messages"
    carries = _SHARED_FEATURES | {"tool_choice"}

    def own_headers(self, api_key: str | None) -> dict[str, str]:
        return _given(**{"anthropic-version": "2023-06-01", "x-api-key": api_key or None})

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        first = checked.messages[0]
        system = arranged(blocks, first.text) if (blocks := blocks_in(first.state)) else first.text
        body = _given(
            model=model,
            system=system if first.role == "system" else None,
            messages=self._turns(checked.messages, dialect),
            stream=stream,
            max_tokens=checked.max_tokens,
            temperature=checked.temperature,
            top_p=checked.top_p,
            top_k=checked.top_k,
            stop_sequences=list(checked.stop) or None,
            thinking={"type": "disabled"} if checked.think is False else None,
            chat_template_kwargs=_template_switch(checked.think, dialect),
        )
        if isinstance(checked.think, str) and dialect.level_is_effort:
            body["output_config"] = {"effort": checked.think}
        elif checked.think:
            share = int((checked.max_tokens - 1) * _BUDGET_SHARES[checked.think])
            least = LEAST_BUDGET if checked.think is True else dialect.least_budget
            body["thinking"] = {"type": "enabled", "budget_tokens": max(share, least)}
        if checked.withheld_tools and dialect.keeps_tools:
            body["tool_choice"] = {"type": "none"}
        if tools := checked.tools or (checked.withheld_tools if dialect.keeps_tools else ()):
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                | (dig(tool.state, self.name) or {})
                for tool in tools
            ]
        if checked.forces_call:
            named = {"type": "tool", "name": checked.tool_choice}
            body["tool_choice"] = {"type": "any"} if checked.tool_choice == "required" else named
        if checked.schema is not None:
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": checked.schema}
        return body

    def _turns(self, messages: Sequence[Message], dialect: Dialect) -> list[dict[str, Any]]:
        turns: list[dict[str, Any]] = []
        answers: list[dict[str, Any]] = []
        for message in messages:
            if message.role == "tool":
                if not answers:  # the answers to one turn's calls go back together
                    turns.append({"role": "user", "content": answers})
                answer = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.text}
                for block in blocks_in(message.state):
                    answer |= marks_of(block)
                answers.append(answer | {"is_error": True} if message.error else answer)
            elif message.role != "system":
                answers = []
                has_blocks = message.images or message.tool_calls or message.thinking or message.state
                content = self._blocks(message, dialect) if has_blocks else message.text
                turns.append({"role": message.role, "content": content})
        return turns

    def _blocks(self, message: Message, dialect: Dialect) -> list[dict[str, Any]]:
        blocks = blocks_in(message.state)
        others = [block for block in blocks if block.get("type") != "thinking"]
        # A server that takes unsigned thinking may read only the last block of it.
        if (
            message.thinking
            and dialect.thinking_field
            and (len(blocks) - len(others) > 1 or all("slot" in block for block in blocks))
        ):
            blocks = [{"type": "thinking", "thinking": message.thinking}, *others]
        sources = [
            {"type": "base64", "media_type": media_type(i), "data": to_base64(i)} for i in message.images
        ]
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.tool_calls
        ]
        return arranged(blocks, message.text, [{"type": "image", "source": s} for s in sources], calls)

    def read_whole(self, document: Any, reply: Reply) -> None:
        content = document["content"]
        if type(content) is str:
            reply.add_text(content)
        elif content is not None:
            for index, block in enumerate(content):
                self._read_block(index, block, reply)
        reply.set_whole_finish(document.get("stop_reason"))
        reply.set_model(document.get("model"))
        self._read_usage(document.get("usage"), reply)

    def read_event(self, event: Any, reply: Reply) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._read_delta(event.get("index"), event["delta"], reply)
        elif kind == "content_block_start":
            self._read_block(event.get("index"), event["content_block"], reply)
        elif kind == "message_start":
            reply.set_model(event["message"].get("model"))
            # The output count here is a placeholder, and must not stand if no later one comes.
            unknown = {"output_tokens": None, "output_tokens_details": None}
            self._read_usage({**(event["message"].get("usage") or {}), **unknown}, reply)
        elif kind == "message_delta":
            reply.set_finish((event.get("delta") or {}).get("stop_reason"))
            self._read_usage(event.get("usage"), reply)
        elif kind == "message_stop":
            reply.ended = True

    def _read_block(self, index: object, block: Any, reply: Reply) -> None:
        kind = block["type"]
        if kind in ("text", "tool_use"):
            reply.blocks.start(index, slot(kind, block))
        if kind == "text":
            reply.add_text(block.get("text"))
        elif kind == "thinking":
            reply.add_thinking(block.get("thinking"))
            reply.keep(index, type=kind, thinking=block.get("thinking"), signature=block.get("signature"))
        elif kind == "tool_use":  # in a stream, `input` is an empty placeholder for what follows
            arguments = block.get("input")
            reply.start_call(index, block.get("id"), block["name"], None if arguments == {} else arguments)
        else:
            reply.blocks.start(index, block)

    def _read_delta(self, index: object, delta: Any, reply: Reply) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            reply.add_text(delta["text"])
        elif kind == "thinking_delta":
            reply.add_thinking(delta["thinking"])
            reply.keep(index, thinking=delta["thinking"])
        elif kind == "signature_delta":
            reply.keep(index, signature=delta["signature"])
        elif kind == "input_json_delta" and not reply.blocks.takes_input(index):
            reply.add_call_fragment(index, None, None, delta["partial_json"])
        else:
            reply.blocks.add_delta(index, delta)

    def _read_usage(self, usage: Any, reply: Reply) -> None:
        if usage is not None:
            reply.set_counts(
                input=usage.get("input_tokens"),
                cache_read=usage.get("cache_read_input_tokens"),
                cache_write=usage.get("cache_creation_input_tokens"),
                output=usage.get("output_tokens"),
                thinking=dig(usage, "output_tokens_details", "thinking_tokens"),
            )


ADAPTERS: dict[str, type[Adapter]] = {
    format.name: format for format in (OllamaChatAdapter, OpenAICompatibleAdapter, AnthropicCompatibleAdapter)
}


def from_env(api: str | None = None, **settings: Any) -> Adapter:
    """An adapter from ADAPTER_API and the variables of `settings_from_env`. Arguments win over them."""
    api = api or _variable("ADAPTER_API") or NATIVE
    if api not in ADAPTERS:
        raise ValueError(f"ADAPTER_API: expected one of {', '.join(ADAPTERS)}, not {api!r}")
    return ADAPTERS[api](**settings_from_env() | settings)


def settings_from_env() -> dict[str, Any]:
    """ADAPTER_BASE_URL, ADAPTER_API_KEY and ADAPTER_ALLOW_REMOTE, as an adapter's keyword arguments."""
    allow_remote = (_variable("ADAPTER_ALLOW_REMOTE") or "0").lower()
    if allow_remote not in (*_YES, "0", "false", "no", "off"):
        raise ValueError(f"ADAPTER_ALLOW_REMOTE: expected 1 or 0, not {allow_remote!r}")
    base_url, api_key = _variable("ADAPTER_BASE_URL"), _variable("ADAPTER_API_KEY")
    return {"base_url": base_url, "api_key": api_key, "allow_remote": allow_remote in _YES}


_YES = ("1", "true", "yes", "on")


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


if __name__ == "__main__":
    from adapter_tools.cli import main

    sys.exit(main())
