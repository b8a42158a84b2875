"""An Ollama behind a proxy that passes only /v1. It cannot be asked to count, but it renders a prompt."""

from __future__ import annotations

from collections.abc import Sequence

from ...apis import OPENAI
from ...driver import Plan
from ...faults import Fault
from ...json_text import dig, text_of
from ...messages import Message, Tool
from ..prompts import openai_prompt
from ..site import document_of
from ..templates import check_template
from .guard import RoundingGuard

_MARKER = "qzx"


class RenderGuard(RoundingGuard):
    """It is never sure: no window is shown, so a reply that outgrows it cannot be seen."""

    def admit(self) -> Plan[None]:
        if self.cached.info.remote:
            return
        yield from check_template(self, self._render)
        if self.settings.allow_truncation or not (yield from self._drops_marker(self.settings.messages)):
            return
        if not (yield from self._drops_marker([Message("user", "Hi")])):  # or it is the template's doing
            raise Fault(
                "context_overflow", "the prompt does not fit in the context, so the server would cut it"
            )

    def _drops_marker(self, turns: Sequence[Message]) -> Plan[bool]:
        """Ollama drops the oldest turn first, so one put before all the others stays only if they fit."""
        marker = _MARKER
        while any(marker in turn.text.lower() for turn in turns):
            marker += str(len(marker))
        start = int(turns[0].role == "system")
        marked = [*turns[:start], Message("user", marker), *turns[start:]]
        prompt = yield from self._render(marked, self.settings.tools, "prompt check")
        return prompt is not None and marker not in prompt.lower()

    def _render(
        self, turns: Sequence[Message], tools: Sequence[Tool], subject: str = "template check"
    ) -> Plan[str | None]:
        body = openai_prompt(self.model, turns, tools) | {"max_tokens": 1, "_debug_render_only": True}
        if self.settings.think is not None:
            body["reasoning_effort"] = self.cached.profile.dialect(OPENAI).effort(self.settings.think)
        response = yield self.site.request(self.site.path_of("/v1/chat/completions"), body, subject, "check")
        return text_of(dig(document_of(response), "_debug_info", "rendered_template"))
