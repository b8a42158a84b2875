"""Probes of where a reply ends, how much a prompt may hold, and which model answers."""

from __future__ import annotations

import re
from typing import Any

from adapter_wire.features import SMALLEST_WINDOW
from adapter_wire.reply import over_limit
from adapters import AdapterError

from ..cases import Ending
from .findings import Finding
from .session import (
    SHORT_QUESTION,
    ProbeSession,
    RequestRefused,
    Undecided,
    control,
    with_control,
)

_LIMIT = 3
_LONGEST_TOKEN = 20
_NEVER_SAID = "zq7xj"


def limit(session: ProbeSession, field: str | None = None) -> Finding:
    body = session.body(messages=SHORT_QUESTION, max_tokens=_LIMIT)
    if field:
        body[field] = body.pop(session.dialect.limit_field)
    # The control has the usual field. If that is refused, it is for the value: the plain request has it too.
    with with_control(lambda: session.ask(messages=SHORT_QUESTION, max_tokens=_LIMIT)):
        reply = session.send(body)
    count = reply.output_tokens
    size = f"{count} tokens" if count else f"{len(reply.output)} characters"
    if over_limit(count or 0, _LIMIT) or len(reply.output) > _LIMIT * _LONGEST_TOKEN:
        return Finding("ignored", f"a limit of {_LIMIT} gave {size}")
    if not reply.at_limit:
        raise Undecided(f"the reply ended after {size}, and not for the limit of {_LIMIT}")
    with control():
        longer = session.ask(messages=SHORT_QUESTION, max_tokens=4 * _LIMIT)
    if (longer.output_tokens or len(longer.output)) <= (count or len(reply.output)):
        raise Undecided(f"a limit of {4 * _LIMIT} gave no more than one of {_LIMIT}")
    return Finding("supported", f"a limit of {_LIMIT} gave {size}, ended by the limit")


def stop(session: ProbeSession) -> Finding:
    settings: dict[str, Any] = {"messages": SHORT_QUESTION, "max_tokens": 16 + session.thinking_allowance}
    with control():
        session.warm(**settings)
        whole = session.ask(**settings)
    words = re.findall(r"\w+", whole.text)[:-1]
    stop = next((word for word in words if whole.text.strip().find(word) > 0), None)
    if stop is None:
        raise Undecided("the control reply is too short to take a stop string from")
    reply = session.attempt({"stop": (stop,)}, **settings)
    if reply.text.partition(stop)[2].strip():
        return Finding("ignored", "the reply went on past the stop string")
    # A server may look for it in the thinking too, and may leave it in the text.
    before = (whole.output.partition(stop)[0], whole.thinking + whole.text.partition(stop)[0])
    if reply.at_limit or reply.output.strip().removesuffix(stop).strip() not in map(str.strip, before):
        raise Undecided("the reply is not the control's wording up to the stop string")
    with control():
        if stop not in session.ask(stop=(_NEVER_SAID,), **settings).text:
            raise Undecided("the reply ends early for a stop string that it does not have, too")
    return Finding("supported", "the reply ended where the control has the stop string")


_LARGEST_WINDOW = 32768


def _window(session: ProbeSession) -> int:
    window = session.adapter.context_window(session.model)
    if window is None:
        raise Undecided("the server does not say how large the context is")
    if window > _LARGEST_WINDOW:
        raise Undecided(
            f"a context of {window} is too large to overflow cheaply; the most is {_LARGEST_WINDOW}"
        )
    return window


def _too_long_for(window: int) -> tuple[int, tuple[tuple[str, str], ...]]:
    """A number of words, and turns that have them."""
    words = window + window // 4
    # The bulk is in an old turn, so a server that cuts drops it and has nearly nothing to evaluate.
    return words, (("user", "word " * words), ("assistant", "Noted."), ("user", "Say yes."))


def context_overflow(session: ProbeSession) -> Finding:
    words, turns = _too_long_for(window := _window(session))
    try:
        counted = session.ask(messages=turns, max_tokens=1).input_tokens
    except RequestRefused as refusal:
        if refusal.error.reason != "context_overflow":
            raise Undecided(f"the request was refused, but not for the context: {refusal}") from None
        return Finding("rejected", str(refusal))
    if counted is None:
        raise Undecided("the reply has no input count to show whether the prompt was cut")
    if counted >= words:
        raise Undecided(f"the server read {counted} tokens, though it declares a context of {window}")
    return Finding(
        "ignored", f"{words} words for a context of {window} got HTTP 200, with {counted} tokens read"
    )


def context_guard(session: ProbeSession) -> Finding:
    words, turns = _too_long_for(window := _window(session))
    ending = _guarded(session, turns)
    if _is_too_long(ending):
        if _is_too_long(_guarded(session, turns[-1:])):
            raise Undecided("a call with a short prompt is refused as too long, too")
        return Finding("supported", f"a call with {words} words for a context of {window} is refused")
    if isinstance(ending, AdapterError):
        raise Undecided(f"the call failed, but not for the context: {ending.reason}")
    if ending.input_tokens is None or ending.input_tokens >= words:
        raise Undecided("the call was answered, and its count does not show that the prompt was cut")
    return Finding("ignored", f"a call with {words} words was answered from {ending.input_tokens} tokens")


def _guarded(session: ProbeSession, turns: object) -> Ending:
    ending = session.call(messages=turns, max_tokens=1)
    if isinstance(ending, AdapterError) and (ending.retryable or ending.reason == "auth"):
        raise ending
    return ending


def _is_too_long(ending: Ending) -> bool:
    """Where the server cannot be asked, the adapter refuses the messages that may not fit."""
    return isinstance(ending, AdapterError) and (
        ending.reason == "context_overflow" or ending.feature == "messages"
    )


def context_tokens(session: ProbeSession) -> Finding:
    small = max(SMALLEST_WINDOW, session.adapter.describe(session.model).info.least_context)
    words, turns = _too_long_for(small)

    def is_read_whole(window: int) -> bool:
        try:
            counted = session.ask(messages=turns, max_tokens=1, context_tokens=window).input_tokens
        except RequestRefused as refusal:
            if refusal.error.reason != "context_overflow":
                raise
            return False
        if counted is None:
            raise Undecided("the reply has no input count to show whether the prompt was cut")
        return counted >= words

    with with_control(lambda: session.ask(messages=turns, max_tokens=1)):
        if is_read_whole(small):
            return Finding("ignored", f"{words} words were read whole in a context of {small}")
        if not is_read_whole(2 * small):
            raise Undecided(f"{words} words did not fit a context of {2 * small} either")
    return Finding("supported", f"{words} words fit a context of {2 * small}, and not one of {small}")


def model_name(session: ProbeSession) -> Finding:
    try:
        session.ask({"model": "no-such-model"}, max_tokens=1)
        return Finding("ignored", "an unknown name was answered")
    except RequestRefused as refusal:
        if "model" not in str(refusal).lower():
            raise Undecided(f"the request was refused, but not for its model: {refusal}") from None
        error = refusal.error
    except AdapterError as failure:
        if failure.reason not in ("model_not_found", "wrong_path") and failure.status != 403:
            raise
        error = failure
    if error.reason != "model_not_found":
        with control():
            session.ask(max_tokens=1)
    return Finding("supported", f"an unknown name is refused: {RequestRefused(error)}")
