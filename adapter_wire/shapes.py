"""Turns and tools as the OpenAI, Anthropic and Ollama APIs and MCP write them, read into plain fields.

Every key is read, known to be harmless to lose, empty, or refused by name. Nothing is fetched or opened.
"""

from __future__ import annotations

from binascii import crc32
from collections.abc import Collection, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, Protocol

from .apis import ANTHROPIC, NATIVE, OPENAI
from .blocks import MARKS, THINKING_BLOCKS, Block, detail_text, joined, simplest, slot
from .checks import check_object, check_sequence, check_text
from .images import from_text
from .model_text import read_arguments

Fields = dict[str, Any]

ROLE_ALIASES = {"developer": "system", "function": "tool"}
THINKING_FIELDS = ("reasoning_content", "reasoning")
#: Where Gemini's OpenAI format signs a whole turn.
SIGNATURE_FIELDS = ("extra_content", "thought_signature")

# Facts about a reply, or an SDK's parsed copy of it. No API reads them in a request.
_ABOUT_A_REPLY = {"id", "type", "index", "annotations", "provider_specific_fields"}
_THINKING_KEYS = {"thinking", "reasoning_details", *THINKING_FIELDS, *SIGNATURE_FIELDS}
_TURN_KEYS = {
    *("role", "content", "images", "tool_calls", "tool_call_id", "error", "state"),
    *("function_call", "tool_name", "refusal", "cache_control", "thinking_blocks"),
    *("model", "usage", "stop_reason", "stop_sequence", "stop_details", "container", "diagnostics", "parsed"),
    "context_management",
    *_THINKING_KEYS,
    *_ABOUT_A_REPLY,
}
_PART_KEYS = {*MARKS, *_ABOUT_A_REPLY, "parsed_output", "logprobs", "prompt_cache_breakpoint"}
_FUNCTION_KEYS = {*_ABOUT_A_REPLY, "name", "arguments", "parsed_arguments"}
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_PARTS = ("audio", "input_audio", "output_audio", "file", "document", "video", "video_url")

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
# How a server should deliver or cache a call. Every call is checked here, with or without `strict`.
_TOOL_HINTS = ("strict", "cache_control", "eager_input_streaming", "defer_loading")
_FOR_MCP_CLIENTS = ("title", "annotations", "icons", "execution", "outputSchema", "output_schema", "_meta")
_UNSET = ("type", "defs", "$defs", "items", "required", "properties", "description", "enum")
_TOOL_KEYS = {"type", "name", "description", *_SCHEMA_KEYS, *_TOOL_HINTS, *_FOR_MCP_CLIENTS}
# Testing for the abstract class alone is several times slower.
_MAPPING = (dict, Mapping)
_CHOICE_TYPES = {"auto": "auto", "none": "none", "any": "required"}


class SdkObject(Protocol):
    """A turn or a tool as an SDK's own object, which is a pydantic model."""

    def model_dump(self, *, by_alias: bool, exclude_none: bool, exclude: set[str]) -> Any: ...


def is_shaped(value: object) -> bool:
    return isinstance(value, _MAPPING) or (hasattr(value, "model_dump") and not isinstance(value, type))


def _plain(value: Any) -> Any:
    if isinstance(value, _MAPPING) or not is_shaped(value):
        return value
    # openai's `parsed` repeats the text, and makes pydantic warn.
    return value.model_dump(by_alias=True, exclude_none=True, exclude={"parsed"})


def _mapping(value: Any, what: str) -> Mapping[str, Any]:
    if type(value) is dict:
        return value
    fields = vars(value) if is_dataclass(value) and not isinstance(value, type) else _plain(value)
    if not isinstance(fields, Mapping):
        raise ValueError(f"{what}: expected a dict, not {type(value).__name__}")
    return fields


def _mappings(fields: Mapping[str, Any], key: str) -> list[Mapping[str, Any]]:
    if not (items := fields.get(key)):
        return []
    check_sequence(key, items)
    return [_mapping(item, key) for item in items]


def _is_empty(value: object) -> bool:
    return not any(value.values()) if isinstance(value, Mapping) else not value


