"""The four ways to make a call, behind one signature, for tests that must hold on all of them."""

from __future__ import annotations

import asyncio
from typing import Any, NamedTuple

from adapters import Adapter, AdapterError, ChatRequest, ChatResult, Delta

from ..cases import Ending
from ..measures import MEASURES, Measured

WHOLE = ("complete", "acomplete")
STREAMED = ("stream", "astream")
MODES = WHOLE + STREAMED


class Run(NamedTuple):
    ending: Ending
    deltas: list[Delta]


def measure_async(adapter: Adapter, model: str, name: str) -> Measured:
    subject, _, dimensions = MEASURES[name]
    try:
        if isinstance(subject, tuple):
            return asyncio.run(adapter.aembed(model, subject, dimensions=dimensions))
        return asyncio.run(adapter.acount_tokens(model, subject))
    except AdapterError as error:
        return error


def run(mode: str, adapter: Adapter, model: str, request: ChatRequest[Any]) -> Run:
    deltas: list[Delta] = []

    async def astream() -> ChatResult[Any]:
        async with adapter.astream(model, request) as stream:
            async for delta in stream:
                deltas.append(delta)
        return stream.result

    try:
        if mode == "complete":
            return Run(adapter.complete(model, request), deltas)
        if mode == "stream":
            with adapter.stream(model, request) as stream:
                deltas.extend(stream)
            return Run(stream.result, deltas)
        return Run(asyncio.run(astream() if mode == "astream" else adapter.acomplete(model, request)), deltas)
    except AdapterError as error:
        return Run(error, deltas)
