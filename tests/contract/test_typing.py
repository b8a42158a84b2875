"""An application that passes each kind of input type-checks under mypy --strict."""

import subprocess
import sys
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
APPLICATION = """
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, Literal, Optional, TypedDict, assert_type

import ollama
from anthropic.types import Message as AnthropicMessage, MessageParam, ToolParam
from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam, ChatCompletionToolParam
from pydantic import TypeAdapter

from adapters import Adapter, ChatRequest, Message, Tool, ToolCall

@dataclass
class Person:
    name: str

class Row(TypedDict):
    name: str

class Unit(Enum):
    C = "c"

def weather(city: str, key: str = "") -> dict[str, int]:
    return {city: 17}

def schemas(adapter: Adapter) -> None:
    assert_type(adapter.complete("m", ChatRequest("Hi", schema=Person)).data, Person)
    assert_type(adapter.complete("m", ChatRequest("Hi", schema=list[Person])).data, list[Person])
    assert_type(adapter.complete("m", ChatRequest("Hi", schema=Row)).data, Row)
    assert_type(adapter.complete("m", ChatRequest("Hi", schema=Unit)).data, Unit)
    assert_type(adapter.complete("m", ChatRequest("Hi", schema=TypeAdapter(list[int]))).data, list[int])
    assert_type(adapter.complete("m", ChatRequest("Hi", schema={"type": "object"})).data, Any)
    adapter.complete("m", ChatRequest("Hi", schema=Literal["yes", "no"])).data.upper()
    adapter.complete("m", ChatRequest("Hi", schema=Person | Row))
    adapter.complete("m", ChatRequest("Hi", schema=Optional[Person]))
    ChatRequest("Hi", schema="yaml")  # type: ignore[arg-type]

def turns(
    openai: list[ChatCompletionMessageParam | ChatCompletionMessage],
    anthropic: list[MessageParam | AnthropicMessage],
    native: list[ollama.Message | dict[str, str]],
) -> None:
    ChatRequest(openai)
    ChatRequest(anthropic)
    ChatRequest([("system", "Hi"), *native, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}])
    Message.from_dict(openai[0])
    ChatRequest([7])  # type: ignore[list-item]

def tools(openai: ChatCompletionToolParam, anthropic: ToolParam, native: ollama.Tool, call: ToolCall) -> None:
    ChatRequest("Hi", tools=[openai, anthropic, native, weather, partial(weather, key="k"), {"name": "now"}])
    assert_type(call.reply(Tool.from_function(weather).invoke(call)), Message)
    Tool.from_dict(anthropic)
"""


@unittest.skipUnless(
    all(map(find_spec, ("mypy", "openai", "anthropic", "ollama"))), "mypy or an SDK is not installed"
)
class Typing(unittest.TestCase):
    def test_an_application_type_checks(self):
        with tempfile.TemporaryDirectory() as folder:
            (application := Path(folder, "application.py")).write_text(APPLICATION)
            command = sys.executable, "-m", "mypy", "--strict", application
            done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
