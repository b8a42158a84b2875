"""Keeps a call inside the model's context window, on servers that would cut it and answer 200."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from math import inf
from time import monotonic

from ...driver import Plan
from ...faults import Fault
from ...features import SMALLEST_WINDOW, Settings
from ...json_text import dig, dump_json, positive
from ...messages import Message
from ...profiles import GUARDED_OLLAMA, NATIVE
from ...reply import Reply
from ...server_errors import read_error
from ..base import MEMORY_SECONDS, CachedModel, Guard, Identity, check_fit
from ..site import Site, document_of
from .lookups import describe, loaded_windows
from .prompt import function_tools, native_prompt

_TOKENS_PER_TURN = 16
_TOKENS_PER_CALL = 128
_UNLOAD_AT_ONCE = (0, "0", "0s", "0m", "0h")
_OLD_DEFAULT_WINDOW = 2048
_MOST_CHECKS = 1024
# The loaded window changes only with a reload, which takes longer than this.
_WINDOW_SECONDS = 0.25


class WindowGuard(Guard):
    def __init__(self, site: Site, cached: CachedModel, api: str, model: str, settings: Settings) -> None:
        super().__init__(site, cached, api, model, settings)
        self._asked = settings.context_tokens
        self._remembers = not site.feedback.replayable
        self._window = cached.info.configured_window(self._asked)
        if self._window is None and self._remembers:
            self._window = cached.default_window
        #: The most tokens that the prompt can have, where the server was free to cut it.
        self._bound = 0
        self._skipped_check = False
        self.is_sure = not cached.info.remote and cached.info.exists is not False

    def admit(self) -> Plan[None]:
        cuts = self.cached.profile.cuts_prompts
        if cuts is None or not self.is_sure or self.settings.allow_truncation:
            return
        if cuts == "always":
            self._refuse_doubtful()
        elif self.api != NATIVE:
            if not self._provably_fits():
                yield from self._check()
        elif self._window is None and self.settings.keep_alive in _UNLOAD_AT_ONCE:
            # The window can be read only while the model is loaded, and it will be gone when it has answered.
            yield from self._load()
            yield from self._find_window()

    def _template_key(self) -> int:
        """Equal for requests to which the template adds the same text."""
        checked, first = self.settings, self.settings.messages[0]
        tools = checked.tools and dump_json(function_tools(checked.tools))
        system = first.role == "system" and first.text
        # Some templates, such as Llama 3.1's, write the tools only into a last turn that is the user's.
        return hash((checked.think, tools or "", system, checked.messages[-1].role))

    def _provably_fits(self) -> bool:
        earlier = self.cached.checks.get(self._template_key())
        if earlier is None or not self._remembers:
            return False
        counted, window, checked_at, turns, signature = earlier
        messages = self.settings.messages
        most = counted + _most_tokens(messages[1:] if messages[0].role == "system" else messages)
        if window < most < inf and _signature(messages[:turns]) == signature:
            most = counted + _most_tokens(
                messages[turns:]
            )  # a conversation that goes on from the checked one
        if most > window or monotonic() - checked_at >= MEMORY_SECONDS:
            return False
        self._bound, self._window, self._skipped_check = int(most), window, True
        return True

    def _check(self, added_thinking: str = "") -> Plan[None]:
        """Ask Ollama's native API, the only one that can be told not to cut, whether the prompt fits.

        It fills the prompt cache for the real call. It names no context size, which could reload the model.
        """
        body = native_prompt(self.model, self.settings.messages, self.settings.tools)
        if added_thinking:
            body["messages"].append({"role": "assistant", "content": "", "thinking": added_thinking})
        body.update(stream=False, truncate=False, options={"num_predict": 1})
        if self.settings.think is not None:
            body["think"] = self.settings.think
        answer = yield self.site.request(f"{self.site.root}/api/chat", body, "prompt check", "check")
        if answer.status != 200:
            fault = read_error(answer.status, answer.body, answer.headers)
            if fault.reason == "context_overflow":
                fault.context_tokens = fault.context_tokens or (yield from self._find_window())
            if fault.reason != "wrong_path":
                raise fault
        counted = positive(dig(document_of(answer), "prompt_eval_count"))
        if counted is None:
            self.is_sure = False
            return
        self._bound = counted
        is_known = self._window and counted <= self._window and self._is_recent()
        window = self._window if is_known else (yield from self._find_window(counted))
        if window and not added_thinking:
            checks = self.cached.checks
            if len(checks) >= _MOST_CHECKS:
                checks.clear()
            messages = self.settings.messages
            checks[self._template_key()] = counted, window, monotonic(), len(messages), _signature(messages)

    def _refuse_doubtful(self) -> None:
        """On an Ollama that cannot be told not to cut, only a prompt that is sure to fit is sent."""
        facts, checked = self.cached.info, self.settings
        window = self._window or min(_OLD_DEFAULT_WINDOW, facts.trained_context or _OLD_DEFAULT_WINDOW)
        tools = len(dump_json(function_tools(checked.tools)))
        most = _most_tokens(checked.messages) + tools + facts.template_tokens
        if most > window:
            raise Fault(
                "unsupported",
                f"this prompt may not fit in {window} tokens, and Ollama {self.cached.version} would cut it "
                f"silently; upgrade to {GUARDED_OLLAMA} or later, or pass allow_truncation=True",
                feature="messages",
            )
        self._bound = int(most)

    def confirm(self, reply: Reply) -> Plan[None]:
        """Raise if the server moved its window while it answered, which loses the prompt's start."""
        if self.settings.allow_truncation or not (
            reply.finish or reply.ended
        ):  # until then, counts are estimates
            return
        input_tokens, output_tokens = reply.token_counts()
        # With a schema, the server puts any thinking after the prompt for a second run, and may cut again.
        runs_twice = self.settings.schema is not None and self.cached.profile.miscounts_thinking_with_schema
        added_thinking = "".join(reply.thinking) if runs_twice else ""
        known, window, bound = self.cached, self._window, self._bound
        if input_tokens is None or output_tokens is None:
            self.is_sure = False
        used = (input_tokens or 0) + (output_tokens or 0)
        if bound and added_thinking:
            bound += 2 * _TOKENS_PER_TURN + len(added_thinking.encode(errors="replace"))
        # A replaced template, or a tokenizer that expands text, can prove the bound wrong.
        is_disproved = self._skipped_check and (input_tokens or 0) > bound
        if not known.info.remote:
            certain = (
                window if window and self._is_recent() else min(window or SMALLEST_WINDOW, SMALLEST_WINDOW)
            )
            if used > certain or bound > certain:
                window = yield from self._find_window(input_tokens or 0)
            else:
                window = certain
        if not window:
            self.is_sure = False
            return
        check_fit(input_tokens, output_tokens, window)
        if bound > window or is_disproved or (self._skipped_check and self.cached is not known):
            # What this call was admitted on no longer holds.
            if known.profile.cuts_prompts == "always":
                self._refuse_doubtful()
            else:
                known.checks.clear()
                yield from self._check(added_thinking)

    def _is_recent(self) -> bool:
        return monotonic() - self.cached.window_seen_at < _WINDOW_SECONDS and self._remembers

    def _find_window(self, prompt_tokens: int = 0) -> Plan[int | None]:
        """The window of a request that Ollama has just answered.

        /api/ps shows what is loaded now: by then that may be nothing, or the size that another caller wanted.
        """
        with suppress(Fault):  # the call itself stands, and its evidence will say what went unchecked
            shown = yield from self._shown_windows()
            if self._window and shown is not None and shown != {self._window}:
                yield from self._notice_replacement()
            if shown == set() and self._window is None and self.cached.info.digest:
                yield from self._load()
                shown = yield from self._shown_windows()
                self.cached.default_window = 0  # a server that never shows it is not made to load again
            sizes = [size for size in shown or () if size]
            if sizes and self.cached.info.configured_window(self._asked) is None:
                # In doubt, the smallest that can have held the prompt: a false alarm beats a missed cut.
                choices = [*sizes, self._window] if self._window else sizes
                self._window = min(choices, key=lambda size: (size < prompt_tokens, size))
                self.cached.default_window = sizes[0] if len(sizes) == 1 else self._window
            if shown == {self._window}:
                self.cached.window_seen_at = monotonic()
        return self._window or None

    def _shown_windows(self) -> Plan[set[int | None] | None]:
        running = yield from self.site.look_up("/api/ps", subject=f"{self.model} {self._asked or ''}")
        return loaded_windows(running, self.model, self.cached.info)

    def _notice_replacement(self) -> Plan[None]:
        cached = self.cached
        info = yield from describe(self.site, self.model, cached.info)
        if info != cached.info:
            cached.confirmed_at = -inf
            self.cached = CachedModel(Identity(cached.profile, cached.version), info, monotonic())
            self._window = info.configured_window(self._asked)

    def _load(self) -> Plan[None]:
        load = {"model": self.model, "messages": [], "keep_alive": "10s"}
        yield self.site.request(f"{self.site.root}/api/chat", load, "load", "check")


def _signature(messages: Iterable[Message]) -> int:
    """Equal for the same turns, without keeping them."""
    return hash(tuple((m.role, m.text, m.thinking, m.tool_calls and repr(m.tool_calls)) for m in messages))


def _most_tokens(messages: Iterable[Message]) -> float:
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
