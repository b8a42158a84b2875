from dataclasses import dataclass
from typing import Any

from adapters import ADAPTERS, ChatRequest, ChatResult
from bench.clients import NATIVE
from bench.drivers import KEY, Ask, BaseDriver, Seen, Target, given, seen_vectors


@dataclass
class Person:
    name: str
    age: int


class Driver(BaseDriver):
    def __init__(self, target: Target, **settings: Any) -> None:
        super().__init__(target)
        self.adapter = ADAPTERS[target.api](
            target.url, api_key=KEY, **given(timeout=target.timeout), **settings
        )

    def request(self, ask: Ask) -> ChatRequest[Any]:
        fields: dict[str, Any] = {}
        if ask.tools:
            fields["tools"] = ask.tools
        if ask.logprobs:
            fields["logprobs"] = ask.logprobs
        if ask.schema or ask.person_class:
            fields["schema"] = ask.schema or Person
        if ask.foreign_option:
            fields |= {"tool_choice": "required"} if self.target.api == NATIVE else {"context_tokens": 4096}
        return ChatRequest(ask.messages, ask.max_tokens, **fields)

    def call(self, ask: Ask) -> Seen:
        reply = self.adapter.complete(ask.model, self.request(ask))
        return _seen([reply.text], reply)

    async def acall(self, ask: Ask) -> Seen:
        reply = await self.adapter.acomplete(ask.model, self.request(ask))
        return _seen([reply.text], reply)

    def embed(self, ask: Ask) -> Seen:
        return seen_vectors(self.adapter.embed(ask.model, ask.texts).vectors)

    def stream(self, ask: Ask) -> Seen:
        with self.adapter.stream(ask.model, self.request(ask)) as stream:
            parts = [delta.text for delta in stream]
        return _seen(parts, stream.result)

    async def astream(self, ask: Ask) -> Seen:
        async with self.adapter.astream(ask.model, self.request(ask)) as stream:
            parts = [delta.text async for delta in stream]
        return _seen(parts, stream.result)


def _seen(parts: list[str], reply: ChatResult[Any]) -> Seen:
    arguments = reply.tool_calls[0].arguments if reply.tool_calls else None
    numbers: list[float] | None = None
    if reply.logprobs:
        numbers = [len(reply.logprobs), len(reply.logprobs[-1].alternatives)]
    return Seen(parts, reply.finish, reply.output_tokens, arguments, numbers)
