from typing import Any

import ollama

from bench.drivers import (
    KEY,
    Ask,
    BaseDriver,
    Seen,
    Target,
    function_tools,
    given,
    person_model,
    seen_vectors,
)


class Driver(BaseDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        settings = given(timeout=target.timeout, headers={"Authorization": f"Bearer {KEY}"})
        self.client = ollama.Client(target.url, follow_redirects=not target.opt_ins, **settings)
        self.async_client = ollama.AsyncClient(target.url, **settings)

    def send(self, ask: Ask, stream: bool) -> Any:
        if not ask.person_class:
            return self.client.chat(**_arguments(ask, stream))
        person = person_model()  # the SDK leaves these two steps to its caller
        reply = self.client.chat(**_arguments(ask, stream), format=person.model_json_schema())
        person.model_validate_json(reply.message.content)
        return reply

    async def asend(self, ask: Ask, stream: bool) -> Any:
        return await self.async_client.chat(**_arguments(ask, stream))

    def embed(self, ask: Ask) -> Seen:
        return seen_vectors(self.client.embed(ask.model, ask.texts).embeddings)

    def read_whole(self, reply: Any) -> Seen:
        calls, finish = reply.message.tool_calls, reply.done_reason if reply.done else "done=False"
        arguments = calls[0].function.arguments if calls else None
        return Seen([reply.message.content], finish, reply.eval_count, arguments)

    def read_chunk(self, chunk: Any, seen: Seen) -> None:
        seen.parts.append(chunk.message.content)
        if chunk.done:
            seen.finish, seen.output_tokens = chunk.done_reason, chunk.eval_count


def _arguments(ask: Ask, stream: bool) -> dict[str, Any]:
    return given(
        model=ask.model,
        messages=ask.messages,
        stream=stream,
        options={"num_predict": ask.max_tokens, "temperature": 0},
        tools=function_tools(ask),
        format=ask.schema,
        tool_choice="required" if ask.foreign_option else None,
    )
