"""This library alone: CPU at a usual size and at ten times that."""

import asyncio
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from adapter_tools import report, wire_file
from adapter_tools.cli.report import render
from adapter_tools.recording import Recorder, Replay
from adapters import ADAPTERS, ChatRequest
from bench import mock, overhead, say
from bench.clients import NATIVE, OURS, entrants
from bench.overhead import Load
from bench.processes import Worker, ask_command, run_python
from bench.prompts import QUESTION, SMALL, conversation, prose
from bench.replies import MODEL, Script, words
from bench.rounds import Options, Sample, Trial, expect, medians
from bench.venvs import CHECKOUT

GROWTH = 10
#: Row -> format -> seconds at the usual size and at the larger.
Growth = dict[str, dict[str, list[float]]]
#: Each is a row, a format and the trial. One call makes them for one size.
_Trials = Iterator[tuple[str, str, Trial]]
ALL_FORMATS = "all"
_ROUNDS = 5


def measure(options: Options) -> Growth:
    # The generic guise on /v1, because on Ollama the larger prompt alone would add a second request.
    field = [entrant for entrant in entrants([OURS]) if entrant.api == NATIVE or entrant.guise == "generic"]
    growth: Growth = {}
    with tempfile.TemporaryDirectory() as folder, overhead.facing_mocks(field) as pairs:
        trials = {}
        for scale in (1, GROWTH):
            sized = [trial for pair in pairs for trial in _format_trials(*pair, scale, Path(folder))]
            for row, api, trial in (*sized, *_report_trials(scale, Path(folder))):
                trials[row, api, scale] = trial
        say("timing both sizes")
        side_by_side = dict(sorted(trials.items()))
        found = medians(side_by_side, options, _ROUNDS, seconds_each=1)
    for row, api, scale in trials:
        growth.setdefault(row, {}).setdefault(api, []).append(found[row, api, scale]["value"])
    return growth


def _format_trials(worker: Worker, server: mock.Mock, scale: int, folder: Path) -> _Trials:
    api = worker.entrant.api
    schema, filled = _record_schema(20 * scale)
    schema_file = folder / f"schema-{scale}.json"
    schema_file.write_text(json.dumps(schema))
    parameters, arguments = _record_schema(3)
    tools = [
        {"name": f"tool_{n}", "description": prose(80), "parameters": parameters} for n in range(10 * scale)
    ]
    called = Script((arguments,), tool=f"tool_{len(tools) - 1}", finish="tool")
    long, limit = Script(words(2000 * scale)), 4000 * scale
    loads = {
        "10 tools": Load(SMALL._replace(tools=tools), called, "call"),
        "Schema of 20 fields": Load(SMALL._replace(schema=schema), Script((filled,)), "call"),
        "Stream of 2,000 chunks": Load(SMALL._replace(max_tokens=limit), long, "stream"),
        "Conversation of 200 turns, 100 kB": Load(conversation(200 * scale, 10**5 * scale), Script(), "call"),
    }
    for row, load in loads.items():
        yield f"{row}, sync", api, partial(_worker_trial, worker, server, load)
        yield (
            f"{row}, async",
            api,
            partial(_worker_trial, worker, server, load._replace(method=f"a{load.method}")),
        )

    def command(script: Script, *options: str, stdin: str = "") -> Sample:
        server.script = script
        finished = run_python(
            ask_command(api, server.url, MODEL, "--text", *options), server.url, stdin=stdin
        )
        expect(f"the command on {api}", finished.output, script.text + "\n")
        return {"value": finished.cpu}

    yield (
        "Schema of 20 fields, CLI",
        api,
        partial(command, Script((filled,)), f"--schema={schema_file}", QUESTION),
    )
    yield "Stream of 2,000 chunks, CLI", api, partial(command, long, f"--max-tokens={limit}", QUESTION)
    yield "Piped input of 100 kB, CLI", api, partial(command, Script(), stdin=prose(10**5 * scale))

    questions, tape = [f"{QUESTION} ({n})" for n in range(100 * scale)], folder / f"{api}-{scale}.json"
    server.script = Script()
    with Recorder(tape) as recorder:
        adapter = ADAPTERS[api](server.url, transport=recorder)
        for question in questions:
            adapter.complete(MODEL, ChatRequest(question))
    yield "Replay of 100 calls, sync", api, _timed(partial(_replay, api, server.url, tape, questions, False))
    yield "Replay of 100 calls, async", api, _timed(partial(_replay, api, server.url, tape, questions, True))
    yield "Replay of one call in 100, CLI", api, partial(command, Script(), f"--replay={tape}", questions[-1])


def _record_schema(fields: int) -> tuple[dict[str, Any], str]:
    """A schema, and JSON that fits it."""
    kinds: list[tuple[dict[str, Any], object]] = [
        ({"type": "string", "maxLength": 40}, "Paris"),
        ({"type": "integer", "minimum": 0}, 17),
        ({"type": "array", "items": {"enum": ["red", "green"]}}, ["red", "green"]),
    ]
    chosen = {f"field_{n}": kinds[n % len(kinds)] for n in range(fields)}
    properties = {name: kind for name, (kind, _) in chosen.items()}
    value = {name: example for name, (_, example) in chosen.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}, json.dumps(value)


def _worker_trial(worker: Worker, server: mock.Mock, load: Load) -> Sample:
    worker.open(load.ask)
    return overhead.trial(worker, server, load, seconds=0.03)


def _timed(run: Callable[[], object]) -> Trial:
    """For work that needs no server, and so can run in this process."""

    def trial() -> Sample:
        started = time.thread_time()
        run()
        return {"value": time.thread_time() - started}

    return trial


def _replay(api: str, url: str, tape: Path, questions: list[str], is_async: bool) -> None:
    adapter = ADAPTERS[api](url, transport=Replay(tape))

    async def replay_all() -> set[str]:
        return {(await adapter.acomplete(MODEL, ChatRequest(each))).text for each in questions}

    if is_async:
        texts = asyncio.run(replay_all())
    else:
        texts = {adapter.complete(MODEL, ChatRequest(each)).text for each in questions}
    expect(f"replay on {api}", texts, {Script().text})


def _report_trials(scale: int, folder: Path) -> _Trials:
    document = json.loads((CHECKOUT / "wire-record.json").read_bytes())
    row, path = f"Report on {len(document['rows'])} rows", folder / f"record-{scale}.json"
    path.write_text(json.dumps(document | {part: document[part] * scale for part in ("rows", "unsent")}))

    def command() -> Sample:
        arguments = [str(CHECKOUT / "record_wire.py"), f"--record={path}", f"--out={folder / 'report.json'}"]
        return {"value": run_python(arguments, "").cpu}  # it exits 1 if a replay goes wrong

    yield f"{row}, sync", ALL_FORMATS, _timed(lambda: render(report.make_report(wire_file.load(path))))
    yield f"{row}, CLI", ALL_FORMATS, command