def _refuse_others(fields: Mapping[str, Any], what: str, known: Collection[str], *also: str) -> None:
    for key, value in fields.items():
        if key not in known and key not in also and not _is_empty(value):
            advice = "; put the speaker's name in the text" if key == "name" else ""
            raise ValueError(f"{key!r} in {what} cannot be sent, and would be lost{advice}")


# Turns


def read_turn(given: object, place: int | None = None) -> list[Fields]:
    """The fields of each Message in a turn: several, where an Anthropic turn holds tool results.

    Calls without ids get some, made of the turn's `place`, so that they stay the same as a history grows.
    """
    turn = _mapping(given, "a turn")
    if not isinstance(role := turn.get("role"), str):
        raise ValueError("expected a turn, with a role and content")
    # Ollama names the role in every chunk, and the openai SDK's stream helper joins them.
    role = "assistant" if role and not role.replace("assistant", "") else ROLE_ALIASES.get(role, role)
    _refuse_others(turn, "a turn", _TURN_KEYS, *(["name"] if role == "tool" else []))
    reader = _Turn(role)
    for block in _mappings(turn, "thinking_blocks"):
        reader.read_part(block)
    if images := turn.get("images"):
        reader.read_images(images)
    reader.read_content(turn.get("content"))
    if turn.get("refusal"):
        reader.read_part({"type": "refusal", "refusal": turn["refusal"]})
    for call in _mappings(turn, "tool_calls"):
        reader.read_call(call)
    only_call = turn.get("function_call")
    if only_call and not reader.calls and not _is_empty(only_call := _plain(only_call)):
        reader.read_call({"function": only_call})
    if reader.thinking or not _THINKING_KEYS.isdisjoint(turn):
        reader.read_thinking(turn)
    if not reader.results:
        return [reader.fields(turn, place)]
    if reader.parts or reader.thinking:
        return [*reader.results, reader.fields(turn, place)]
    if turn.get("cache_control"):
        reader.results[-1]["state"] = {ANTHROPIC: {"blocks": [slot("tool_result", turn)]}}
    return reader.results


