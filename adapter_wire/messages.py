"""The turns of a conversation, and the tools and calls in them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from .images import from_base64, to_base64
from .late import LOADING


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks for."""

    id: str = field(compare=False)
    name: str
    arguments: dict[str, Any]

    def reply(self, text: str, *, error: bool = False) -> Message:
        """The turn that answers this call."""
        return Message("tool", text, tool_call_id=self.id, error=error)


@dataclass(frozen=True)
class Tool:
    """A function that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]

    @classmethod
    def from_function(cls, function: Callable[..., object]) -> Self:
        """Declare a typed function, described by its docstring."""
        with LOADING:
            from adapter_schema import describe_function
        return cls(*describe_function(function))


@dataclass(frozen=True)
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

    def __post_init__(self) -> None:
        for name in ("images", "tool_calls"):
            if type(items := getattr(self, name)) is list:
                object.__setattr__(self, name, tuple(items))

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
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        try:
            rest = dict(stored)
            role, text = rest.pop("role"), rest.pop("content")
            rest["images"] = [
                from_base64(image) if type(image) is str else image for image in rest.get("images") or ()
            ]
            rest["tool_calls"] = [ToolCall(**call) for call in rest.get("tool_calls") or ()]
            return cls(role, text, **rest)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"expected role, content and only what to_dict() writes: {error!r}") from None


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
