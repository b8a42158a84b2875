"""A Fault as the caller is told it: one line with the cause and the fix, and never the key."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from copy import copy

from . import limits
from .apis import OPENAI
from .faults import Fault, Reason, kind_of
from .features import Feature
from .profiles import Profile
from .redaction import one_line, redact

_ADVICE: dict[Reason, str] = {
    "unreachable": "start the server, or point base_url (--base-url) at it",
    "timeout": "if the model only needs longer, raise timeout (--timeout)",
    "auth": "check api_key (ADAPTER_API_KEY)",
    "wrong_path": "check base_url (--base-url), and that the server speaks this API (--api)",
    "redirect": "redirects are not followed; if that address is right, make it the base_url",
    "context_overflow": "shorten the prompt, or use a larger context",
    "model_not_found": "choose one from `adapters models`",
}
_REJECTION_ADVICE: dict[str | None, str] = {
    "think": "pass think=None to send no switch",
    "temperature": "pass temperature=None to leave it to the server",
    "stream": "pass a server= profile whose Dialect has stream_usage=False",
    "max_tokens": 'if the server wants max_completion_tokens, pass server="openai"',
}


# Ollama's own port or its own API, on this machine.
_OWN_OLLAMA = r"http://(?:127\.0\.0\.1|localhost|\[::1\])(?::11434/|:\d+/api/(?:chat|embed|tags)$)"


def usual_advice(fault: Fault, url: str | None = None) -> str:
    if fault.reason == "unreachable" and re.match(_OWN_OLLAMA, url or ""):
        return _ADVICE["unreachable"].replace("the server", "the server (ollama serve)")
    if fault.reason == "context_overflow" and fault.feature == "max_tokens":
        if fault.prompt_tokens and fault.context_tokens:
            room = fault.context_tokens - fault.prompt_tokens
            return f"the prompt fits, but not with max_tokens: set max_tokens to {room} or less"
        return "this server counts max_tokens with the prompt: lower it, or shorten the prompt"
    if fault.reason == "unsupported" and fault.status not in (None, 200):
        return _REJECTION_ADVICE.get(fault.feature, "")
    return _ADVICE.get(fault.reason, "")


def other_format(profile: Profile, formats: Mapping[str, Collection[str]], feature: Feature) -> str:
    """Where else a field could go on this server. `formats` gives the fields that each one carries."""
    for api, carries in sorted(formats.items(), key=lambda each: each[0] != OPENAI):  # most servers have that
        offer = profile.offer(api, carries)
        if api not in profile.lacks and not (offer.refusal(feature) or offer.refusal(Feature.CHAT)):
            return f"or use {api}" + ("" if api in profile.dialects else ", if the server has it")
    return ""


def explained(fault: Fault, secrets: Sequence[str], url: str | None) -> Fault:
    """A copy that is safe to show, with the address and the advice in its message, and `raw` as text."""
    shown = copy(fault)
    if (raw := fault.raw) is not None:
        text = raw[: limits.ERROR_BODY].decode("utf-8", "replace") if isinstance(raw, bytes) else raw
        shown.raw = redact(text, secrets)
    if fault.problems:
        shown.problems = {call_id: redact(problem, secrets) for call_id, problem in fault.problems.items()}
    shown.message = one_line(redact(fault.message, secrets))
    if url and kind_of(fault.reason, fault.status) in ("connection", "timeout", "http"):
        shown.message += f" ({url})"
    if advice := usual_advice(fault, url) if fault.advice is None else fault.advice:
        shown.message += f"; {advice}"
    return shown
