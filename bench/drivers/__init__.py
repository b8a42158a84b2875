"""One driver for each client, using it as its documentation shows. They run in the client's environment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

KEY = "bench-key"
#: In the last turn, this becomes a new number on every call. A prompt that repeats would be checked once.
SERIAL = "<serial>"


class Target(NamedTuple):
    api: str
    url: str
    #: None leaves the client's default.
    timeout: float | None = None
    opt_ins: bool = False


class Ask(NamedTuple):
    model: str
    messages: list[dict[str, Any]]
    max_tokens: int = 4096
    #: Each has a name, a description and parameters.
    tools: list[dict[str, Any]] | None = None
    schema: dict[str, Any] | None = None
    #: Gives the schema as a class with a name and a whole-number age.
    person_class: bool = False
    #: Adds a setting that the format has no place for.
    foreign_option: bool = False
    #: How many alternatives to ask for with each token.
    logprobs: int | None = None
    #: What to embed.
    texts: Sequence[str] = ()


@dataclass
class Seen:
    """What a caller reads from a reply."""

    parts: list[str] = field(default_factory=list)
    finish: str | None = None
    output_tokens: int | None = None
    #: The first tool call's arguments: parsed, or as text.
    arguments: Any = None
    #: A digest of the vectors or logprobs, which are too many to keep or to send back.
    numbers: list[float] | None = None


class BaseDriver:
    """A client whose stream is a plain iterator fills in the first four methods."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def send(self, ask: Ask, stream: bool) -> Any:
        raise NotImplementedError

    async def asend(self, ask: Ask, stream: bool) -> Any:
        raise NotImplementedError

    def read_whole(self, reply: Any) -> Seen:
        raise NotImplementedError

    def read_chunk(self, chunk: Any, seen: Seen) -> None:
        raise NotImplementedError

    def call(self, ask: Ask) -> Seen:
        return self.read_whole(self.send(ask, False))

    async def acall(self, ask: Ask) -> Seen:
        return self.read_whole(await self.asend(ask, False))

    def stream(self, ask: Ask) -> Seen:
        seen = Seen()
        for chunk in self.send(ask, True):
            self.read_chunk(chunk, seen)
        return seen

    async def astream(self, ask: Ask) -> Seen:
        seen = Seen()
        async for chunk in await self.asend(ask, True):
            self.read_chunk(chunk, seen)
        return seen


def seen_vectors(vectors: Sequence[Sequence[float]]) -> Seen:
    return Seen(numbers=[len(vectors), len(vectors[0]), round(vectors[0][0], 5), round(vectors[-1][-1], 5)])


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def function_tools(ask: Ask) -> list[dict[str, Any]] | None:
    return ask.tools and [{"type": "function", "function": tool} for tool in ask.tools]


def anthropic_tools(ask: Ask) -> list[dict[str, Any]] | None:
    return ask.tools and [
        {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
        for tool in ask.tools
    ]


def person_model() -> Any:
    from pydantic import create_model  # every peer brings it

    return create_model("Person", name=(str, ...), age=(int, ...))
