"""The turns of a conversation, and the tools and calls in them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from .images import to_base64
from .late import LOADING
from .shapes import Fields, SdkObject, is_shaped, read_tool, read_turn
from .tool_results import result_text


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks for."""

    id: str = field(compare=False)
    name: str
    arguments: dict[str, Any]

    def reply(self, text: object, *, error: bool = False) -> Message:
        """The turn that answers this call: text as it is, and any other value as JSON."""
        if not isinstance(text, str):
            try:
                text = result_text(text)
            except ValueError as cause:
                raise ValueError(f"the result of {self.name}: expected text or JSON ({cause})") from None
        return Message("tool", text, tool_call_id=self.id, error=error)


class Problems(dict[str, str]):
    """What is wrong with each bad call of a reply, by id. Indexing also gives an answer for the others."""

    def __missing__(self, call_id: str) -> str:
        if not self:
            raise KeyError(call_id)
        return "this call was not run, because another one beside it was wrong; make it again"


@dataclass(frozen=True)
class Tool:
    """A function that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    _: KW_ONLY
    #: What `invoke` calls, and whose types a call's arguments must build to.
    function: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    #: What one format alone has a place for, such as `cache_control`, under the format's name.
    state: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_function(cls, function: Callable[..., object]) -> Self:
        """Declare a typed function, described by its docstring."""
        with LOADING:
            from adapter_schema import describe_function
        return cls(*describe_function(function), function=function)

    @classmethod
    def from_dict(cls, declared: Mapping[str, Any] | SdkObject) -> Self:
        """Read a tool as OpenAI, Ollama, Anthropic or MCP write it."""
        return cls(**read_tool(declared))

    def arguments_of(self, call: ToolCall) -> dict[str, Any]:
        """The call's arguments, checked and built to the function's types, or a ValueError."""
        with LOADING:
            from adapter_schema import arguments_for, fit
        # A function's own types are the judge, as a pydantic class may take what its schema would not.
        if self.function is None or self.parameters != Tool.from_function(self.function).parameters:
            fit(self.parameters, call.arguments)
        return call.arguments if self.function is None else arguments_for(self.function, call.arguments)

    def invoke(self, call: ToolCall) -> Any:
        """Call the function with the call's arguments, and return what it returns."""
        if self.function is None:
            raise ValueError(f"{self.name} has no function to call; make it with Tool.from_function")
        if call.name != self.name:
            raise ValueError(f"this call is to {call.name}, not to {self.name}")
        return self.function(**self.arguments_of(call))


@dataclass(frozen=True, init=False)
class Message:
    """One turn of a conversation."""

    role: str
    text: str
    _: KW_ONLY
    images: Sequence[bytes | os.PathLike[str]] = ()
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    error: bool = False
    thinking: str = ""
    #: What a format wants back with this turn, such as signatures, under the format's name.
    state: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    def __init__(
        self,
        role: str,
        text: str,
        *,
        images: Sequence[bytes | os.PathLike[str]] = (),
        tool_calls: Sequence[ToolCall] = (),
        tool_call_id: str | None = None,
        error: bool = False,
        thinking: str = "",
        state: Mapping[str, Any] | None = None,
    ) -> None:
        # All at once: a frozen dataclass's own __init__ sets each field by a call, and is twice as slow.
        fields = {
            "role": role,
            "text": text,
            "images": tuple(images) if type(images) is list else images,
            "tool_calls": tuple(tool_calls) if type(tool_calls) is list else tool_calls,
            "tool_call_id": tool_call_id,
            "error": error,
            "thinking": thinking,
            "state": state,
        }
        object.__setattr__(self, "__dict__", fields)

    def to_dict(self) -> dict[str, Any]:
        """The whole turn as JSON, images included."""
        optional = {
            "images": [to_base64(image) for image in self.images],
            "tool_calls": [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in self.tool_calls],
            "tool_call_id": self.tool_call_id,
            "error": self.error,
            "thinking": self.thinking,
            "state": self.state,
        }
        return {"role": self.role, "content": self.text} | {k: v for k, v in optional.items() if v}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | SdkObject) -> Self:
        """Read what `to_dict` wrote, or a turn as OpenAI, Anthropic or Ollama write it."""
        fields, *others = read_turn(stored)
        if others:
            raise ValueError(
                "this turn's tool results make several Messages; give it to ChatRequest as it is"
            )
        return cls(**_with_calls(fields))


def messages_in(turn: object, place: int) -> list[Message]:
    """A turn of any shape, at this place in its conversation."""
    return [Message(**_with_calls(fields)) for fields in read_turn(turn, place)]


def _with_calls(fields: Fields) -> Fields:
    calls = fields["tool_calls"]
    return fields | {"tool_calls": [ToolCall(**call) for call in calls]} if calls else fields


def as_tool(given: Any) -> Tool:
    if isinstance(given, Tool):
        return given
    if is_shaped(given):
        return Tool.from_dict(given)
    if hasattr(given, "input_schema") and hasattr(given, "to_dict"):  # what anthropic's @beta_tool makes
        return Tool.from_dict(given.to_dict())
    if callable(given):
        return Tool.from_function(given)
    raise ValueError(f"expected a Tool, a typed function or a tool's dict, not {type(given).__name__}")


@dataclass(frozen=True)
class Partial:
    """The output that had arrived when a call failed."""

    text: str = ""
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    state: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def message(self) -> Message:
        return Message(
            "assistant", self.text, tool_calls=self.tool_calls, thinking=self.thinking, state=self.state
        )
