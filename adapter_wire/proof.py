"""What a finished reply proves about its request, on any server, and what it leaves unchecked."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .faults import Fault
from .features import UNKNOWN_MODEL, ModelInfo, Offer, Settings
from .json_text import dig
from .messages import Message
from .profiles import Profile
from .reply import STOP_WORDS, TOOL_WORDS, Reply

# Ordinary text has 3 to 5 characters a token. Only a count under this share is worth a closer look.
_SUSPECT_CHARACTERS = 7
_FEWEST_WORDS = 64
_REPEATS = re.compile(r"(.)\1++", re.DOTALL)
# About the most that a tokenizer joins: a word, some digits, or a few characters of an unspaced script.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = rf"[{_UNSPACED}]{{1,4}}|[^\W\d_{_UNSPACED}]{{1,24}}|\d{{1,8}}"
_PIECE = 2**16
_THINKING_MARKS = re.compile(r"</?think(?:ing)?>|\[/?THINK\]|<\|channel\|?>(?:analysis|thought)")


def settle(profile: Profile, settings: Settings | None, reply: Reply, offer: Offer | None = None) -> None:
    """Put right what this server is known to misreport, or is not known to report truly."""
    input_tokens, output_tokens = reply.token_counts()
    if output_tokens == 0 and profile.always_counts and not input_tokens:
        reply.finish, reply.ended = None, False
        reply.counts.clear()
    if profile.always_finishes and not reply.finish:
        reply.ended = False
    if settings is None or profile.invents_counts:
        return
    if reply.thinking and runs_twice(profile, offer.info if offer else UNKNOWN_MODEL, settings):
        reply.counts.clear()
    is_stop = reply.finish is not None and reply.finish.lower() in STOP_WORDS
    if is_stop and (output_tokens or 0) >= settings.max_tokens and not (offer and offer.obeys):
        reply.overruled_finish = "length"  # gateways say "stop" at the limit too


def runs_twice(profile: Profile, info: ModelInfo, settings: Settings) -> bool:
    """Whether the server, after any thinking, starts again with that thinking added to the prompt."""
    return settings.schema is not None and profile.miscounts_thinking_with_schema and not info.runs_once


def check_input_count(profile: Profile, settings: Settings, reply: Reply) -> None:
    """Raise if the server read far fewer tokens than any tokenizer makes of this prompt."""
    counted = reply.token_counts()[0]
    if (
        not counted
        or profile.invents_counts
        or settings.allow_truncation
        or not (reply.finish or reply.ended)
    ):
        return
    # Some servers leave cached tokens out of the count.
    if fault := cut_count(
        counted + (reply.cached_tokens or 0), [_kept_text(message) for message in settings.messages]
    ):
        raise fault


def _kept_text(message: Message) -> str:
    """Templates take the thinking out of the assistant's earlier turns."""
    return message.text.rpartition("</think>")[2] if message.role == "assistant" else message.text


def cut_count(counted: int, texts: Sequence[str]) -> Fault | None:
    if counted * _SUSPECT_CHARACTERS >= sum(map(len, texts)):
        return None
    words, enough = 0, max(2 * counted, _FEWEST_WORDS)
    for text in texts:
        for start in range(0, len(text), _PIECE):
            words += len(re.findall(_WORD, _REPEATS.sub(r"\1", text[start : start + _PIECE])))
            if words > enough:
                message = f"the server read {counted} tokens of more than {enough} words, so it cut them"
                return Fault("context_overflow", message)
    return None


def unchecked(info: ModelInfo, settings: Settings, reply: Reply, doubts: Sequence[str]) -> tuple[str, ...]:
    """The names of what this call has not shown to hold. `doubts` are those of the guard and the offer."""
    names = [*doubts] if info.exists else ["model", *doubts]
    if not reply.finish or reply.finish == "unknown":  # it may have been cut by the limit
        names.append("max_tokens")
    text = "".join(reply.text)
    has_thought = reply.thinking or reply.thinking_tokens
    if (settings.think is False and has_thought) or (
        ("<" in text or "[" in text) and _THINKING_MARKS.search(text)
    ):
        names.append("think")
    if settings.stop and any(stop in text for stop in settings.stop):
        names.append("stop")
    if settings.logprobs is not None and _lacks_logprobs(reply):
        names.append("logprobs")
    if settings.extra:
        names.append("extra")
    return tuple(dict.fromkeys(names)) if names else ()


def _lacks_logprobs(reply: Reply) -> bool:
    """Whether some token has no entry. llama-server gives a character of several tokens its last one's."""
    if not reply.logprobs:
        return True
    written, finish = reply.token_counts()[1] or 0, (reply.finish or "").lower()
    omits_end_token = finish in (*STOP_WORDS, *TOOL_WORDS) and dig(reply.logprobs[-1], "token") != ""
    return len(reply.logprobs) + omits_end_token < written
