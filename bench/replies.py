"""What the mock says, in each format, shaped as Ollama says it. No I/O."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, Literal

from bench.clients import ANTHROPIC, NATIVE, OPENAI

MODEL = "bench-model"
Document = dict[str, Any]


def words(count: int) -> tuple[str, ...]:
    """All different, because litellm ends a stream that repeats itself."""
    syllables = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
    return tuple(" " + "".join(parts) for parts in islice(product(syllables, repeat=3), count))


@dataclass(frozen=True)
class Script:
    """How the mock answers a chat request."""

    pieces: tuple[str, ...] = words(40)
    #: The pieces are thinking, or the arguments of a call to `tool`, or else text.
    is_thinking: bool = False
    tool: str | None = None
    finish: str = "stop"
    has_counts: bool = True
    #: In a whole reply, each piece has a logprob and this many alternatives, unless it is 0.
    alternatives: int = 0
    #: All but "whole" leave the closing events out. "cut" drops the socket; "error" sends an error object.
    ending: Literal["whole", "unmarked", "cut", "error"] = "whole"
    status: int = 200
    redirect_to: str | None = None
    #: Seconds before the reply, between a stream's events, and between a whole reply's first bytes.
    wait: float = 0
    gap: float = 0
    drip: float = 0

    @property
    def text(self) -> str:
        return "".join(self.pieces)


def encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def whole(api: str, script: Script, input_tokens: int) -> bytes:
    return encode(_WHOLE[api](script, input_tokens))


def events(api: str, script: Script, input_tokens: int) -> list[bytes]:
    opening, closing = _STREAMED[api](script, input_tokens)
    if script.ending != "whole":
        closing = [error(api, 500, "the runner stopped unexpectedly")] if script.ending == "error" else []
    return [_framed(api, event) for event in (*opening, *closing)]


def error(api: str, status: int, message: str) -> Document:
    kind = "not_found_error" if status == 404 else "api_error"
    if api == NATIVE:
        return {"error": message}
    if api == OPENAI:
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": f"req_{_ID}"}


_ID = "5c0ffee15dead0beef42cafe"
TIME = "2027-01-01T09:30:00.123456789Z"
_CALL_ID = "call_b3nchm4r"
_DONE: Document = {}
Events = tuple[list[Document], list[Document]]


def _framed(api: str, event: Document) -> bytes:
    if api == NATIVE:
        return encode(event) + b"\n"
    name = f"event: {event['type']}\n" if api == ANTHROPIC else ""
    return b"%sdata: %s\n\n" % (name.encode(), b"[DONE]" if event is _DONE else encode(event))


def _logprobs(script: Script, pieces: Sequence[str]) -> list[Document]:
    def entry(token: str, rank: int) -> Document:
        return {"token": token, "logprob": -0.0314159265358979 - rank / 7, "bytes": list(token.encode())}

    others = [entry(token, rank) for rank, token in enumerate(words(script.alternatives))]
    return [entry(piece, 0) | {"top_logprobs": others} for piece in pieces]


def _native_part(script: Script, said: str) -> Document:
    message: Document = {"role": "assistant", "content": ""}
    if script.tool and said:
        function = {"index": 0, "name": script.tool, "arguments": json.loads(said)}
        message["tool_calls"] = [{"id": _CALL_ID, "function": function}]
    elif said:
        message["thinking" if script.is_thinking else "content"] = said
    return {"model": MODEL, "created_at": TIME, "message": message, "done": False}


def _native_end(script: Script, input_tokens: int) -> Document:
    end = {"done": True, "done_reason": script.finish.replace("tool", "stop"), "total_duration": 351_200_417}
    counts = {
        "load_duration": 30_118_250,
        "prompt_eval_count": input_tokens,
        "prompt_eval_duration": 5_902_114,
        "eval_count": len(script.pieces),
        "eval_duration": 301_447_906,
    }
    return end | counts if script.has_counts else end


def _native_whole(script: Script, input_tokens: int) -> Document:
    part = _native_part(script, script.text)
    if script.alternatives:
        part["logprobs"] = _logprobs(script, script.pieces)
    return part | _native_end(script, input_tokens) if script.ending == "whole" else part


def _native_streamed(script: Script, input_tokens: int) -> Events:
    pieces = [script.text] if script.tool else script.pieces
    last = _native_part(script, "") | _native_end(script, input_tokens)
    return [_native_part(script, piece) for piece in pieces], [last]


def _openai_reply(kind: str, *choices: Document) -> Document:
    head = {"id": "chatcmpl-417", "object": kind, "created": 1_798_795_800, "model": MODEL}
    return head | {"system_fingerprint": "fp_ollama", "choices": [{"index": 0} | each for each in choices]}


def _openai_message(script: Script, said: str) -> Document:
    message: Document = {"role": "assistant", "content": ""}
    if script.tool and said:
        function = {"name": script.tool, "arguments": said}
        message["tool_calls"] = [{"id": _CALL_ID, "index": 0, "type": "function", "function": function}]
    elif said:
        message["reasoning" if script.is_thinking else "content"] = said
    return message


def _openai_finish(script: Script) -> Document:
    return {"finish_reason": script.finish.replace("tool", "tool_calls")}


def _openai_usage(script: Script, input_tokens: int) -> Document:
    counts = {"prompt_tokens": input_tokens, "completion_tokens": len(script.pieces)}
    return {"usage": counts | {"total_tokens": sum(counts.values())}} if script.has_counts else {}


def _openai_whole(script: Script, input_tokens: int) -> Document:
    choice = {"message": _openai_message(script, script.text)} | _openai_finish(script)
    if script.alternatives:
        choice["logprobs"] = {"content": _logprobs(script, script.pieces)}
    return _openai_reply("chat.completion", choice) | _openai_usage(script, input_tokens)


def _openai_streamed(script: Script, input_tokens: int) -> Events:
    def chunk(said: str, finish: Document) -> Document:
        return _openai_reply("chat.completion.chunk", {"delta": _openai_message(script, said)} | finish)

    pieces = [script.text] if script.tool else script.pieces
    usage = _openai_usage(script, input_tokens)
    counted = [_openai_reply("chat.completion.chunk") | usage] if usage else []
    opening = [chunk(piece, {"finish_reason": None}) for piece in pieces]
    return opening, [chunk("", _openai_finish(script)), *counted, _DONE]


def _anthropic_message(*blocks: Document) -> Document:
    return {"id": f"msg_{_ID}", "type": "message", "role": "assistant", "model": MODEL, "content": blocks}


def _anthropic_block(script: Script, said: str) -> Document:
    if script.tool:
        return {"type": "tool_use", "id": _CALL_ID, "name": script.tool, "input": json.loads(said or "{}")}
    kind = "thinking" if script.is_thinking else "text"
    return {"type": kind, kind: said}


def _anthropic_finish(script: Script) -> Document:
    spellings = {"stop": "end_turn", "length": "max_tokens", "tool": "tool_use"}
    return {"stop_reason": spellings.get(script.finish, script.finish)}


def _anthropic_usage(script: Script, input_tokens: int, output_tokens: int) -> Document:
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return {"usage": usage} if script.has_counts else {}


def _anthropic_whole(script: Script, input_tokens: int) -> Document:
    message = _anthropic_message(_anthropic_block(script, script.text))
    return message | _anthropic_finish(script) | _anthropic_usage(script, input_tokens, len(script.pieces))


def _anthropic_streamed(script: Script, input_tokens: int) -> Events:
    block = _anthropic_block(script, "")
    kind, field = ("input_json", "partial_json") if script.tool else (block["type"], block["type"])

    def opening() -> Iterator[Document]:
        message = _anthropic_message() | _anthropic_usage(script, input_tokens, 0)
        yield {"type": "message_start", "message": message}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        for piece in script.pieces:
            yield {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": f"{kind}_delta", field: piece},
            }

    usage = _anthropic_usage(script, input_tokens, len(script.pieces))
    finish = {"type": "message_delta", "delta": _anthropic_finish(script)} | usage
    return list(opening()), [{"type": "content_block_stop", "index": 0}, finish, {"type": "message_stop"}]


_WHOLE: dict[str, Callable[[Script, int], Document]] = {
    NATIVE: _native_whole,
    OPENAI: _openai_whole,
    ANTHROPIC: _anthropic_whole,
}
_STREAMED: dict[str, Callable[[Script, int], Events]] = {
    NATIVE: _native_streamed,
    OPENAI: _openai_streamed,
    ANTHROPIC: _anthropic_streamed,
}
