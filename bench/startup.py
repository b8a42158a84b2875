"""Fresh processes: the time and memory that a program's first answer takes."""

from functools import partial
from urllib.parse import urlsplit

from bench import mock
from bench.clients import CLIENTS, FLOOR, LITELLM_PROVIDERS, NATIVE, OURS, PATHS, SDK_OF, Entrant, entrants
from bench.drivers import KEY
from bench.drivers.completions import base_url
from bench.processes import ask_command, run_python
from bench.prompts import QUESTION, SMALL
from bench.rounds import Options, Sample, Trial, expect, race
from bench.works import COMMAND, FIRST_ANSWER, IMPORTS, IMPORTS_MEMORY, MEMORY, Figures

_COMPLETION = ".choices[0].message.content)"
# What follows the import in the least script that prints one answer.
_SCRIPTS = {
    OURS: "print(ADAPTERS[{api!r}]({root!r}).complete({model!r}, ChatRequest({question!r})).text)",
    FLOOR: "body = json.dumps(dict({ask}, stream=False)); server = socket.socket(); "
    "server.connect(('127.0.0.1', {port})); "
    "head = 'POST {path} HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n' % len(body); "
    "server.sendall((head + body).encode()); "
    "print(json.loads(server.makefile('rb').read().partition(b'\\r\\n\\r\\n')[2]))",
    "ollama": "print(Client({url!r}).chat({ask}).message.content)",
    "openai": "print(OpenAI(base_url={url!r}, api_key={key!r}).chat.completions.create({ask})" + _COMPLETION,
    "anthropic": "print(Anthropic(base_url={url!r}, api_key={key!r}).messages.create({ask}).content[0].text)",
    "litellm": "print(completion({ask}, api_base={url!r}, api_key={key!r})" + _COMPLETION,
    "any-llm": "print(AnyLLM.create({sdk!r}, {key!r}, {url!r}).completion({ask})" + _COMPLETION,
}
_LIST_MODULES = (
    "import sys, adapters; "
    "print(*(name for name in sys.modules if name.partition('.')[0] in sys.stdlib_module_names), sep=',')"
)


def measure(options: Options) -> Figures:
    field = entrants(options.clients)
    with mock.serving("Ollama") as ollama, mock.serving("generic") as generic:
        servers = {server.guise: server for server in (ollama, generic)}
        programs: dict[Entrant, Trial] = {}
        commands: dict[Entrant, Trial] = {}
        # Each floor runs a second time, after importing the standard modules that this library loads.
        twins = {each: each._replace(guise="loaded") for each in field if each.client == FLOOR}
        imports = f"import {run_python(['-c', _LIST_MODULES], ollama.url).output}"
        for entrant in field:
            server = servers[entrant.guise]
            programs[entrant] = partial(_first_answer, entrant, server, _program(entrant, server.url))
            if entrant.client == OURS:
                command = ask_command(entrant.api, server.url, SMALL.model, QUESTION)
                commands[entrant] = partial(_first_answer, entrant, server, command)
            elif entrant in twins:
                program = _program(entrant, server.url, imports)
                programs[twins[entrant]] = partial(_first_answer, entrant, server, program)
        answers = race(programs, options, rounds=15, seconds_each=6)
        loaded = {floor.title: answers.pop(twin.title) for floor, twin in twins.items()}
        return {
            FIRST_ANSWER.title: answers,
            MEMORY.title: _peaks(answers),
            IMPORTS.title: loaded,
            IMPORTS_MEMORY.title: _peaks(loaded),
            COMMAND.title: race(commands, options, rounds=9, seconds_each=2),
        }


def _peaks(samples: dict[str, Sample]) -> dict[str, Sample]:
    return {title: {"value": sample["peak_bytes"]} for title, sample in samples.items()}


def _first_answer(entrant: Entrant, server: mock.Mock, arguments: list[str]) -> Sample:
    server.heard.clear()
    finished = run_python(arguments, server.url, entrant.client)
    if server.script.text not in finished.output:
        expect(entrant.title, finished.output, server.script.text)
    return {"value": finished.seconds, "requests": len(server.heard), "peak_bytes": finished.peak_bytes}


def _program(entrant: Entrant, url: str, first: str = "") -> list[str]:
    client, api, _ = entrant
    model = f"{LITELLM_PROVIDERS[api]}/{SMALL.model}" if client == "litellm" else SMALL.model
    ask = f"model={model!r}, messages={SMALL.messages!r}" + ("" if api == NATIVE else ", max_tokens=1024")
    script = _SCRIPTS[client].format(
        ask=ask,
        url=base_url(api, url),
        root=url,
        port=urlsplit(url).port,
        api=api,
        model=model,
        question=QUESTION,
        path=PATHS[api],
        key=KEY,
        sdk=SDK_OF[api],
    )
    return ["-c", f"{first}{CLIENTS[client].imports}; {script}"]
