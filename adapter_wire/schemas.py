"""Schemas in the form that a server can take. The reply is still held to the whole of each."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from .features import Settings, refused
from .late import LOADING
from .profiles import Profile

S = TypeVar("S", bound=Settings)


def with_reduced_schemas(settings: S, profile: Profile) -> S:
    with LOADING:
        from adapter_schema import for_anthropic, for_grammar, for_llama_tool, for_ollama_tool
    if settings.schema is not None and profile.schema_form:
        reduce = {"grammar": for_grammar, "closed": for_anthropic}[profile.schema_form]
        try:
            settings = settings._replace(schema=reduce(settings.schema))
        except ValueError as error:
            raise refused("schema", f"{profile.name} cannot take it: {error}") from None
    if settings.tools and profile.tool_form:
        reduce_tool = {"grammar": for_llama_tool, "inlined": for_ollama_tool}[profile.tool_form]
        tools = []
        for tool in settings.tools:
            parameters = reduce_tool(tool.parameters)
            tools.append(tool if parameters is tool.parameters else replace(tool, parameters=parameters))
        settings = settings._replace(tools=tools)
    return settings
