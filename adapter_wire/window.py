"""Keeps a call inside the model's context window, on servers that would cut it and answer 200."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from .courier import Plan
from .declared import loaded_window, positive
from .faults import Fault, read_error
from .native import function_tools, native_prompt
from .profiles import GUARDED_OLLAMA
from .server import MEMORY_SECONDS, Known, Server, document_of
from .text import dig, dump_json

SMALLEST_WINDOW = 256
_TOKENS_PER_TURN = 16
_TOKENS_PER_CALL = 128
_UNLOAD_AT_ONCE = (0, "0", "0s", "0m", "0h")
_OLD_DEFAULT_WINDOW = 2048
_MOST_CHECKS = 1024
# The loaded window changes only with a reload, which takes longer than this.
_WINDOW_SECONDS = 0.25


class WindowGuard:
    """One call's guard: `admit` before it is sent, and `confirm` after. `checked` is its CheckedRequest."""

    def __init__(self, server: Server, known: Known, model: str, checked: Any) -> None:
        self._server = server
        self._known = known
        self._model = model
        self._checked = checked
        self._asked: int | None = checked.request.context_tokens
        self._window = self._asked or known.facts.context
        self._unchecked_size = 0
        #: False once it turns out that this call cannot be fully checked.
        self.is_sure = not known.facts.remote and known.facts.exists is not False

    def admit(self, can_forbid_cutting: bool) -> Plan[None]:
        cuts = self._known.profile.cuts_prompts
        if cuts is None or not self.is_sure:
            return
        if cuts == "always":
            self._refuse_doubtful()
        elif not can_forbid_cutting:
            if not self._provably_fits():
                yield from self._check()
        elif not self._window and self._checked.request.keep_alive in _UNLOAD_AT_ONCE:
            # The window can be read only while the model is loaded, and it will be gone when it has answered.
            load = {"model": self._model, "messages": [], "keep_alive": "10s"}
            yield self._server.request("/api/chat", load, subject="load")
            self._window = yield from self._loaded_window()

    def _settings(self) -> int:
        """Equal for requests to which the template adds the same text."""
        checked, first = self._checked, self._checked.messages[0]
        tools = checked.tools and dump_json(function_tools(checked.tools))
        return hash((checked.request.think, tools or "", first.role == "system" and first.text))

    def _provably_fits(self) -> bool:
        earlier = self._known.checks.get(self._settings())
        if earlier is None or not self._server.remembers:
            return False
        counted, window, checked_at = earlier
        most = counted + _most_tokens(m for m in self._checked.messages if m.role != "system")
        if most > window or monotonic() - checked_at >= MEMORY_SECONDS:
            return False
        self._unchecked_size, self._window = int(most), window
        return True

    def _check(self) -> Plan[None]:
        """Ask Ollama's native API, the only one that can be told not to cut, whether the prompt fits.

        It fills the prompt cache for the real call. It names no context size, which could reload the model.
        """
        body = native_prompt(self._model, self._checked.messages, self._checked.tools)
        body.update(stream=False, truncate=False, options={"num_predict": 1})
        if self._checked.request.think is not None:
            body["think"] = self._checked.request.think
        answer = yield self._server.request("/api/chat", body, subject="prompt check")
        if answer.status != 200:
            fault = read_error(answer.status, answer.body, answer.headers)
            if fault.reason == "context_overflow":
                fault.details.setdefault("context_tokens", (yield from self._loaded_window()))
            if fault.reason != "wrong_path":
                raise fault
        counted = positive(dig(document_of(answer), "prompt_eval_count"))
        if counted is None:
            self.is_sure = False
        elif window := (yield from self._loaded_window()):
            checks, self._window = self._known.checks, window
            if len(checks) >= _MOST_CHECKS:
                checks.clear()
            checks[self._settings()] = counted, window, monotonic()

    def _refuse_doubtful(self) -> None:
        """On an Ollama that cannot be told not to cut, only a prompt that is sure to fit is sent."""
        facts, checked = self._known.facts, self._checked
        window = self._window or _OLD_DEFAULT_WINDOW
        window = min(window, facts.trained_context or window)
        tools = len(dump_json(function_tools(checked.tools)))
        if _most_tokens(checked.messages) + tools + facts.template_tokens > window:
            raise Fault(
                "unsupported",
                f"this prompt may not fit in {window} tokens, and Ollama {self._known.version} would cut it "
                f"silently; upgrade to {GUARDED_OLLAMA} or later, or pass allow_truncation=True",
                feature="messages",
            )

    def confirm(self, input_tokens: int | None, output_tokens: int | None) -> Plan[None]:
        """Raise if the server moved its window while it answered, which loses the prompt's start."""
        known, window = self._known, self._window
        if input_tokens is None or output_tokens is None:
            self.is_sure = False
        used = (input_tokens or 0) + (output_tokens or 0)
        needed = max(used, self._unchecked_size)
        if known.profile.lookups == "ollama" and not known.facts.remote:
            if needed <= (self._asked or min(SMALLEST_WINDOW, window or SMALLEST_WINDOW)):
                return
            seen, seen_at = known.windows.get(self._asked, (0, 0.0))
            if needed <= seen and monotonic() - seen_at < _WINDOW_SECONDS and self._server.remembers:
                return
            # Another caller may have reloaded the model since, so a size that was asked for still counts.
            window = max((yield from self._loaded_window()) or window or 0, self._asked or 0)
        if not window:
            self.is_sure = False
        elif used > window:
            raise Fault(
                "context_overflow",
                f"{input_tokens} tokens in and {output_tokens} out do not fit in a context of {window}, "
                "so the server dropped the start of the prompt while it answered",
                prompt_tokens=input_tokens,
                context_tokens=window,
            )
        elif needed > window:  # the window has shrunk since the earlier check that this call relied on
            known.checks.clear()
            yield from self._check()

    def _loaded_window(self) -> Plan[int | None]:
        with suppress(Fault):  # the call itself stands, and its evidence will say what went unchecked
            running = yield from self._server.look_up("/api/ps", subject=f"{self._model} {self._asked or ''}")
            if window := loaded_window(running, self._model, self._known.facts):
                self._known.windows = {self._asked: (window, monotonic())}
                return window
        return None


def _most_tokens(messages: Iterable[Any]) -> float:
    """A bound on these turns' tokens, as a token is at least one byte."""
    most = 0
    for message in messages:
        if message.images:
            return inf
        text = message.text
        most += _TOKENS_PER_TURN + (len(text) if text.isascii() else len(text.encode()))
        if message.thinking:
            most += _TOKENS_PER_TURN + len(message.thinking.encode())
        for call in message.tool_calls:
            # Go writes <, > and & as six characters each. The name is counted for the answer too.
            spelled = dump_json([call.name, call.name, call.id, call.arguments])
            most += _TOKENS_PER_CALL + len(spelled) + 5 * sum(map(spelled.count, "<>&"))
    return most
