"""`adapters ask`: one question, one answer."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from math import isfinite
from typing import Any

from adapter_wire.images import read_image
from adapter_wire.json_text import dig
from adapter_wire.redaction import one_line, printable
from adapters import Adapter, ChatRequest, ChatResult, Message, from_env, validate

from ..speed import tokens_a_second
from .options import add_server_options, choose_model, settings_of
from .question import piped_input
from .terminal import paint

_LEVELS = ("low", "medium", "high", "max")
_THINKING = {"off": False, "on": True, "auto": None, **{level: level for level in _LEVELS}}
_PASSED_ON = (
    *("max_tokens", "seed", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty"),
    *("repeat_penalty", "logprobs", "stop", "context_tokens", "keep_alive", "allow_truncation"),
)


def add_request_options(parser: ArgumentParser, history_help: str) -> None:
    parser.add_argument("question", nargs="*", help="piped input is added to it")
    parser.add_argument("-n", "--no-stdin", action="store_true", help="do not read piped input")
    add = parser.add_argument_group("request").add_argument
    add("-m", "--model", help="default: $ADAPTER_MODEL, gemma4:e2b, else the server's only chat model")
    add("-s", "--system", metavar="TEXT", help="a system prompt")
    add("--history", type=file_name, metavar="FILE", help=history_help)
    add("--max-tokens", type=int, metavar="N", help="default: 1024")
    add("--temperature", type=temperature, default=0.0, metavar="T", help="0 (default) to 2, or auto")
    add("--top-p", type=float, metavar="P")
    add("--top-k", type=int, metavar="N")
    add("--min-p", type=float, metavar="P")
    add("--presence-penalty", type=float, metavar="X", help="-2 to 2")
    add("--frequency-penalty", type=float, metavar="X", help="-2 to 2")
    add("--repeat-penalty", type=float, metavar="X", help="1 is none")
    add("--logprobs", type=int, metavar="N", help="each token's log probability, and N alternatives")
    add("--seed", type=int, metavar="N")
    add("--stop", action="append", metavar="TEXT", help="may be repeated")
    add("--think", choices=list(_THINKING), default="off", help="default: off; auto sends no switch")
    add("--schema", type=file_name, metavar="FILE", help="a JSON Schema that the answer must fit")
    add("--image", type=file_name, action="append", default=[], metavar="FILE", help="may be repeated")
    add("--context-tokens", type=int, metavar="N", help="the context size, on ollama-native")
    add("--keep-alive", type=keep_alive, metavar="TIME", help="seconds, or such as 5m, on ollama-native")
    add("--allow-truncation", action="store_true", help="let the server cut a prompt that is too long")


def add_arguments(parser: ArgumentParser) -> None:
    add_request_options(parser, "continue the conversation in this JSON file")
    add_server_options(parser)
    output = parser.add_argument_group("output")
    shape = output.add_mutually_exclusive_group().add_argument
    shape("--text", action="store_true", help="stream the answer as text (default on a terminal)")
    shape("--json", action="store_true", help="print one line of JSON (default elsewhere)")
    tape = output.add_mutually_exclusive_group().add_argument
    tape("--record", type=file_name, metavar="FILE", help="save the traffic, for a bug report")
    tape("--replay", type=file_name, metavar="FILE", help="answer from saved traffic, with no server")


def temperature(text: str) -> float | None:
    return None if text == "auto" else float(text)


def keep_alive(text: str) -> float | str:
    return text if text[-1:].isalpha() else float(text)


def file_name(text: str) -> str:
    if not text:  # an unset shell variable must not turn the option off
        raise ValueError
    return text


def run(arguments: Namespace) -> int:
    has_logprobs = arguments.logprobs is not None
    if has_logprobs and arguments.text:
        arguments.parser.error("--logprobs are printed as JSON, so leave out --text")
    question, history = question_of(arguments), None
    turns = turns_of(question, arguments)
    if arguments.history:
        from .history import History

        if arguments.record and os.path.realpath(arguments.record) == os.path.realpath(arguments.history):
            arguments.parser.error("--record and --history name the same file")
        history = History(arguments.history)
        turns = history.leading_to(question, arguments.system)
    as_text = arguments.text or (sys.stdout.isatty() and not (arguments.json or has_logprobs))
    reply = _ask(arguments, request_of(arguments, turns), as_text)
    if history:
        history.add(question, reply.message)
    return 0


def turns_of(question: Message, arguments: Namespace) -> list[Any]:
    return [Message("system", arguments.system), question] if arguments.system else [question]


def question_of(arguments: Namespace) -> Message:
    parts = " ".join(arguments.question), "" if arguments.no_stdin else piped_input()
    text = "\n\n".join(part for part in parts if part.strip())
    if not (text or arguments.image):
        arguments.parser.error("give a question, or pipe one in; --help lists the commands")
    if not arguments.image:
        return Message("user", text)
    from pathlib import Path

    return Message("user", text, images=[read_image(Path(name)) for name in arguments.image])


def _ask(arguments: Namespace, request: ChatRequest[Any], as_text: bool) -> ChatResult[Any]:
    """Get the answer, and show it."""
    settings, model, api = settings_of(arguments), arguments.model, arguments.api
    with ExitStack() as stack:
        if arguments.record:
            from ..recording import Recorder

            settings["transport"] = recorder = stack.enter_context(Recorder(arguments.record))
            if arguments.server:
                recorder.environment["server"] = arguments.server
        streamed = as_text and not arguments.schema
        if arguments.replay:
            from ..recording import Replay

            replay = Replay(arguments.replay)
            settings |= {"transport": replay, "server": arguments.server or replay.server}
            settings["base_url"] = arguments.base_url or replay.base_url
            if entries := replay.recording.rows + replay.recording.unsent:  # the question alone is enough
                model, api = model or entries[0]["model"], api or entries[0]["adapter"]
                streamed = dig(entries[0], "request", "stream") is True
        adapter = stack.enter_context(from_env(api, **settings))
        model = model or choose_model(adapter)
        reply = _stream(adapter, model, request, as_text) if streamed else adapter.complete(model, request)
    if not as_text:
        print(json.dumps(_as_json(reply, arguments)), flush=True)  # in ASCII, which every locale can write
    elif not streamed:
        _show(reply.text.rstrip("\n") + "\n")
    if as_text and (sys.stderr.isatty() or sys.stdout.isatty() or reply.finish != "stop"):
        print(paint(_summary(reply, model), "dim", sys.stderr), file=sys.stderr)
    if unchecked := reply.evidence.unchecked:
        print(paint(one_line(f"unchecked: {', '.join(unchecked)}"), "yellow", sys.stderr), file=sys.stderr)
    return reply


def request_of(arguments: Namespace, turns: list[Any]) -> ChatRequest[Any]:
    fields = {name: value for name in _PASSED_ON if (value := getattr(arguments, name)) is not None}
    if arguments.schema:
        from ..files import read_json

        fields["schema"] = read_json(arguments.schema)
        if not isinstance(fields["schema"], dict):
            raise ValueError(f"schema: {arguments.schema} must hold a JSON object")
    fields |= {"temperature": arguments.temperature, "think": _THINKING[arguments.think]}
    request = ChatRequest(turns, **fields)
    validate(request)  # before the server is asked for its models
    return request


def _stream(adapter: Adapter, model: str, request: ChatRequest[Any], show: bool) -> ChatResult[Any]:
    last, was_thinking = "\n", False
    try:
        with adapter.stream(model, request) as stream:
            for text, thinking in stream:
                if not show:
                    continue
                if thinking:
                    print(paint(printable(thinking), "dim", sys.stderr), end="", file=sys.stderr, flush=True)
                elif was_thinking:
                    print(file=sys.stderr)
                was_thinking = bool(thinking)
                _show(text)
                last = text[-1:] or last
    finally:
        if was_thinking:
            print(file=sys.stderr)
        if last != "\n":
            _show("\n")
    return stream.result


def _show(text: str) -> None:
    print(printable(text.replace("\r", "")) if sys.stdout.isatty() else text, end="", flush=True)


def _as_json(reply: ChatResult[Any], arguments: Namespace) -> dict[str, Any]:
    shown = {name: getattr(reply, name) for name in ("text", "finish", "input_tokens", "output_tokens")}
    if reply.thinking or _THINKING[arguments.think]:
        shown["thinking"] = reply.thinking
    if arguments.schema:
        shown["data"] = reply.data
    if reply.logprobs is not None:
        shown["logprobs"] = [
            _token(each.token, each.logprob) | {"alternatives": [_token(*pair) for pair in each.alternatives]}
            for each in reply.logprobs
        ]
    return shown


def _token(token: str, logprob: float) -> dict[str, Any]:
    return {"token": token, "logprob": logprob if isfinite(logprob) else None}  # JSON has no infinity


def _summary(reply: ChatResult[Any], model: str) -> str:
    counts = ("?" if count is None else count for count in (reply.input_tokens, reply.output_tokens))
    ending = "cut at the limit; raise --max-tokens" if reply.finish == "length" else reply.finish
    seconds = (reply.evidence.total_ms or 0) / 1000
    parts = ["{} in, {} out".format(*counts), f"{seconds:.1f} s"]
    if speed := tokens_a_second(reply):
        parts.append(f"{speed:.1f} tokens/s")
    elif reply.output_tokens and seconds:  # this one includes loading the model and reading the prompt
        parts.append(f"{reply.output_tokens / seconds:.1f} tokens/s overall")
    return one_line(f"{reply.model or model}: {', '.join(parts)}, {ending}")
