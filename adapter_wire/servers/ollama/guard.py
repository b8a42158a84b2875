"""Keeps a call whole on Ollama, which would cut its prompt or round its numbers, and answer 200."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...apis import ANTHROPIC, NATIVE, OPENAI
from ...bodies import SharedTurns
from ...driver import Plan
from ...faults import Fault, Reason
from ...features import SMALLEST_WINDOW, Settings, refused
from ...json_text import dig, dump_json, positive, text_of
from ...messages import Message, Tool, ToolCall
from ...profiles import GUARDED_OLLAMA
from ...proof import runs_twice
from ...reply import Reply
from ...server_errors import read_error
from ...transport import HttpResponse
from ..base import CachedModel, Guard, TokenCount, check_fit, is_recent
from ..site import Site, document_of
from ..templates import check_template
from .bounds import TOKENS_PER_TURN, Bounds, most_tokens
from .prompt import native_prompt
from .window import Window

_OLD_DEFAULT_WINDOW = 2048
# What Ollama reckons for an image when it chooses the turns to drop, whatever the image really takes.
_IMAGE_TOKENS = 768
# Tool arguments pass through a float, which holds every whole number only below this.
_EXACT_BELOW = 2**53
#: A check that fails for these says that it cannot be made here, and nothing about the call.
HIDDEN: tuple[Reason, ...] = ("wrong_path", "auth")


class RoundingGuard(Guard):
    """What holds for any Ollama, however it is reached."""

    def confirm(self, reply: Reply) -> Plan[None]:
        history = self.settings.messages
        calls = reply.said(self.api, history).tool_calls if reply.calls else ()
        earlier = [call for message in history for call in message.tool_calls]
        if calls or earlier:
            self._check_numbers(calls, earlier)
        return super().confirm(reply)

    def _check_numbers(self, calls: Sequence[ToolCall], earlier: Sequence[ToolCall]) -> None:
        problems = {
            call.id: f"Ollama rounds numbers as large as {number}, so the model may have written another"
            for call in calls
            for name, value in call.arguments.items()
            for number in _inexact(value)
            if type(number) is int or self._is_integer(call.name, name)  # Go writes 1e21 and more as floats
        }
        if problems:
            advice = "declare that parameter as a string"
            raise Fault("invalid_output", "; ".join(problems.values()), problems=problems, advice=advice)
        if any(_inexact([call.arguments for call in (*calls, *earlier)])):
            self.doubts.append("tools")

    def _is_integer(self, tool_name: str, parameter: str) -> bool:
        declared = [
            dig(tool.parameters, "properties", parameter)
            for tool in self.settings.tools
            if tool.name == tool_name
        ]
        return '"integer"' in dump_json(declared)


def _inexact(value: Any) -> Iterator[float]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        elif type(value) in (int, float) and abs(value) >= _EXACT_BELOW:
            yield value


class OllamaGuard(RoundingGuard):
    def __init__(self, site: Site, cached: CachedModel, api: str, model: str, settings: Settings) -> None:
        super().__init__(site, cached, api, model, settings)
        self._window = Window(site, cached, api, model, settings)
        self._bounds = Bounds(settings, cached.info)
        self._is_local = not cached.info.remote and cached.info.exists is not False
        self._is_old = cached.profile.cuts_prompts == "always"
        self._may_cut = api != NATIVE or settings.allow_truncation or self._is_old
        #: The input count of the prompt check, once one has run and given that.
        self._checked: int | None = None
        self._has_checked = False
        self._shared: SharedTurns | None = None

    def encode(self, body: Mapping[str, Any]) -> bytes:
        return self._shared.encode(body) if self._shared else super().encode(body)

    def admit(self) -> Plan[None]:
        if not self._is_local:
            return
        if not self._is_old:
            yield from check_template(self, self._render)
        if self.cached.info.never_cuts or self.settings.allow_truncation:
            return
        if self._is_old:
            self._refuse_doubtful(self._window.expected)
            return
        yield from self._window.prepare()
        if self._may_cut and not self._should_fit():
            self._shared = SharedTurns()
            self._checked, self._has_checked = (yield from self._check()), True

    def _should_fit(self) -> bool:
        """Whether the reply's own counts are likely to show that nothing was cut, and so save a check."""
        window = self._window.expected
        if window is None or self.site.feedback.replayable:
            return False
        most = self._bounds.most_prompt_tokens()
        return most <= window and self._bounds.rules_out_cut(most // 3, window)

    def _refuse_doubtful(self, window: int | None) -> None:
        """On an Ollama that cannot be told not to cut, only a prompt that is sure to fit is sent."""
        info = self.cached.info
        window = window or min(_OLD_DEFAULT_WINDOW, info.trained_context or _OLD_DEFAULT_WINDOW)
        if self._bounds.most_prompt_tokens() > window or any(m.images for m in self.settings.messages):
            raise Fault(
                "unsupported",
                f"this prompt may not fit in {window} tokens, and Ollama {self.cached.version} would cut it "
                f"silently; upgrade to {GUARDED_OLLAMA} or later, or pass allow_truncation=True",
                feature="messages",
            )

    def confirm(self, reply: Reply) -> Plan[None]:
        if not (reply.finish or reply.ended):  # until then, counts are estimates
            return
        if self._is_local:
            self.is_sure = self.cached.info.never_cuts or (yield from self._was_whole(reply))
        if self._window.is_replaced:
            self.is_sure = False
            self.doubts.append("model")
        yield from super().confirm(reply)

    def _was_whole(self, reply: Reply) -> Plan[bool]:
        """True if that is shown, False if it cannot be, and a Fault if the prompt lost a part."""
        settings, profile = self.settings, self.cached.profile
        read, written = reply.token_counts()
        if read is None or written is None:
            return False
        if profile.omits_cached_tokens:
            reply.counts.clear()
            return False
        # With a schema, the server puts any thinking after the prompt for a second run, and may cut again.
        thinking = "".join(reply.thinking) if runs_twice(profile, self.cached.info, settings) else ""
        if not thinking and self._is_small(read, written):
            return True

        def is_enough(window: int) -> bool:
            is_counted = self._checked == read and read + written <= window
            return not (thinking or self._is_old) and (is_counted or self._is_clear(read, written, window))

        window = yield from self._window.find(is_enough)
        runner_window = window and window + -window % profile.window_step
        if settings.allow_truncation:
            return bool(window and not thinking and self._is_clear(read, written, window))
        if runner_window:
            check_fit(read, written, runner_window)
        if self._is_old:
            self._refuse_doubtful(window)
        if not self._may_cut or (
            window and not self._has_checked and not thinking and self._is_clear(read, written, window)
        ):
            return bool(window)
        return not self._is_old and (yield from self._agrees_with_check(read, thinking, window))

    def _is_clear(self, read: int, written: int, window: int) -> bool:
        if read + written > window:
            return False
        return not self._may_cut or self._bounds.rules_out_cut(read, window)

    def _is_small(self, read: int, written: int) -> bool:
        """Whether it fits a small window, and the real one was seen too lately for a reload to have ended."""
        window = self._window.expected
        if (
            not window
            or self._has_checked
            or self.site.feedback.replayable
            or not is_recent(self.cached.window_seen_at)
        ):
            return False
        return self._is_clear(read, written, min(window, SMALLEST_WINDOW))

    def _agrees_with_check(self, read: int, thinking: str, window: int | None) -> Plan[bool]:
        checked = self._checked if self._has_checked else (yield from self._check())
        if checked is None:
            return False
        if thinking and read >= checked:
            second = checked + most_tokens(Message("assistant", "", thinking=thinking))
            if window and second > window and (second := (yield from self._check(thinking)) or 0) > window:
                raise _too_long(second, window)
            return bool(window and second)
        if read == checked:
            return bool(window)
        slack, images = self._format_slack(), sum(len(message.images) for message in self.settings.messages)
        has_room = window is not None and checked + slack + images * _IMAGE_TOKENS <= window
        if abs(read - checked) <= slack and has_room:
            return bool(window)
        if read > checked:
            return False
        message = f"the prompt has {checked} tokens, and the server cut it to {read}"
        raise Fault("context_overflow", message, prompt_tokens=checked, context_tokens=window)

    def count(self, body: dict[str, Any]) -> Plan[TokenCount]:
        if self._is_old or self.cached.info.remote:
            why = f"it needs Ollama {GUARDED_OLLAMA} or later, and a model that runs there"
            raise refused("count_tokens", why)
        yield from check_template(self, self._render)
        yield from self._window.prepare()
        try:
            counted = yield from self._check(subject="token count")
        except Fault as fault:
            if fault.reason != "context_overflow":
                raise
            return TokenCount(
                fault.prompt_tokens, (yield from self._window.find()) or fault.context_tokens, False
            )
        if counted is None:
            raise refused("count_tokens", "Ollama's native API, which counts, does not answer here")
        window = yield from self._window.find()
        slack, has_images = self._format_slack(), any(message.images for message in self.settings.messages)
        if self.api == NATIVE or not (slack or has_images) or (window and counted > window):
            return TokenCount(counted, window, not window or counted <= window)
        read = (yield from self.count_by_calling(body, window)).input_tokens
        is_cut = read is not None and read < counted - slack
        return TokenCount(counted if is_cut else read, window, not is_cut)

    def _format_slack(self) -> int:
        """How far a whole prompt's count can be from the check's, as each format is converted its own way."""
        slack = TOKENS_PER_TURN if self.settings.think else 0  # a template may print the level
        for message in self.settings.messages:
            if self.api == OPENAI:  # each image becomes a turn of its own
                slack += TOKENS_PER_TURN * len(message.images)
            elif self.api == ANTHROPIC:  # a result loses its tool's name
                slack += sum(TOKENS_PER_TURN + len(call.name) for call in message.tool_calls)
        return slack

    def _check(self, added_thinking: str = "", subject: str = "prompt check") -> Plan[int | None]:
        """The prompt's count from the native API, the only one that can be told not to cut.

        It fills the prompt cache for the real call. It loads the model just as that call would.
        """
        body = native_prompt(self.model, self.settings.messages, self.settings.tools)
        if added_thinking:
            body["messages"].append({"role": "assistant", "content": "", "thinking": added_thinking})
        response = yield from self._ask_for_one_token(body, subject)
        if response.status != 200:
            fault = read_error(response.status, response.body, response.headers)
            if fault.reason == "context_overflow":
                fault.context_tokens = fault.context_tokens or (yield from self._window.find())
            if fault.reason not in HIDDEN:
                raise fault
        counted, window = positive(dig(document_of(response), "prompt_eval_count")), self._window.configured
        if counted and window and counted > window:  # the runner's window may be larger than the one cut to
            raise _too_long(counted, window)
        return counted

    def _render(self, turns: Sequence[Message], tools: Sequence[Tool]) -> Plan[str | None]:
        body = native_prompt(self.model, turns, tools) | {"_debug_render_only": True}
        response = yield from self._ask_for_one_token(body, "template check")
        if response.status == 500:  # a template may fail on made-up turns
            return ""
        return text_of(dig(document_of(response), "_debug_info", "rendered_template"))

    def _ask_for_one_token(self, body: dict[str, Any], subject: str) -> Plan[HttpResponse]:
        body.update(stream=False, truncate=False, options={"num_predict": 1})
        if self._window.asked:  # or the model would be loaded twice
            body["options"]["num_ctx"] = self._window.asked
        if self.settings.think is not None:
            body["think"] = self.settings.think
        request = self.site.request(f"{self.site.root}/api/chat", {}, subject, "check")
        return (yield request._replace(body=self.encode(body)))


def _too_long(counted: int, window: int) -> Fault:
    message = f"the prompt has {counted} tokens, and the context holds {window}"
    return Fault("context_overflow", message, prompt_tokens=counted, context_tokens=window)
