"""Client CPU for calls and streams against the mock."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from bench import mock, say, works
from bench.clients import Entrant, entrants
from bench.drivers import Ask
from bench.processes import Worker, working
from bench.prompts import SMALL, conversation
from bench.replies import Script, words
from bench.rounds import Options, Sample, expect, medians
from bench.works import Figures, Work


class Load(NamedTuple):
    ask: Ask
    script: Script
    #: The driver's method.
    method: str
    at_once: int = 1


CALLS = {
    works.SMALL_CALL: Load(SMALL, Script(), "call"),
    works.LARGE_CALL: Load(conversation(200, 10**6), Script(), "call"),
}
STREAMS = {
    works.BURST_CHUNK: Load(SMALL, Script(words(1000)), "stream"),
    works.PACED_CHUNK: Load(SMALL, Script(words(400), gap=0.001), "stream"),
}
ASYNC = {
    works.ASYNC_CALL: Load(SMALL, Script(wait=0.02), "acall", 64),
    works.ASYNC_CHUNK: Load(SMALL, Script(words(100), gap=0.005), "astream", 64),
}


def measure(loads: dict[Work, Load], options: Options) -> Figures:
    figures = {}
    with facing_mocks(entrants(options.clients)) as pairs:
        for work, load in loads.items():
            say(work.title)
            for worker, server in pairs:
                _prepare(worker, server, load)
            chunks = len(load.script.pieces) if load.method.endswith("stream") else 1
            trials = {w.entrant.title: partial(trial, w, server, load, chunks) for w, server in pairs}
            figures[work.title] = medians(trials, options, rounds=15)
    return figures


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


def trial(worker: Worker, server: mock.Mock, load: Load, chunks: int = 1, seconds: float = 0.15) -> Sample:
    """CPU for each call, or for each of its `chunks`."""
    server.script = script = load.script
    # A pool drops connections that idle while others take their turn, so these are opened untimed.
    worker.repeat(load.method.replace("stream", "call"), load.at_once)
    server.heard.clear()
    done = worker.repeat(load.method, load.at_once, seconds)
    for reply in done["replies"]:
        wanted = {"text": "", "arguments": json.loads(script.text)} if script.tool else {"text": script.text}
        expect(worker.entrant.title, {name: reply[name] for name in wanted}, wanted)
    return {"value": done["cpu"] / done["calls"] / chunks, "requests": len(server.heard) / done["calls"]}