class _Turn:
    """What has been read of one turn."""

    def __init__(self, role: str) -> None:
        self.role = role
        self.parts: list[tuple[str, list[Block]]] = []
        self.images: list[object] = []
        self.image_details: list[object] = []
        self.calls: list[Fields] = []
        self.thinking: list[str] = []
        self.results: list[Fields] = []
        self.for_openai: Fields = {}

    def read_content(self, content: object) -> None:
        if isinstance(content, str):
            self._add_text(content, {})
        elif isinstance(content, (list, Sequence)) and not isinstance(content, bytes):
            for part in content:
                if isinstance(part, str):
                    self._add_text(part, {})
                else:
                    self.read_part(_mapping(part, "content"))
        elif content is not None:
            raise ValueError(f"content: expected a string or a list of parts, not {type(content).__name__}")

    def read_part(self, part: Mapping[str, Any]) -> None:
        if not isinstance(kind := part.get("type"), str):
            raise ValueError("content: each part needs a type")
        what = f"a part of type {kind!r}"
        if kind in _TEXT_PARTS:
            _refuse_others(part, what, _PART_KEYS, _TEXT_PARTS[kind])
            self._add_text("" if (text := part.get(_TEXT_PARTS[kind])) is None else text, part)
        elif kind in ("image_url", "input_image"):
            _refuse_others(part, what, _PART_KEYS, "image_url", "detail")
            image = part.get("image_url")
            image = {"url": image} if isinstance(image, str) else _mapping(image, "image_url")
            self._add_image(from_text(image.get("url")), part, image.get("detail") or part.get("detail"))
        elif kind == "image":
            _refuse_others(part, what, _PART_KEYS, "source")
            source = _mapping(part.get("source"), "an image's source")
            _refuse_others(source, "an image", ("type", "media_type", "data", "url"))
            self._add_image(source.get("data") or from_text(source.get("url")), part)
        elif kind == "tool_use":
            _refuse_others(part, what, _PART_KEYS, "name", "input")
            self._add_call(part, part.get("name"), part.get("input"))
        elif kind == "tool_result" and self.role in ("user", "tool"):
            _refuse_others(part, what, _PART_KEYS, "tool_use_id", "content", "is_error")
            self._add_result(part)
        elif self.role != "assistant" or kind in _MEDIA_PARTS:
            raise ValueError(f"{what} cannot be sent in the {self.role}'s turn, and would be lost")
        elif kind == "thinking" and not isinstance(part.get("thinking"), str):  # Mistral's, which has parts
            self.thinking += [inner.get("text") or "" for inner in _mappings(part, "thinking")]
        else:
            if kind not in THINKING_BLOCKS:
                check_object(what, dict(part))
            self.thinking += [part["thinking"]] if kind == "thinking" else []
            self.parts.append(("", [{key: value for key, value in part.items() if value is not None}]))

    def read_images(self, images: Any) -> None:
        check_sequence("images", images)
        for image in images:
            self._add_image(_plain(image), {})

    def read_call(self, call: Mapping[str, Any]) -> None:
        function = _mapping(call["function"], "a call's function") if "function" in call else call
        for fields in (call, function):
            _refuse_others(fields, "a tool call", _FUNCTION_KEYS, "function", "extra_content", *MARKS)
        self._add_call(call, function.get("name"), function.get("arguments"))

    def read_thinking(self, turn: Mapping[str, Any]) -> None:
        if details := [dict(detail) for detail in _mappings(turn, "reasoning_details")]:
            self.for_openai["blocks"] = details
        if signatures := {name: turn[name] for name in SIGNATURE_FIELDS if turn.get(name)}:
            self.for_openai["signatures"] = signatures
        # Gateways write the same thinking under several names, so one is taken.
        name = next((name for name in ("thinking", *THINKING_FIELDS) if turn.get(name)), None)
        if name in THINKING_FIELDS:
            self.for_openai["given_as"] = name
        self.thinking = [turn[name]] if name else self.thinking or [*map(detail_text, details)]
        for piece in self.thinking:
            check_text("thinking", piece)

    def _add_text(self, text: Any, part: Mapping[str, Any]) -> None:
        check_text("text", text)
        if text:
            self.parts.append((text, [slot("text", part) | {"length": len(text)}]))

    def _add_image(self, image: object, part: Mapping[str, Any], detail: object = None) -> None:
        self.images.append(from_text(image) if isinstance(image, str) else image)
        self.image_details.append(detail)
        self.parts.append(("", [slot("image", part)]))

    def _add_call(self, call: Mapping[str, Any], name: object, arguments: object) -> None:
        if arguments is None or isinstance(arguments, str):
            arguments = read_arguments(arguments or "")
        fields = {"id": call.get("id"), "name": name, "arguments": arguments}
        self.calls.append(fields | {"extra_content": call.get("extra_content")})
        self.parts.append(("", [slot("tool_use", call)]))

    def _add_result(self, part: Mapping[str, Any]) -> None:
        result = _Turn("tool's result")
        result.read_content(part.get("content"))
        result.role = "tool"
        answer = {"tool_call_id": part.get("tool_use_id"), "error": bool(part.get("is_error"))}
        self.results.append(result.fields(answer | {"cache_control": part.get("cache_control")}, None))

    def fields(self, turn: Mapping[str, Any], place: int | None) -> Fields:
        # A model's text is cut into blocks anywhere, even inside a sentence. A person's parts are separate.
        separator = "" if self.role == "assistant" else "\n"
        text, blocks = self.parts[0] if len(self.parts) == 1 else joined(self.parts, separator)
        if self.calls:
            self._finish_calls(place)
        if any(self.image_details):
            self.for_openai["image_details"] = self.image_details
        return {
            "role": self.role,
            "text": text,
            "images": self.images,
            "tool_calls": self.calls,
            "tool_call_id": turn.get("tool_call_id") or None,
            "error": turn.get("error") or False,
            "thinking": "".join(self.thinking),
            "state": self._state(turn, blocks),
        }

    def _finish_calls(self, place: int | None) -> None:
        if place is None:
            place = crc32(ascii(self.calls).encode())
        for number, call in enumerate(self.calls):
            call["id"] = call["id"] or f"call_{place}_{number}"
            if signature := call.pop("extra_content"):
                self.for_openai.setdefault("calls", {})[str(call["id"])] = signature

    def _state(self, turn: Mapping[str, Any], blocks: list[Block]) -> Any:
        if self.role == "tool":  # its parts become one block, which takes their mark
            marked = [block for block in (*blocks, turn) if block.get("cache_control")]
            blocks = [{"slot": "tool_result", "cache_control": marked[-1]["cache_control"]}] if marked else []
        elif blocks and turn.get("cache_control"):
            blocks[-1]["cache_control"] = turn["cache_control"]
        state: Fields = {OPENAI: self.for_openai} if self.for_openai else {}
        if blocks := simplest(blocks):
            state[ANTHROPIC] = {"blocks": blocks}
        if self.role == "tool" and (name := turn.get("tool_name") or turn.get("name")):
            state[NATIVE] = {"tool_name": name}
        if not (stored := turn.get("state")):
            return state or None
        check_object("state", stored)
        return {**state, **stored}


