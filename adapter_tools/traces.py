"""What a setting leaves in a request's body, found for any format by writing one with it and one without."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from adapters import Adapter, ChatRequest, Message, Profile, validate

from .cases import PERSON, RED_PIXEL, WEATHER

#: A value, after the keys that lead to it.
_Leaf = tuple[tuple[str, ...], object]

# Its limit and the samples are values that no application sends, so they cannot be taken for one's own.
_PLAIN: ChatRequest[Any] = ChatRequest("Hello", 7919)
#: By feature: changes to a request that use it, and changes that take it out again.
_SETTINGS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "max_tokens": ({"max_tokens": 7907}, {"max_tokens": _PLAIN.max_tokens}),
    "temperature": ({"temperature": 0.625}, {"temperature": None}),
    "top_p": ({"top_p": 0.375}, {"top_p": None}),
    "top_k": ({"top_k": 4321}, {"top_k": None}),
    "min_p": ({"min_p": 0.0625}, {"min_p": None}),
    "presence_penalty": ({"presence_penalty": 0.875}, {"presence_penalty": None}),
    "frequency_penalty": ({"frequency_penalty": -0.875}, {"frequency_penalty": None}),
    "repeat_penalty": ({"repeat_penalty": 1.375}, {"repeat_penalty": None}),
    "logprobs": ({"logprobs": 19}, {"logprobs": None}),
    "seed": ({"seed": 90210}, {"seed": None}),
    "stop": ({"stop": ("HALT",)}, {"stop": ()}),
    "context_tokens": ({"context_tokens": 1536}, {"context_tokens": None}),
    "keep_alive": ({"keep_alive": "17m"}, {"keep_alive": None}),
    "schema": ({"schema": PERSON}, {"schema": None}),
    "images": ({"messages": [Message("user", "Hello", images=(RED_PIXEL,))]}, {"messages": "Hello"}),
    "tools": ({"tools": (WEATHER,)}, {"tools": (), "tool_choice": "auto"}),
    "tool_choice": ({"tools": (WEATHER,), "tool_choice": "required"}, {"tool_choice": "auto"}),
    "tool_choice.name": ({"tools": (WEATHER,), "tool_choice": WEATHER.name}, {"tool_choice": "required"}),
    "think": ({"think": True}, {"think": False}),
    "think.off": ({"think": False}, {"think": None}),
}
# These show by their value. Any value of the others is a use of them.
_SWITCHES = ("tool_choice", "think.off")


class Traces:
    """For one format on one kind of server."""

    def __init__(self, format: type[Adapter], profile: Profile) -> None:
        self._adapter = format("127.0.0.1", server=profile)
        self._dialect, self._top_p = profile.dialect(format.name), profile.default_top_p

    def is_dropped(self, feature: str) -> bool:
        """Whether the format writes the same body with it and without."""
        if feature not in _SETTINGS:
            return False
        used, unused = self._sample(feature)
        return used == unused

    def is_in(self, feature: str, body: Any) -> bool:
        """Whether a request that was sent has it, with any value."""
        if feature not in _SETTINGS:
            return False
        (used, unused), sent = self._sample(feature), set(_leaves(body))
        if feature in _SWITCHES:
            return used - unused <= sent
        if feature == "think" and unused - used and unused - used <= sent:
            return False
        if feature == "images" and (kinds := set(filter(_marks_an_image, used - unused))):
            return not kinds.isdisjoint(sent)  # a document has the same keys
        if feature == "schema":  # JSON mode is asked for in the same field, with no schema in it
            homes = {keys[: keys.index("properties")] for keys, _ in used - unused if "properties" in keys}
            if homes and not any(keys[:depth] in homes for keys, _ in sent for depth in range(len(keys))):
                return False
        # Some clients write every field, with false or "" for one that is not used.
        sent = {(keys, value) for keys, value in sent if value is not False and value != ""}
        known = {keys[:depth] for keys, _ in unused for depth in range(len(keys) + 1)}
        places = {_first_new(keys, known) for keys, _ in used - unused}
        return all(any(keys[: len(place)] == place for keys, _ in sent - unused) for place in places)

    def lost(self, request: ChatRequest[Any], body: Any) -> list[str]:
        """The settings of `request` that the body which was sent for it lacks."""
        features = ["max_tokens", "temperature", *map(str, validate(request).features)]
        return [each for each in features if each in _SETTINGS and not self._has(each, request, body)]

    def _has(self, feature: str, request: ChatRequest[Any], body: Any) -> bool:
        if feature == "think":  # its value may depend on the model
            return self.is_in(feature, body)
        used, unused = self._both(feature, request)
        return used != unused and used - unused <= set(_leaves(body))

    def _sample(self, feature: str) -> tuple[set[_Leaf], set[_Leaf]]:
        return self._both(feature, replace(_PLAIN, **_SETTINGS[feature][0]))

    def _both(self, feature: str, request: ChatRequest[Any]) -> tuple[set[_Leaf], set[_Leaf]]:
        return self._written(request), self._written(replace(request, **_SETTINGS[feature][1]))

    def _written(self, request: ChatRequest[Any]) -> set[_Leaf]:
        checked = validate(replace(request, top_p=self._top_p) if request.top_p is None else request)
        return set(_leaves(self._adapter.write("model", checked, self._dialect, False)))


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[_Leaf]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*keys, key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, keys)
    elif value is not None:
        yield keys, value


def _marks_an_image(leaf: _Leaf) -> bool:
    return leaf[0][-1] == "type" and "image" in str(leaf[1])


def _first_new(keys: tuple[str, ...], known: set[tuple[str, ...]]) -> tuple[str, ...]:
    """Where a setting's own part of the body begins. What is below that depends on its value."""
    return next((keys[:depth] for depth in range(len(keys)) if keys[:depth] not in known), keys)
