"""The one accumulator that every format fills, from a whole reply or event by event."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

from . import limits
from .blocks import BlockDrafts
from .faults import Fault
from .json_text import dump_json
from .messages import Message, Partial, ToolCall
from .model_text import BrokenArguments, read_arguments
from .stops import StopCutter

STOP_WORDS = ("stop", "end_turn", "stop_sequence", "eos", "eos_token")
TOOL_WORDS = ("tool", "tool_calls", "tool_use", "function_call")
_MOST_TRIAL_PARSES = 64


class Delta(NamedTuple):
    """One piece of a streamed reply. Either part may be empty."""

    text: str
    thinking: str


class Evidence(NamedTuple):
    """Where a result came from. `unchecked` names what this server gave no way to verify."""

    adapter: str
    server: str
    server_version: str | None = None
    digest: str | None = None
    status: int = 200
    raw_finish: str | None = None
    total_ms: float | None = None
    unchecked: tuple[str, ...] = ()
    #: From the start of a stream to its first output, as measured here.
    first_token_ms: float | None = None
    # The rest are as the server gave them.
    load_ms: float | None = None
    prompt_ms: float | None = None
    generate_ms: float | None = None
    cached_tokens: int | None = None
    thinking_tokens: int | None = None


class CallDraft:
    """A tool call as it arrives. `state` is whatever the server wants back with it."""

    def __init__(self, call_id: str, name: str) -> None:
        self.id = call_id
        self.name = name
        self.fragments: list[str] = []
        self.state: Any = None
        self._trial_parses = 0

    def arguments(self) -> dict[str, Any]:
        text = "".join(self.fragments)
        try:
            return read_arguments(_paired(text))
        except UnicodeError:
            return BrokenArguments(invalid_json=text)

    def is_whole(self) -> bool:
        if not self.fragments or not self.fragments[-1].rstrip().endswith("}"):
            return False
        self._trial_parses += 1  # each reads all the fragments, so one for each would take quadratic time
        return self._trial_parses <= _MOST_TRIAL_PARSES and type(self.arguments()) is dict


class Reply:
    """What a server has said so far. Methods take values as parsed, None included, and check them."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.thinking: list[str] = []
        self.deltas: deque[Delta] = deque()
        self.calls: list[CallDraft] = []
        self.finish: str | None = None
        #: What the finish counts as, where the server's own word cannot be believed.
        self.overruled_finish: str | None = None
        self.model: str | None = None
        self.counts: dict[str, int] = {}
        #: The server's own entries, one for each token.
        self.logprobs: list[Any] = []
        self.load_ms: float | None = None
        self.prompt_ms: float | None = None
        self.generate_ms: float | None = None
        #: When a stream's first output came, by `time.monotonic()`.
        self.first_token_at: float | None = None
        #: The body of a 200, or the last event of its stream. None until one has come.
        self.raw: bytes | None = None
        #: Set by the format at the server's end marker, such as `[DONE]`.
        self.ended = False
        #: JSON that the format wants back when this turn is sent again.
        self.state: dict[str, Any] = {}
        self.blocks = BlockDrafts(self.text)
        self._calls_by_key: dict[tuple[str, object], CallDraft] = {}
        self._several_open = False
        #: The first half of a surrogate pair. Servers that count in UTF-16 cut pieces between the two.
        self.half_character = ""
        #: Set where the server leaves its stop string in the text.
        self.cutter: StopCutter | None = None

    def add_text(self, text: object) -> None:
        if type(text) is not str or not text.isascii() or self.half_character:
            text = self._whole_characters(text, "the text")
        if self.cutter:
            text = self.cutter.take(text)
        if text:
            self.text.append(text)
            self.deltas.append(Delta(text, ""))

    def add_thinking(self, thinking: object) -> None:
        if piece := self._whole_characters(thinking, "the thinking"):
            self.thinking.append(piece)
            self.deltas.append(Delta("", piece))

    def _whole_characters(self, value: object, what: str) -> str:
        piece = _text(value, what)
        if not piece or (not self.half_character and piece.isprintable()):  # a surrogate is not printable
            return piece
        piece, self.half_character = self.half_character + piece, ""
        if "\ud800" <= piece[-1] <= "\udbff":
            piece, self.half_character = piece[:-1], piece[-1]
        try:
            return _paired(piece)
        except UnicodeError:
            raise Fault("malformed", f"{what} is not valid Unicode") from None

    def set_finish(self, word: object) -> None:
        """Keep the server's own word. An empty one means "not yet", and erases nothing.

        Gateways close every stream with a "stop" of their own, which must not hide a limit or a failure.
        """
        word = _text(word, "the finish reason")
        if word and (self.finish is None or self.finish.lower() in (*STOP_WORDS, *TOOL_WORDS)):
            self.finish = word
        if word and (cutter := self.cutter):
            self.cutter = None
            self.add_text(cutter.rest())

    def set_whole_finish(self, word: object) -> None:
        """In a whole reply an empty word is no "not yet": the server has ended, and gives no reason."""
        self.set_finish(word)
        self.ended |= word == ""

    def set_model(self, name: object) -> None:
        if type(name) is str and name:
            self.model = name

    def set_counts(
        self,
        *,
        input: object = None,
        output: object = None,
        cache_read: object = None,
        cache_write: object = None,
        cached: object = None,
        thinking: object = None,
    ) -> None:
        """Take running totals.

        `cache_read` and `cache_write` are input that `input` leaves out. `cached` is a share of `input`, and
        `thinking` a share of `output`: nothing rests on those two, so an odd one is only unknown.
        """
        totals = {"input": input, "output": output, "cache_read": cache_read, "cache_write": cache_write}
        given = {}
        for name, count in totals.items():
            if type(count) is int and count >= 0:
                given[name] = count
            elif count is not None:
                raise Fault("malformed", f"the {name} token count is {count!r}")
        total = sum(given.values())
        if total and total == given.get("output"):  # the zeros beside it are placeholders
            given, cached = {"output": total}, None
        for name, count in (("cached", cached), ("thinking", thinking)):
            if type(count) is int and count >= 0:
                given[name] = count
        if not total:  # zeros alone are a placeholder, and replace nothing
            given.update(self.counts)
        self.counts.update(given)

    def set_timings(
        self, *, load: object = None, prompt: object = None, generate: object = None, per_ms: float = 1
    ) -> None:
        """Take the server's own times, in a unit of which `per_ms` make a millisecond."""
        self.load_ms = _duration(load, per_ms)
        self.prompt_ms = _duration(prompt, per_ms)
        self.generate_ms = _duration(generate, per_ms)

    def add_logprobs(self, entries: object) -> None:
        """Take entries that have `token`, `logprob` and `top_logprobs`."""
        if type(entries) is list:
            self.logprobs += entries

    def token_counts(self) -> tuple[int | None, int | None]:
        """The whole input, cached tokens included, and the whole output."""
        counts = self.counts
        if "input" not in counts:
            return None, counts.get("output")
        whole_input = counts["input"] + counts.get("cache_read", 0) + counts.get("cache_write", 0)
        return whole_input or None, counts.get("output")

    @property
    def cached_tokens(self) -> int | None:
        """How much of the input was read from the server's cache, if it said."""
        return self.counts.get("cached", self.counts.get("cache_read"))

    @property
    def thinking_tokens(self) -> int | None:
        """How much of the output was thinking, if the server said."""
        return self.counts.get("thinking")

    def evidence(
        self,
        api: str,
        server: str,
        *,
        version: str | None = None,
        digest: str | None = None,
        started: float | None = None,
        unchecked: tuple[str, ...] = (),
    ) -> Evidence:
        """Its times run from `started`, a `time.monotonic()` value, if there was a request."""
        first = self.first_token_at
        return Evidence(
            adapter=api,
            server=server,
            server_version=version,
            digest=digest,
            raw_finish=self.finish,
            total_ms=None if started is None else (monotonic() - started) * 1000,
            unchecked=unchecked,
            first_token_ms=None if started is None or first is None else (first - started) * 1000,
            load_ms=self.load_ms,
            prompt_ms=self.prompt_ms,
            generate_ms=self.generate_ms,
            cached_tokens=self.cached_tokens,
            thinking_tokens=self.thinking_tokens,
        )

    def start_call(self, index: object, call_id: object, name: object, arguments: object) -> CallDraft:
        """Begin a tool call. `arguments` is an object, JSON text or the start of it, or None."""
        if self.calls and not self.calls[-1].is_whole():
            self._several_open = True
        call = CallDraft(_text(call_id, "a tool call's id"), _text(name, "a tool's name"))
        self.calls.append(call)
        if len(self.calls) > limits.PARTS:
            raise Fault("too_large", f"the reply has more than {limits.PARTS} tool calls")
        for key in (("index", index), ("index", None), ("id", call.id)):  # no index means the latest call
            self._calls_by_key[key] = call
        _extend(call, arguments)
        return call

    def add_call_fragment(self, index: object, call_id: object, name: object, arguments: object) -> CallDraft:
        """Add a piece of a streamed call, which may begin one. Servers leave out or repeat any part."""
        call_id, name = _text(call_id, "a tool call's id"), _text(name, "a tool's name")
        by_index = self._calls_by_key.get(("index", index))
        by_id = self._calls_by_key.get(("id", call_id)) if call_id else None
        if call_id and by_index is not None and by_index.id == call_id:
            by_id = by_index
        if name and by_index is None and index is not None:
            return self.start_call(index, call_id, name, arguments)
        call = by_id or by_index
        if call is None or (name and _begins_another(call, call_id, name, arguments)):
            return self.start_call(index, call_id, name, arguments)
        if index is None and by_id is None and not name and self._several_open:
            raise Fault("malformed", "a piece of a tool call does not say which of several it belongs to")
        if name != call.name:
            call.name += name
        call.id = call.id or call_id
        _extend(call, arguments)
        return call

    def keep(self, block: object, **fields: object) -> None:
        """Append to the text fields of an opaque block, such as signed thinking."""
        for name, piece in fields.items():
            self.blocks.append(block, name, _text(piece, f"a block's {name}"))

    def said(self, api: str, history: Sequence[Message] = ()) -> Partial:
        """The output so far. Its calls get ids that `history` does not have."""
        calls, state = [], self._opaque_state()
        if self.calls:
            ids = self._call_ids({call.id for message in history for call in message.tool_calls})
            for call_id, draft in zip(ids, self.calls, strict=True):
                calls.append(ToolCall(call_id, draft.name, draft.arguments()))
                if draft.state is not None:
                    state.setdefault("calls", {})[call_id] = draft.state
        return Partial(
            "".join(self.text), "".join(self.thinking), tuple(calls), {api: state} if state else None
        )

    def _opaque_state(self) -> dict[str, Any]:
        blocks = self.blocks.blocks()
        return {**self.state, "blocks": blocks} if blocks else dict(self.state)

    def _call_ids(self, taken: set[str]) -> list[str]:
        """An id for each call: the server's, unless it gave none or one that is already in use."""
        ids = []
        for call in self.calls:
            call_id, number = call.id, len(taken)
            while not call_id or call_id in taken:
                number += 1
                call_id = f"call_{number}"
            taken.add(call_id)
            ids.append(call_id)
        return ids


def over_limit(output_tokens: int | None, limit: int) -> bool:
    """Whether a count shows that the limit was ignored. Servers differ by a few in what they count."""
    return (output_tokens or 0) > limit + limit // 10 + 2


def _duration(value: Any, per_ms: float) -> float | None:
    return value / per_ms if type(value) in (int, float) and 0 <= value < 2**63 else None


def _begins_another(call: CallDraft, call_id: str, name: str, arguments: object) -> bool:
    if call_id and call.id and call_id != call.id:
        return True
    opens = type(arguments) is dict or (type(arguments) is str and arguments.lstrip().startswith("{"))
    if name != call.name:  # a name may come in pieces, but only ahead of the arguments
        return bool(call.fragments or (opens and call.name and not call_id))
    return opens and not call_id and call.is_whole()


def _paired(text: str) -> str:
    """Join the halves of surrogate pairs. One without its other half is a UnicodeError."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le")


def _extend(call: CallDraft, arguments: object) -> None:
    if arguments is not None and arguments != "":
        call.fragments.append(arguments if type(arguments) is str else dump_json(arguments))


def _text(value: object, what: str) -> str:
    if value is None:
        return ""
    if type(value) is not str:
        raise Fault("malformed", f"{what} is not a string: {value!r}")
    return value
