"""Counting a request's prompt, exactly or not at all."""

from __future__ import annotations

from dataclasses import replace

from .call import Call, S
from .driver import Plan
from .observers import Operation
from .servers.base import TokenCount


class Count(Call[S]):
    def operation(self) -> Operation:
        return replace(super().operation(), name="count_tokens")

    def count(self) -> Plan[TokenCount]:
        cached = yield from self.look_up_for_request()
        sent = self.carried()  # what a call would be refused is not counted either
        one_token = self.one_token_body(sent)
        size = yield from self.server.guard(cached, self.api, self.model, sent).count(one_token)
        self.reply.set_counts(input=size.input_tokens)
        return size
