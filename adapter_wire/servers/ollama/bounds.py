"""What a prompt's bytes and a reply's counts can show about a cut, with no request."""

from __future__ import annotations

from ...features import ModelInfo, Settings
from ...json_text import dump_json
from ...messages import Message
from ..prompts import function_tools

TOKENS_PER_TURN = 16
_TOKENS_PER_CALL = 128


class Bounds:
    """Of one prompt. Its turns and tools are measured once, and only if an answer needs them."""

    def __init__(self, settings: Settings, info: ModelInfo) -> None:
        self._settings = settings
        self._info = info
        self._measured: tuple[list[int], int] | None = None

    def most_prompt_tokens(self) -> int:
        """An estimate from above, which a wordy template can still pass."""
        turns, tools = self._sizes()
        return sum(turns) + tools + self._info.template_tokens

    def rules_out_cut(self, input_tokens: int, window: int) -> bool:
        """Whether a prompt that was read as `input_tokens` is, by a wide margin, too short to be cut."""
        if 5 * input_tokens > 2 * window:  # a turn that is cut leaves half of the window or more
            return False
        messages, info = self._settings.messages, self._info
        if any(message.images for message in messages):
            return False
        droppable = slice(int(messages[0].role == "system"), -1)
        if not messages[droppable] and not info.has_own_turns:
            return True
        # Ollama keeps every turn that fits, so the last one that it dropped would have passed the window.
        # That turn adds its text, as often as the template prints it, and some of the template's own.
        turns, tools = self._sizes()
        longest = max(turns[droppable], default=0)
        added = info.text_copies * longest + info.template_tokens + input_tokens + tools
        return input_tokens + added <= window

    def _sizes(self) -> tuple[list[int], int]:
        """The most tokens in each turn, and in all the tools."""
        if self._measured is None:
            messages, tools = self._settings.messages, self._settings.tools
            tool_bytes = len(dump_json(function_tools(tools))) if tools else 0
            self._measured = [most_tokens(message) for message in messages], tool_bytes
        return self._measured


def most_tokens(message: Message) -> int:
    """A bound on a turn's own tokens, as a token is at least one byte. Images are not counted."""
    text = message.text
    most = TOKENS_PER_TURN + (len(text) if text.isascii() else len(text.encode()))
    if message.thinking:
        most += TOKENS_PER_TURN + len(message.thinking.encode(errors="replace"))
    for call in message.tool_calls:
        # Go writes <, > and & as six characters each. The name is counted for the answer too.
        spelled = dump_json([call.name, call.name, call.id, call.arguments])
        most += _TOKENS_PER_CALL + len(spelled) + 5 * sum(map(spelled.count, "<>&"))
    return most
