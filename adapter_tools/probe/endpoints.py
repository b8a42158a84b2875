"""Probes of the endpoints other than chat: completions and embeddings."""

from __future__ import annotations

from functools import partial
from typing import Any

from adapter_wire.json_text import dig, items_of, positive
from adapter_wire.reply import over_limit

from ..cases import is_not_served
from .findings import Finding, effect
from .session import (
    OPEN_QUESTION,
    FieldRefused,
    ProbeSession,
    RequestRefused,
    Undecided,
    control,
    with_control,
)
from .shape import has_logprobs, two_choices

_LIMIT = 3
_PROMPT = "One, two, three,"
_STRINGS = ("one", "two")


def _complete(session: ProbeSession, settings: dict[str, Any] | None = None, **fields: Any) -> Any:
    session.build_on("completions")
    post = partial(session.post, "/v1/completions", **settings or {"prompt": _PROMPT, "max_tokens": _LIMIT})
    # With no field it is the endpoint that is probed, and the control takes the same limit to chat.
    with with_control(post if fields else lambda: session.ask(max_tokens=_LIMIT)):
        return post(**fields)


def _text(document: Any) -> str:
    return text if type(text := dig(document, "choices", 0, "text")) is str else ""


def _count(document: Any) -> int:
    return positive(dig(document, "usage", "completion_tokens")) or 0


def completions(session: ProbeSession) -> Finding:
    found = _text(_complete(session))
    return effect(found, f"the reply has {'a' if found else 'no'} choice with text")


def echo(session: ProbeSession) -> Finding:
    echoed = _PROMPT in _text(_complete(session, echo=True))
    with control():
        if echoed and _PROMPT in _text(_complete(session)):
            raise Undecided("the text has the prompt even without echo")
    return effect(echoed, f"the text {'has' if echoed else 'lacks'} the prompt")


def best_of(session: ProbeSession) -> Finding:
    count = _count(_complete(session, best_of=3))
    if over_limit(count, _LIMIT):
        with control():
            if over_limit(_count(_complete(session)), _LIMIT):
                raise Undecided("the count is over the limit even with one candidate")
        return Finding("supported", f"3 candidates of {_LIMIT} tokens were counted as {count}")
    try:
        _complete(session, best_of="many")
    except FieldRefused:
        raise Undecided("the server reads the field, but its counts show no other candidate") from None
    return Finding("ignored", "no other candidate is counted, and a value that is no number is accepted")


def completions_n(session: ProbeSession) -> Finding:
    varied = {"prompt": f"{OPEN_QUESTION} Here it is:", "max_tokens": 20, "temperature": 1.0}
    return two_choices(_complete(session, varied, n=2))


def completions_logprobs(session: ProbeSession) -> Finding:
    return has_logprobs(_complete(session, logprobs=1))


def embeddings(session: ProbeSession, given: object = _STRINGS) -> Finding:
    def embed_strings() -> None:
        try:
            session.post("/v1/embeddings", input=_STRINGS)
        except RequestRefused as refusal:
            if not is_not_served(refusal.error):  # with no endpoint, every kind of input is rejected
                raise

    with with_control(None if given is _STRINGS else embed_strings):
        entries = items_of(dig(session.post("/v1/embeddings", input=given), "data"))
    vectors = [vector for each in entries if (vector := dig(each, "embedding"))]
    if len(vectors) == 2 and vectors[0] == vectors[1]:
        return Finding("ignored", "2 different inputs gave the same vector")
    return effect(len(vectors) == 2, f"2 inputs gave {len(vectors)} vectors")
