"""This library alone: CPU at a usual size and at ten times that."""

import asyncio
import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from adapter_tools import report, wire_file
from adapter_tools.cli.report import render
from adapter_tools.recording import Recorder, Replay
from adapters import ADAPTERS, ChatRequest
from bench import BenchError, mock, overhead, say
from bench.clients import ANTHROPIC, EXTRAS, NATIVE, OURS, entrants
from bench.overhead import Load
from bench.processes import Worker, ask_command, run_python
from bench.prompts import (
    QUESTION,
    SMALL,
    agent_history,
    conversation,
    mcp_tools,
    passages,
    prose,
    record_schema,
)
from bench.replies import MODEL, Script, words
from bench.rounds import Options, Sample, Trial, expect, medians
from bench.venvs import CHECKOUT, environment, python_of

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
    if EXTRAS in options.clients:
        field += [entrant._replace(client=EXTRAS) for entrant in field]
    growth: Growth = {}
    trials: dict[tuple[str, str, int], Trial] = {}
    with tempfile.TemporaryDirectory() as name, overhead.facing_mocks(field) as pairs:
        folder = Path(name)
        for scale in (1,) if options.quick else (1, GROWTH):
            sized = [*_report_trials(scale, folder)]
            for worker, server in pairs:
                client, api, _ = worker.entrant
                loads = _loads(api, scale) if client == OURS else _extra_loads(scale)
                seconds = 0 if options.quick else 0.03
                sized += [(row, api, partial(_call, worker, server, load, seconds)) for row, load in loads]
                if client == OURS and (api == NATIVE or not options.quick):
                    sized += _program_trials(api, server, scale, folder)
            trials |= {(row, api, scale): trial for row, api, trial in sized}
        say("timing each size")
        side_by_side = dict(sorted(trials.items()))
        found = medians(side_by_side, options, _ROUNDS, seconds_each=0.5)
    for row, api, scale in trials:
        growth.setdefault(row, {}).setdefault(api, []).append(found[row, api, scale]["value"])
    return growth


def _loads(api: str, scale: int) -> Iterator[tuple[str, Load]]:
    tools, arguments = mcp_tools(100 * scale)
    called = Script((arguments,), tool=tools[-1]["name"], finish="tool")
    yield "100 MCP tools", Load(SMALL._replace(tools=tools), called, "call")
    yield "Schema of 20 fields, as a dict", _structured(scale, "call")
    yield "100 small calls", Load(SMALL, Script(), "call", 100 * scale)
    yield (
        "Conversation of 200 turns, 100 kB",
        Load(conversation(200 * scale, 10**5 * scale), Script(), "call"),
    )
    yield "Stream of 2,000 chunks", _long_stream(scale, "stream")
    yield "Stream of 2,000 chunks, async", _long_stream(scale, "astream")
    for shape in ("OpenAI", "Anthropic"):
        history = agent_history(25 * scale, shape.lower())
        yield f"History of 100 turns, as {shape} dicts", Load(history, Script(), "call")
    if api != ANTHROPIC:  # which has neither
        scored = Script(words(200 * scale), alternatives=5)
        yield "Logprobs of 200 tokens, 5 alternatives", Load(SMALL._replace(logprobs=5), scored, "call")
        yield "1,000 embeddings", Load(passages(1000 * scale), Script(()), "embed")


def _extra_loads(scale: int) -> Iterator[tuple[str, Load]]:
    history = agent_history(25 * scale, "openai")
    yield "History of 100 turns, as OpenAI objects", Load(history, Script(), "call_with_objects")
    yield "Schema of 20 fields, as a pydantic model", _structured(scale, "call_with_model")
    yield "100 small calls, traced", Load(SMALL, Script(), "traced_call", 100 * scale)
    yield "Stream of 2,000 chunks, traced", _long_stream(scale, "traced_stream")


def _structured(scale: int, method: str) -> Load:
    schema, filled = record_schema(20 * scale)
    return Load(SMALL._replace(schema=schema), Script((filled,)), method)


def _long_stream(scale: int, method: str) -> Load:
    return Load(SMALL._replace(max_tokens=4000 * scale), Script(words(2000 * scale)), method)


def _program_trials(api: str, server: mock.Mock, scale: int, folder: Path) -> _Trials:
    """The commands, and replay."""
    structured, long = _structured(scale, "call"), _long_stream(scale, "stream")
    schema_file = folder / f"schema-{scale}.json"
    schema_file.write_text(json.dumps(structured.ask.schema))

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
        partial(command, structured.script, f"--schema={schema_file}", QUESTION),
    )
    yield (
        "Stream of 2,000 chunks, CLI",
        api,
        partial(command, long.script, f"--max-tokens={long.ask.max_tokens}", QUESTION),
    )
    yield "Piped input of 100 kB, CLI", api, partial(command, Script(), stdin=prose(10**5 * scale))

    questions, tape = [f"{QUESTION} ({n})" for n in range(100 * scale)], folder / f"{api}-{scale}.json"
    server.script = Script()
    with Recorder(tape) as recorder:
        adapter = ADAPTERS[api](server.url, transport=recorder)
        for question in questions:
            adapter.complete(MODEL, ChatRequest(question))
    yield "Replay of 100 calls", api, _timed(partial(_replay, api, server.url, tape, questions, False))
    yield "Replay of 100 calls, async", api, _timed(partial(_replay, api, server.url, tape, questions, True))
    yield "Replay of one call in 100, CLI", api, partial(command, Script(), f"--replay={tape}", questions[-1])
    yield "Replay of 100 calls, `record-wire serve`", api, partial(_serve, api, tape, questions)


def _call(worker: Worker, server: mock.Mock, load: Load, seconds: float) -> Sample:
    worker.open(load.ask)
    return {"value": overhead.trial(worker, server, load, seconds)["value"] * load.at_once}


def _serve(api: str, tape: Path, questions: list[str]) -> Sample:
    """The CPU of the server's process, from its start to its end."""
    command = [python_of(OURS), str(CHECKOUT / "record_wire.py"), "serve", str(tape)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment(""), text=True
    ) as process:
        try:
            assert process.stdout
            if not (url := process.stdout.readline().strip()):
                raise BenchError(f"`record-wire serve` did not start on {api}")
            with ADAPTERS[api](url) as adapter:
                texts = {adapter.complete(MODEL, ChatRequest(each)).text for each in questions}
        finally:
            process.terminate()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    expect(f"`record-wire serve` on {api}", (texts, process.returncode), ({Script().text}, 0))
    return {"value": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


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

    yield row, ALL_FORMATS, _timed(lambda: render(report.make_report(wire_file.load(path))))
    yield f"{row}, CLI", ALL_FORMATS, command
