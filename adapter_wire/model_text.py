"""JSON that a model wrote, in the wrappings that models and servers leave on it."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import islice
from string import ascii_letters, digits
from typing import Any

from .json_text import load_json

# How the templates of Qwen and Hermes, Llama, Mistral and Gemma open a call.
_CALL_MARK = r"<tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]|<\|tool_call>call:"
_NAME_FIELD = r"""["']name["']\s*:\s*["']([^"']+)"""
_CALL_START = r'\[?\s*\{\s*"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters)"\s*:'
_CALL_KEYS = {"name", "arguments", "parameters", "id", "type"}
_MOST_MARKS = 16
_NAME_WITHIN = 2000
_SHOWN = 80


class BrokenArguments(dict[str, Any]):
    """Arguments that are not a JSON object, wrapped in one so that the call can still be sent back."""


def read_arguments(text: str) -> dict[str, Any]:
    """A call's arguments. Servers write nothing or "null" for none, and some encode the object twice."""
    try:
        return _arguments_in(text)
    except ValueError:
        return BrokenArguments(invalid_json=text)


def why_broken(arguments: object) -> str:
    """What is wrong with arguments that are no dict, or that `read_arguments` could not read."""
    text = arguments["invalid_json"] if isinstance(arguments, BrokenArguments) else repr(arguments)
    try:
        _arguments_in(text)
    except ValueError as error:
        return f"{error}; they began {beginning(text)}"
    return f"they began {beginning(text)}"


def _arguments_in(text: str) -> dict[str, Any]:
    value = load_json(text, unique=True) if text.strip() else None
    if type(value) is str:
        value = load_json(value, unique=True)
    if value is None:
        return {}
    if type(value) is not dict:
        raise ValueError("they are another kind of value")
    return value


def unwrapped(text: str) -> str:
    """What follows a think block, or is the whole of one Markdown fence. JSON is left as it is."""
    text = text.strip()
    before, end, after = text.partition("</think>")  # some templates open the block themselves, in the prompt
    is_fenced = before.startswith("```") and "```" not in before.lstrip("`")
    if end and not (is_fenced or text.startswith(("{", "[", '"', "<tool_call>"))):
        text = after.lstrip()
    if text.startswith("```") and text.endswith("```"):
        text = text.strip("`").lstrip()
        return text[4:].strip() if text[:4].lower() == "json" else text.rstrip()
    return text


def call_left_in(text: str, names: Collection[str]) -> str | None:
    """The tool among `names` whose call the server passed on as text, if there is one."""
    text = unwrapped(text)
    for mark in islice(re.finditer(_CALL_MARK, text), _MOST_MARKS):
        if text.count("`", 0, mark.start()) % 2:  # quoted as code, to explain it
            continue
        call = text[mark.end() : mark.end() + _NAME_WITHIN]
        for found in (re.match(r"\s*([\w.-]+)", call), re.search(_NAME_FIELD, call)):
            if found and found[1] in names:
                return found[1]
    return _bare_call(text, names) if text.startswith(("{", "[")) else None


def _bare_call(text: str, names: Collection[str]) -> str | None:
    try:
        value = load_json(text)
    except ValueError:  # several calls in a row, one that was cut, or Llama's list of Python calls
        found = re.match(_CALL_START, text) or (text.endswith(")]") and re.match(r"\[(\w+)\(", text))
        return found[1] if found and found[1] in names else None
    call = value[0] if type(value) is list and value else value
    if type(call) is dict and call.keys() <= {"id", "type", "function"}:
        call = call.get("function")
    if type(call) is not dict or not call.keys() <= _CALL_KEYS or type(name := call.get("name")) is not str:
        return None
    return name if name in names and ("arguments" in call or "parameters" in call) else None


def beginning(text: str) -> str:
    """The start of a text, quoted for an error. No word is cut, as half a key would escape redaction."""
    if len(text) <= _SHOWN:
        return repr(text)
    return repr(text[:_SHOWN].rstrip(f"{ascii_letters}{digits}_-.+/=") + "...")
