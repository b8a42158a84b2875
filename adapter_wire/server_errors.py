"""Reading the cause out of a server's error."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from . import limits
from .faults import Fault, Reason
from .json_text import dig, dump_json, load_json

_STATUS_REASONS: dict[int, Reason] = {
    401: "auth",
    402: "auth",
    403: "auth",
    404: "wrong_path",
    405: "wrong_path",
    408: "unavailable",
    429: "rate_limited",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
    529: "unavailable",
}
# An error inside a 200 often has no number, only words.
_IMPLIED_STATUSES = (
    ("overloaded|unavailable|server busy", 503),
    ("rate.limit", 429),
    ("authentication|permission|unauthorized|invalid_api_key", 401),
    ("unexpected endpoint", 404),
    ("invalid_request|bad.?request", 400),
)
_MISSING_MODEL = (
    r"model_not_found|(?:unknown|no such) model\b|^model: .* not_found_error"
    r"""|(?<![/\w])model:?(?: [`'"][^`'"]*[`'"]| (?!file )\S+)?"""
    r" (?:was |is )?(?:not found|does(?: not|n't) exist)"
    r"|(?<!/)\bmodels/\S+ is not found|deploymentnotfound|not a valid model id|\binvalid_model\b"
    r"|model not exist|invalid model name passed"
)
_OVERFLOW = (
    r"exceed\w*[ _](?:\S+ ){0,3}context[ _](?:length|size|window|limit)|context_length_exceeded"
    r"|maximum context length|prompt (?:is )?too long|context size has been exceeded"
    r"|longer than the (?:context|maximum model) length|too_many_prompt_tokens|trying to keep the first \d"
    r"|n_keep\W+\d+\W+n_ctx|exceeds the maximum number of tokens allowed|but the model takes at most \d"
    r"|cannot be greater than max_model_len"
)
# A count that is "at least" something, or of characters, is not the prompt's size.
_PROMPT_SIZE = (
    r"(?:n_prompt_tokens\W+|too long: |resulted in |context limit: |token count \(|prompt \(length "
    r"|(?:prompt|request) (?:contains|has) (?=\d+ (?:input )?tokens)"
    r"|tokens \((?=\d+ in the messages))(\d{1,9})"
)
_WINDOW_SIZE = (
    r"(?:n_ctx\W+|tokens > |\+ \d+ > |maximum context length is |context length of only |model length of "
    r"|tokens allowed \(|takes at most |max_model_len=(?:max_total_tokens=)?)(\d{1,9})"
)
# The server counts the limit with the prompt, and refuses a sum that does not fit.
_COUNTS_LIMIT = (
    r"requested [1-9]\d* output tokens|[1-9]\d* in the completion|`max_tokens` exceed|fewer output tokens"
    r"|_tokens' is too large"
)
_LACKING = (
    r"(?:not|n't) support|unsupported|unrecogni[sz]ed|unknown (?:field|param|name)|not permitted"
    r"|not allowed|extra_forbidden|deprecated|requires --|may only be|cannot both be"
    r"|type is unavailable|reasoning is mandatory|not a multimodal model"
    # The caller never spelled these fields, so any complaint about one means the server lacks it.
    r"|stream_options|include_usage|reasoning_effort"
)
_FEATURE_WORDS = (
    r"\b(?:(?P<stream>stream_options|include_usage)"
    r"|(?P<think>reasoning.effort|reasoning is mandatory|think|thinking|chat_template_kwargs)"
    r"|(?P<temperature>temperature)|(?P<top_p>top_p)|(?P<seed>seed)|(?P<stop>stop|stop_sequences)"
    r"|(?P<max_tokens>max_tokens|max_completion_tokens)|(?P<tool_choice>tool.choice)"
    r'|(?P<tools>tools|auto" tool choice)'  # that choice is the default, so it is the tools that it lacks
    r"|(?P<images>images?|image_url|vision|multimodal)"
    r"|(?P<schema>response_format|json_schema|output_config))\b"
)


def error_in(document: Any) -> Any:
    """The error that a JSON document reports, in any known envelope, or None."""
    if type(document) is list and document:
        document = document[0]
    if type(document) is not dict:
        return None
    if error := document.get("error"):
        if type(error) is not dict:
            return {"message": error, "type": document.get("message")}
        if any(error.values()):
            return error
    if document.get("object") == "error" or document.get("type") == "error":
        return document
    return None


def read_error(status: int, body: bytes, headers: Mapping[str, str] | None = None) -> Fault:
    """Explain a reply whose status is not 200, or an error object inside a 200."""
    headers = headers or {}
    raw = body[: limits.ERROR_BODY].decode("utf-8-sig", "replace")
    error: Any = None
    message = raw.strip()
    with suppress(ValueError, RecursionError):
        document = load_json(raw)
        error = error_in(document) or document
        message = _message_of(error) or message
        # A server in front of another passes its error on as text.
        if message.startswith("{") and (inner := error_in(load_json(message))):
            error, message = inner, _message_of(inner) or message
        message += _upstream_cause(error)
    words = f"{message[:2000]} {_label(error, 'type')} {_label(error, 'code')}".lower()
    reason, feature = _classify(_implied_status(error, words) if status == 200 else status, words, error)
    if reason == "redirect":
        message = f"redirected to {headers.get('location', 'another address')}"
    prompt_tokens = context_tokens = None
    if reason == "context_overflow":
        prompt_tokens, context_tokens = (
            _size(each, message[:2000] + raw[:2000]) for each in (_PROMPT_SIZE, _WINDOW_SIZE)
        )
        if re.search(_COUNTS_LIMIT, words) and (prompt_tokens or 0) < (context_tokens or 1):
            feature = "max_tokens"
    said = "the server reported an error in its reply" if status == 200 else f"HTTP {status}"
    return Fault(
        reason,
        f"{said}: {message or 'no explanation'}",
        status=status,
        raw=raw,
        feature=feature,
        retry_after=_retry_after(headers),
        prompt_tokens=prompt_tokens,
        context_tokens=context_tokens,
    )


def _label(error: Any, key: str) -> str:
    label = dig(error, key)
    return str(label)[:200] if type(label) in (str, int) else ""


def _message_of(error: Any) -> str:
    message = dig(error, "message") or dig(error, "detail")
    details = dig(message, "detail") or message
    if type(details) is list:
        # A validation report also echoes the input, which would put the prompt in the message.
        return "; ".join(f"{dig(item, 'loc')}: {dig(item, 'msg') or item}" for item in details)
    if message is None:
        return ""
    return message if type(message) is str else dump_json(message)


def _upstream_cause(error: Any) -> str:
    """A router says only that its provider failed, and keeps the provider's own error beside that."""
    cause = dig(error, "metadata", "raw")
    with suppress(ValueError):
        cause = load_json(cause) if type(cause) is str else cause
    cause = cause if type(cause) is str else _message_of(error_in(cause) or cause)
    return f": {cause}" if cause else ""


def _implied_status(error: Any, words: str) -> int:
    for key in ("code", "status"):
        if re.fullmatch("[45][0-9][0-9]", code := _label(error, key)):
            return int(code)
    return next((status for pattern, status in _IMPLIED_STATUSES if re.search(pattern, words)), 500)


def _classify(status: int, words: str, error: Any) -> tuple[Reason, str | None]:
    if 300 <= status < 400:
        return "redirect", None
    if re.search(_MISSING_MODEL, words):
        return "model_not_found", None
    if "insufficient_quota" in words:  # sent as 429, but it is about billing: waiting does not help
        return "auth", None
    if status in _STATUS_REASONS:
        return _STATUS_REASONS[status], None
    if re.search(_OVERFLOW, words):
        return "context_overflow", None
    if _label(error, "code") == "content_filter":
        return "filtered", None
    words = f"{_label(error, 'param')} {words}"
    if re.search(_LACKING, words) and (named := features_named(words)):
        return "unsupported", named[0]
    return ("invalid_request" if 400 <= status < 500 else "server_error"), None


def features_named(words: str) -> list[str]:
    """The request fields that an error speaks of, in its order."""
    return [str(found.lastgroup) for found in re.finditer(_FEATURE_WORDS, words.lower())]


def _size(pattern: str, text: str) -> int | None:
    return int(found[1]) if (found := re.search(pattern, text)) else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    if "retry-after" in headers:
        with suppress(ValueError, OverflowError):
            moment = datetime.strptime(headers["retry-after"], "%a, %d %b %Y %H:%M:%S GMT")
            return max(0.0, moment.replace(tzinfo=UTC).timestamp() - time.time())
    return None
