"""Client CPU for calls, streams and embeddings against the mock."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from bench import hosted, mock, say, works
from bench.clients import EMBED_PATHS, FLOOR, FORMATS, OURS, SDK_OF, Entrant, entrants
from bench.drivers import Ask, seen_vectors
from bench.processes import Worker, working
from bench.prompts import SMALL, agent_history, conversation, mcp_tools, passages
from bench.replies import Script, words
from bench.rounds import Options, Sample, expect, race
from bench.works import Figures, Work


class Load(NamedTuple):
    ask: Ask
    script: Script
    #: The driver's method.
    method: str
    #: Async calls are made together, and others in a row.
    at_once: int = 1
    #: Seconds of rest before each call.
    pause: float = 0


# Longer than the 50 ms for which this library's calls share their look-ups, as any real model's reply is.
_APART = 0.06
CALLS = {
    works.SMALL_CALL: Load(SMALL, Script(), "call"),
    works.SPACED_CALL: Load(SMALL, Script(), "call", pause=_APART),
    works.LARGE_CALL: Load(conversation(200, 10**6), Script(), "call", pause=_APART),
}
STREAMS = {
    works.BURST_CHUNK: Load(SMALL, Script(words(1000)), "stream", pause=_APART),
    works.PACED_CHUNK: Load(SMALL, Script(words(200), gap=0.001), "stream", pause=_APART),
}
ASYNC = {
    works.ASYNC_CALL: Load(SMALL, Script(wait=_APART), "acall", 64),
    works.ASYNC_CHUNK: Load(SMALL, Script(words(50), gap=0.005), "astream", 64, _APART),
}


def measure(loads: dict[Work, Load], options: Options, field: Iterable[Entrant] | None = None) -> Figures:
    figures = {}
    with facing_mocks(entrants(options.clients) if field is None else field) as pairs:
        for work, load in loads.items():
            say(work.title)
            for worker, server in pairs:
                _prepare(worker, server, load)
            chunks = len(load.script.pieces) if load.method.endswith("stream") else 1
            seconds = 0 if options.quick else 0.1 + load.pause
            trials = {w.entrant: partial(trial, w, server, load, seconds, chunks) for w, server in pairs}
            figures[work.title] = race(
                trials, options, rounds=9 if work in works.HEADLINES else 3, seconds_each=2
            )
    return figures


def _beside_sdks(options: Options) -> list[Entrant]:
    return entrants({OURS, FLOOR, *SDK_OF.values()} & set(options.clients))


def measure_agents(options: Options) -> Figures:
    """What an agent sends with every call, in the shape that each format's SDK takes."""
    tools = [
        {"name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"]}
        for tool in mcp_tools(100)[0]
    ]
    figures: Figures = {}
    for api in FORMATS:
        asks = {works.HISTORY: agent_history(25, SDK_OF[api]), works.TOOLS: SMALL._replace(tools=tools)}
        loads = {work: Load(ask, Script(), "call", pause=_APART) for work, ask in asks.items()}
        field = [entrant for entrant in _beside_sdks(options) if entrant.api == api]
        for title, samples in measure(loads, options, field).items():
            figures.setdefault(title, {}).update(samples)
    return figures


def measure_vectors(options: Options) -> Figures:
    field = [entrant for entrant in _beside_sdks(options) if entrant.api in EMBED_PATHS]
    return measure({works.VECTORS: Load(passages(256), Script(()), "embed", pause=_APART)}, options, field)


@contextmanager
def facing_mocks(field: Iterable[Entrant]) -> Iterator[list[tuple[Worker, mock.Mock]]]:
    """A worker for each entrant, with a mock of its own."""
    with ExitStack() as stack:
        servers = {entrant: stack.enter_context(mock.serving(entrant.guise)) for entrant in field}
        yield [(stack.enter_context(working(e, server.url)), server) for e, server in servers.items()]


def _prepare(worker: Worker, server: mock.Mock, load: Load) -> None:
    """Get a new client's lazy imports and first look-ups out of the way."""
    server.script = Script(words(2)) if load.method.endswith("stream") else load.script
    worker.open(load.ask)
    worker.repeat(load.method)


def trial(worker: Worker, server: mock.Mock, load: Load, seconds: float, chunks: int = 1) -> Sample:
    """CPU for each call, or for each of its `chunks`."""
    server.script = load.script
    # A pool drops connections that idle while others take their turn, so these are opened untimed.
    worker.repeat(load.method.replace("stream", "call"), load.at_once)
    server.heard.clear()
    done = worker.repeat(load.method, load.at_once, seconds, load.pause)
    wanted = _wanted(load)
    for reply in done["replies"]:
        expect(worker.entrant.title, {name: reply[name] for name in wanted}, wanted)
    return {"value": done["cpu"] / done["calls"] / chunks, "requests": len(server.heard) / done["calls"]}


def _wanted(load: Load) -> dict[str, object]:
    script = load.script
    if load.ask.texts:
        return {"numbers": seen_vectors([hosted.vector(text) for text in load.ask.texts]).numbers}
    if script.tool:
        return {"text": "", "arguments": json.loads(script.text)}
    if script.alternatives:
        return {"text": script.text, "numbers": [len(script.pieces), script.alternatives]}
    return {"text": script.text}
