"""This library, with what a program takes from other packages: SDK objects, pydantic models and a tracer."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from openai.types.chat import ChatCompletionMessage
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from pydantic import BaseModel, Field, create_model

from adapter_tools.tracing import Tracing
from adapters import ChatRequest
from bench.drivers import Ask, Seen, Target, ours


class Place(BaseModel):
    city: str
    floor: int | None


_ANNOTATIONS: dict[str, Any] = {
    "string": Annotated[str, Field(max_length=40)],
    "integer": Annotated[int, Field(ge=0)],
    "array": list[Literal["red", "green"]],
    "object": Place,
}


class _Counter(SpanProcessor):
    """Exports nothing, as an exporter's cost is not this library's."""

    spans = 0

    def on_end(self, span: ReadableSpan) -> None:
        self.spans += 1


class Driver(ours.Driver):
    """A program makes its objects and its model once, so the first call does, which is not timed."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.counter, provider = _Counter(), TracerProvider()
        provider.add_span_processor(self.counter)
        self.traced = ours.Driver(target, observers=[Tracing(provider.get_tracer("bench"))])
        self.turns: list[Any] = []
        self.model: type[BaseModel] | None = None

    def call_with_objects(self, ask: Ask) -> Seen:
        self.turns = self.turns or [
            ChatCompletionMessage(**turn) if turn["role"] == "assistant" else turn for turn in ask.messages
        ]
        return self.call(ask._replace(messages=self.turns))

    def call_with_model(self, ask: Ask) -> Seen:
        if self.model is None:
            kinds = (ask.schema or {})["properties"]
            fields: dict[str, Any] = {name: (_ANNOTATIONS[kind["type"]], ...) for name, kind in kinds.items()}
            self.model = create_model("Record", **fields)
        reply = self.adapter.complete(ask.model, ChatRequest(ask.messages, ask.max_tokens, schema=self.model))
        assert isinstance(reply.data, self.model)
        return Seen([reply.text])

    def traced_call(self, ask: Ask) -> Seen:
        return self._in_one_span(self.traced.call, ask)

    def traced_stream(self, ask: Ask) -> Seen:
        return self._in_one_span(self.traced.stream, ask)

    def _in_one_span(self, run: Callable[[Ask], Seen], ask: Ask) -> Seen:
        self.counter.spans = 0
        seen = run(ask)
        assert self.counter.spans == 1
        return seen
