"""The rules for `messages`: turns of any shape, as the Messages that a format writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .apis import ANTHROPIC
from .blocks import blocks_in, check_blocks, fitted, foreign_kind, joined, simplest
from .checks import check_object, check_sequence, check_text, is_blank
from .features import refused
from .images import load_image
from .messages import Message, ToolCall, messages_in
from .rounds import Round, at
from .shapes import ROLE_ALIASES, is_shaped

_SPEAKERS = ("user", "assistant", "system")
_ROLES = ("system", "user", "assistant", "tool")


def checked_messages(given: Any) -> list[Message]:
    """The turns to send: at most one of the system's, and each call's result in its place."""
    if isinstance(given, str):
        given = (("user", given),)
    check_sequence("messages", given)
    system: list[Message] = []
    messages: list[Message] = []
    round: Round | None = None
    for place, message in _checked_turns(given):
        if message.role == "system":
            if messages or round:
                raise at(place, "the system's turns must come before all others")
            system.append(message)
        elif message.role == "tool":
            round = round or Round()
            round.results.append((place, message))
        else:
            if round and (round.results or message.role == "user"):
                messages += round.in_call_order()
                round = None
            if message.tool_calls:
                round = round or Round()
                round.add_calls(place, message.tool_calls)
            messages.append(message)
    if round:
        messages += round.in_call_order()
    if not messages or messages[-1].role == "assistant":
        raise ValueError("messages: the last turn must be the user's or a tool's")
    return [_as_one(system), *messages] if system else messages


def refuse_foreign_blocks(messages: Sequence[Message]) -> None:
    """For any format but Anthropic's, which alone can hold what a server's own tools did."""
    for message in messages:
        if message.state and (kind := foreign_kind(blocks_in(message.state))):
            raise refused("messages", f"only {ANTHROPIC} has a place for a block of type {kind!r}")


def refuse_blank_turns(messages: Sequence[Message]) -> None:
    """For Anthropic's format, where one server rejects such a turn and another drops it."""
    for message in messages:
        if message.role != "tool" and _says_nothing(message):
            why = f"{ANTHROPIC} has no place for a blank turn of the {message.role}'s; leave it out"
            raise refused("messages", why)


def _says_nothing(message: Message) -> bool:
    return is_blank(message.text) and not (
        message.images or message.tool_calls or foreign_kind(blocks_in(message.state))
    )


def _checked_turns(turns: Sequence[Any]) -> Iterator[tuple[int, Message]]:
    for place, turn in enumerate(turns):
        try:
            if isinstance(turn, Message):
                yield place, _checked(turn)
                continue
            role = text = None
            if isinstance(turn, (tuple, list)) and len(turn) == 2:
                role, text = turn
            elif isinstance(turn, dict) and (len(turn) == 2 or sum(map(bool, turn.values())) == 2):
                role, text = turn.get("role"), turn.get("content")  # SDKs add empty keys, such as `refusal`
            if type(text) is str and role in _SPEAKERS and not is_blank(text):  # as nearly every turn is
                check_text("text", text)
                yield place, Message(role, text)
            else:
                for message in _read(turn, place):
                    yield place, _checked(message)
        except ValueError as error:
            raise at(place, error) from None


def _read(turn: Any, place: int) -> Sequence[Message]:
    if isinstance(turn, (tuple, list)) and len(turn) == 2:
        turn = {"role": turn[0], "content": turn[1]}
    if not is_shaped(turn):
        raise ValueError(f"expected a (role, text) pair, a dict or a Message, not {type(turn).__name__}")
    return messages_in(turn, place)


def _checked(message: Message) -> Message:
    if message.role not in _ROLES:
        if not isinstance(message.role, str) or message.role not in ROLE_ALIASES:
            raise ValueError(f"the role must be one of {', '.join(_ROLES)}, not {message.role!r}")
        message = replace(message, role=ROLE_ALIASES[message.role])
    check_text("text", message.text)
    if message.images != ():
        check_sequence("images", message.images)
        if message.role != "user":
            raise ValueError("only the user's turns can have images")
        # Read once, as a pipe cannot be read again.
        message = replace(message, images=[load_image(image) for image in message.images])
    if message.state is not None:
        check_object("state", message.state)
        check_sequence("state: blocks", blocks := blocks_in(message.state))
        check_blocks(blocks)
    if message.tool_calls != () or message.thinking != "":
        _check_assistants_parts(message)
    if message.role == "tool":
        return message
    if message.tool_call_id is not None or message.error:
        raise ValueError("only a tool's turn can answer a call")
    # A model may have said nothing, and a blank system text switches off the one that Ollama has stored.
    if message.role == "user" and _says_nothing(message):
        raise ValueError("the text is blank")
    return message


def _check_assistants_parts(message: Message) -> None:
    if message.role != "assistant" and (message.tool_calls or message.thinking):
        raise ValueError("only the assistant's turns can have tool calls or thinking")
    check_text("thinking", message.thinking)
    check_sequence("tool_calls", message.tool_calls)
    for call in message.tool_calls:
        if not (isinstance(call, ToolCall) and isinstance(call.id, str) and call.id):
            raise ValueError("tool_calls: expected ToolCalls that have ids")
        check_text("a tool call's name", call.name)
        check_object("a tool call's arguments", call.arguments)


def _as_one(system: Sequence[Message]) -> Message:
    """Many templates have one place for the system's text, and drop or reject a second."""
    system = [turn for turn in system if not _says_nothing(turn)] or system[:1]
    if len(system) == 1:
        return system[0]
    text, blocks = joined([(turn.text, fitted(blocks_in(turn.state), turn.text)) for turn in system], "\n\n")
    blocks = simplest(blocks)
    return Message("system", text, state={ANTHROPIC: {"blocks": blocks}} if blocks else None)
