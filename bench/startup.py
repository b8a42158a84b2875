"""Fresh processes: the import, and the time and memory that a first answer takes."""

from functools import partial

from bench import mock
from bench.clients import CLIENTS, FLOOR, LITELLM_PROVIDERS, NATIVE, OURS, PATHS, SDK_OF, Entrant, entrants
from bench.drivers import KEY
from bench.drivers.completions import base_url
from bench.processes import ask_command, run_python
from bench.prompts import QUESTION, SMALL
from bench.rounds import Options, Sample, expect, medians
from bench.works import FIRST_ANSWER, IMPORT, MEMORY, Figures

_TIMED_IMPORT = "import time; started = time.perf_counter(); {}; print(time.perf_counter() - started)"
_COMPLETION = ".choices[0].message.content)"
# What follows the import in the least script that prints one answer.
_SCRIPTS = {
    FLOOR: "server = http.client.HTTPConnection({host!r}); "
    "server.request('POST', {path!r}, json.dumps(dict({ask}, stream=False))); "
    "print(json.load(server.getresponse()))",
    "ollama": "print(Client({url!r}).chat({ask}).message.content)",
    "openai": "print(OpenAI(base_url={url!r}, api_key={key!r}).chat.completions.create({ask})" + _COMPLETION,
    "anthropic": "print(Anthropic(base_url={url!r}, api_key={key!r}).messages.create({ask}).content[0].text)",
    "litellm": "print(completion({ask}, api_base={url!r}, api_key={key!r})" + _COMPLETION,
    "any-llm": "print(AnyLLM.create({sdk!r}, {key!r}, {url!r}).completion({ask})" + _COMPLETION,
}


def measure(options: Options) -> Figures:
    field = entrants(options.clients)
    with mock.serving("Ollama") as ollama, mock.serving("generic") as generic:
        servers = {server.guise: server for server in (ollama, generic)}
        imports = medians({e.client: partial(_import, e.client, ollama.url) for e in field}, options, 15)
        answers = medians({e.title: partial(_first_answer, e, servers[e.guise]) for e in field}, options, 15)
    return {
        IMPORT.title: {entrant.title: imports[entrant.client] for entrant in field},
        FIRST_ANSWER.title: answers,
        MEMORY.title: {title: {"value": sample["peak_bytes"]} for title, sample in answers.items()},
    }


def _import(client: str, url: str) -> Sample:
    script = _TIMED_IMPORT.format(CLIENTS[client].imports)
    return {"value": float(run_python(["-c", script], url, client).output)}


def _first_answer(entrant: Entrant, server: mock.Mock) -> Sample:
    server.heard.clear()
    finished = run_python(_command(entrant, server.url), server.url, entrant.client)
    if server.script.text not in finished.output:
        expect(entrant.title, finished.output, server.script.text)
    return {"value": finished.seconds, "requests": len(server.heard), "peak_bytes": finished.peak_bytes}


def _command(entrant: Entrant, url: str) -> list[str]:
    client, api, _ = entrant
    if client == OURS:
        return ask_command(api, url, SMALL.model, QUESTION)
    model = f"{LITELLM_PROVIDERS[api]}/{SMALL.model}" if client == "litellm" else SMALL.model
    ask = f"model={model!r}, messages={SMALL.messages!r}" + ("" if api == NATIVE else ", max_tokens=1024")
    script = _SCRIPTS[client].format(
        ask=ask,
        url=base_url(api, url),
        host=url.removeprefix("http://"),
        path=PATHS[api],
        key=KEY,
        sdk=SDK_OF[api],
    )
    return ["-c", f"{CLIENTS[client].imports}; {script}"]