# Tools


def _without_unset(schema: object) -> Any:
    """Parameters as `model_dump()` of an ollama Tool has them, with a null for each field that is not set."""
    if not isinstance(schema, dict):
        return schema
    kept = {"$defs" if k == "defs" else k: v for k, v in schema.items() if v is not None or k not in _UNSET}
    if isinstance(properties := kept.get("properties"), dict):
        kept["properties"] = {name: _without_unset(member) for name, member in properties.items()}
    return kept


def read_tool(given: object) -> Fields:
    """The fields of a Tool."""
    tool = _mapping(given, "a tool")
    if (kind := tool.get("type")) not in (None, "function", "custom") or tool.get("custom"):
        raise ValueError(f"a tool of type {kind!r} is not a function, and cannot be sent")
    if tool.get("function"):
        _refuse_others(tool, "a tool", ("type", "function", *_TOOL_HINTS))
        tool = {**tool, **_mapping(tool["function"], "a tool's function"), "function": None}
    if not isinstance(name := tool.get("name"), str):
        raise ValueError("a tool needs a name")
    _refuse_others(tool, f"the tool {name}", _TOOL_KEYS)
    parameters = next((_plain(tool[key]) for key in _SCHEMA_KEYS if tool.get(key)), None)
    if isinstance(parameters, dict) and parameters.get("items", True) is None:
        parameters = _without_unset(parameters)
    hints = {key: tool[key] for key in _TOOL_HINTS if tool.get(key)}
    if hints:
        check_object(f"the tool {name}", hints)
    state = {}
    if "input_schema" not in tool and hints.pop("strict", None):  # the two APIs have different rules for it
        state[OPENAI] = {"strict": True}
    if hints:
        state[ANTHROPIC] = hints
    return {
        "name": name,
        "description": tool.get("description") or "",
        "parameters": {"type": "object", "properties": {}} if parameters is None else parameters,
        "state": state or None,
    }


def read_tool_choice(given: object) -> str:
    """One of "auto", "none" and "required", or a tool's name."""
    if isinstance(given, str):
        return given
    if given is None:
        return "auto"
    choice = _mapping(given, "tool_choice")
    _refuse_others(choice, "tool_choice", ("type", "name", "function"))
    kind, name = choice.get("type"), _mapping(choice.get("function") or choice, "tool_choice").get("name")
    if kind in ("function", "tool", None) and isinstance(name, str):
        if name in _CHOICE_TYPES.values():
            raise ValueError(f"tool_choice: a tool named {name!r} cannot be chosen; give it another name")
        return name
    if name is None and isinstance(kind, str) and kind in _CHOICE_TYPES:
        return _CHOICE_TYPES[kind]
    raise ValueError(f"tool_choice: expected auto, none, required or one tool, not {given!r}")


# Schemas


def read_schema(given: object) -> object:
    """What is inside OpenAI's `response_format`, Anthropic's `format` or Ollama's "json". Others pass."""
    kind = given.get("type") if isinstance(given, dict) else None
    if given == "json" or given == {"type": "json_object"}:
        return {"type": "object", "additionalProperties": True}
    if kind != "json_schema":
        return given
    wrapper = _mapping(given, "schema")
    inner = _mapping(wrapper.get("json_schema") or wrapper, "schema")
    for fields in (wrapper, inner):
        _refuse_others(fields, "schema", ("type", "json_schema", "schema", "name", "description", "strict"))
    schema = dict(_mapping(inner.get("schema"), "schema"))
    if notes := [str(each["description"]) for each in (inner, schema) if each.get("description")]:
        schema["description"] = "\n\n".join(notes)
    return schema
