from typing import Any

import anthropic

from bench.drivers import KEY, Ask, BaseDriver, Seen, Target, anthropic_tools, given, person_model


class Driver(BaseDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        settings = given(base_url=target.url, api_key=KEY, timeout=target.timeout)
        transport = anthropic.DefaultHttpxClient(follow_redirects=False) if target.opt_ins else None
        self.client = anthropic.Anthropic(http_client=transport, **settings)
        self.async_client = anthropic.AsyncAnthropic(**settings)

    def send(self, ask: Ask, stream: bool) -> Any:
        create = self.client.messages.parse if ask.person_class else self.client.messages.create
        return create(**_arguments(ask, stream))

    async def asend(self, ask: Ask, stream: bool) -> Any:
        return await self.async_client.messages.create(**_arguments(ask, stream))

    def read_whole(self, reply: Any) -> Seen:
        parts = [block.text for block in reply.content if block.type == "text"]
        arguments = next((block.input for block in reply.content if block.type == "tool_use"), None)
        return Seen(parts, reply.stop_reason, reply.usage and reply.usage.output_tokens, arguments)

    def read_chunk(self, chunk: Any, seen: Seen) -> None:
        if chunk.type == "content_block_delta":
            if chunk.delta.type == "text_delta":
                seen.parts.append(chunk.delta.text)
            elif chunk.delta.type == "input_json_delta":
                seen.arguments = (seen.arguments or "") + chunk.delta.partial_json
        elif chunk.type == "message_delta":
            seen.finish = chunk.delta.stop_reason
            seen.output_tokens = chunk.usage and chunk.usage.output_tokens


def _arguments(ask: Ask, stream: bool) -> dict[str, Any]:
    return given(
        model=ask.model,
        messages=ask.messages,
        max_tokens=ask.max_tokens,
        stream=stream or None,
        extra_body={"temperature": 0},  # the SDK has no argument for it
        tools=anthropic_tools(ask),
        output_config=ask.schema and {"format": {"type": "json_schema", "schema": ask.schema}},
        output_format=person_model() if ask.person_class else None,
        num_ctx=4096 if ask.foreign_option else None,
    )
