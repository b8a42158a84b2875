"""A Fault as the caller is told it: one line with the cause and the fix, and never the key."""

from __future__ import annotations

from typing import Any

from .faults import ERROR_BODY_LIMIT, Fault, kind_of
from .profiles import Profile
from .text import one_line, redact, secrets_in
from .transport import Headers

_ADVICE = {
    "unreachable": "start the server (ollama serve), or point base_url (--base-url) at it",
    "timeout": "if the model only needs longer, raise timeout (--timeout)",
    "auth": "check api_key (ADAPTER_API_KEY)",
    "wrong_path": "check base_url (--base-url), and that the server speaks this API (--api)",
    "redirect": "redirects are not followed; if that address is right, make it the base_url",
    "context_overflow": "shorten the prompt, or use a larger context",
    "model_not_found": "choose one from `adapters models`",
}
_REJECTION_ADVICE = {
    "think": "pass think=None to send no switch",
    "temperature": "pass temperature=None to leave it to the server",
    "stream": "pass a server= profile whose Dialect has stream_usage=False",
    "max_tokens": 'if the server wants max_completion_tokens, pass server="openai"',
}


def explain(
    fault: Fault, api: str, profile: Profile, headers: Headers, url: str | None, model: str | None
) -> dict[str, Any]:
    """The arguments for an AdapterError."""
    details = dict(fault.details)
    reason, status, raw = fault.reason, details.get("status"), details.get("raw")
    if status == 404 and not raw and profile.empty_404_is_missing_model:
        reason = "model_not_found"
    kind = kind_of(reason, status)
    secrets = secrets_in(headers)
    if raw is not None:
        text = raw[:ERROR_BODY_LIMIT].decode("utf-8", "replace") if isinstance(raw, bytes) else raw
        details["raw"] = redact(text, secrets)
    message = one_line(redact(str(fault), secrets))
    if problems := details.get("problems"):
        details["problems"] = {call_id: redact(problem, secrets) for call_id, problem in problems.items()}
    # The fault stays reachable, as the new error's context. What caused it holds the server's own bytes.
    fault.args, fault.__context__ = (message,), None
    if url and kind in ("connection", "timeout", "http"):
        message += f" ({url})"

    advice = details.pop("advice", _ADVICE.get(reason))
    if reason == "wrong_path":
        advice = profile.lacks.get(api, advice)
    elif reason == "context_overflow" and profile.cuts_prompts:
        advice = "shorten the prompt, use a larger context, or pass allow_truncation=True"
    elif reason == "model_not_found" and model and profile.lookups == "ollama":
        advice = f"run `ollama pull {model}`, or {advice}"
    elif reason == "unsupported" and status not in (None, 200):
        advice = _REJECTION_ADVICE.get(details["feature"])
    return {
        "kind": kind,
        "message": f"{message}; {advice}" if advice else message,
        "reason": reason,
        **details,
    }
