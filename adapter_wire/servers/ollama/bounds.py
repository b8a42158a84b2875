"""What a prompt's bytes and a reply's counts can show about a cut, with no request."""

from __future__ import annotations

from collections.abc import Iterable

from ...features import ModelInfo, Settings
from ...json_text import dump_json
from ...messages import Message
from ..prompts import function_tools

TOKENS_PER_TURN = 16
_TOKENS_PER_CALL = 128


def rules_out_cut(settings: Settings, info: ModelInfo, input_tokens: int, window: int) -> bool:
    """Whether a prompt that was read as `input_tokens` is, by a wide margin, too short to be a cut one."""
    if 5 * input_tokens > 2 * window:  # a turn that is cut leaves half of the window or more
        return False
    *earlier, last = settings.messages
    if last.images or any(message.images for message in earlier):
        return False
    droppable = [message for message in earlier if message.role != "system"]
    if not droppable and not info.has_own_turns:
        return True
    # Ollama keeps every turn that fits, so the last one that it dropped would have passed the window.
    # That turn adds its text, as often as the template prints it, and some of the template's own.
    longest = max((most_tokens([message]) for message in droppable), default=0)
    added = info.text_copies * longest + info.template_tokens + input_tokens + _tool_bytes(settings)
    return input_tokens + added <= window


def most_prompt_tokens(settings: Settings, info: ModelInfo) -> int:
    """An estimate from above, which a wordy template can still pass."""
    return most_tokens(settings.messages) + _tool_bytes(settings) + info.template_tokens


def most_tokens(messages: Iterable[Message]) -> int:
    """A bound on these turns' own tokens, as a token is at least one byte. Images are not counted."""
    most = 0
    for message in messages:
        text = message.text
        most += TOKENS_PER_TURN + (len(text) if text.isascii() else len(text.encode()))
        if message.thinking:
            most += TOKENS_PER_TURN + len(message.thinking.encode(errors="replace"))
        for call in message.tool_calls:
            # Go writes <, > and & as six characters each. The name is counted for the answer too.
            spelled = dump_json([call.name, call.name, call.id, call.arguments])
            most += _TOKENS_PER_CALL + len(spelled) + 5 * sum(map(spelled.count, "<>&"))
    return most


def _tool_bytes(settings: Settings) -> int:
    return len(dump_json(function_tools(settings.tools))) if settings.tools else 0
