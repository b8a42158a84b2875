"""JSON Schema (draft 2020-12): check a value, derive a schema from a Python type, build that type.

Servers enforce schemas only in part, so replies are checked here. A keyword is enforced or refused,
never skipped.
"""

from .check import checker
from .functions import arguments_for, describe_function
from .models import build, fit, schema_of
from .reduce.anthropic import for_anthropic
from .reduce.grammar import for_grammar, for_llama_tool
from .reduce.ollama import for_ollama_tool

__all__ = [
    "arguments_for",
    "build",
    "checker",
    "describe_function",
    "fit",
    "for_anthropic",
    "for_grammar",
    "for_llama_tool",
    "for_ollama_tool",
    "schema_of",
]
