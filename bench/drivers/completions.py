"""What the clients with OpenAI-shaped arguments and replies share."""

from typing import Any

from bench.clients import NATIVE, OPENAI
from bench.drivers import Ask, BaseDriver, Seen, function_tools, given, person_model


def base_url(api: str, url: str) -> str:
    return f"{url}/v1" if api == OPENAI else url


class CompletionsDriver(BaseDriver):
    def arguments(self, ask: Ask, stream: bool) -> dict[str, Any]:
        arguments = given(
            messages=ask.messages, max_tokens=ask.max_tokens, temperature=0, tools=function_tools(ask)
        )
        if stream:
            arguments |= {"stream": True, "stream_options": {"include_usage": True}}
        if ask.schema:
            described = {"name": "reply", "schema": ask.schema}
            arguments["response_format"] = {"type": "json_schema", "json_schema": described}
        if ask.person_class:
            arguments["response_format"] = person_model()
        if ask.foreign_option:
            arguments |= {"tool_choice": "required"} if self.target.api == NATIVE else {"num_ctx": 4096}
        return arguments

    def read_whole(self, reply: Any) -> Seen:
        choice, usage = reply.choices[0], reply.usage
        calls = choice.message.tool_calls
        arguments = calls[0].function.arguments if calls else None
        parts = [choice.message.content or ""]
        return Seen(parts, choice.finish_reason, usage and usage.completion_tokens, arguments)

    def read_chunk(self, chunk: Any, seen: Seen) -> None:
        if chunk.choices:
            choice = chunk.choices[0]
            if text := choice.delta.content:
                seen.parts.append(text)
                if not choice.finish_reason:  # the common case, where a caller reads no more than this
                    return
            if calls := choice.delta.tool_calls:
                seen.arguments = (seen.arguments or "") + (calls[0].function.arguments or "")
            seen.finish = choice.finish_reason or seen.finish
        if usage := getattr(chunk, "usage", None):
            seen.output_tokens = usage.completion_tokens
