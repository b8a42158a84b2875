"""Wall time on the lab's real Ollama, warm, against each format's own SDK."""

from contextlib import ExitStack
from functools import partial

from adapters import OllamaChatAdapter
from bench import BenchError, say
from bench.clients import OURS, SDK_OF, entrants
from bench.drivers import SERIAL, Ask
from bench.processes import Worker, working
from bench.rounds import Options, Sample, expect, race
from bench.works import LIVE_LONG, LIVE_SHORT, Figures
from lab import servers

MODEL = "smollm2-135m"
SMALL_MODEL = "smollm2-135m-ctx256"
_WINDOW = 2048
_REPLY_TOKENS = 32
_REQUEST = "Write a long story about a lighthouse."
_LOG_LINES = 112  # 94% of the window


def logbook(lines: int, model: str = MODEL, max_tokens: int = _REPLY_TOKENS) -> Ask:
    """About 17 tokens a line."""
    log = "".join(
        f"On day {day} the keeper lit the lamp and counted the passing ships.\n" for day in range(lines)
    )
    return Ask(model, [{"role": "user", "content": f"{log}Log {SERIAL}.\n{_REQUEST}"}], max_tokens)


def ollama_version() -> str:
    with servers.ollama() as server, OllamaChatAdapter(server.url) as adapter:
        return f"Ollama server {adapter.provenance(MODEL).server_version}"


def measure(options: Options) -> Figures:
    field = [e for e in entrants({OURS, *SDK_OF.values()} & set(options.clients)) if e.guise == "Ollama"]
    figures = {}
    with servers.ollama(env={"OLLAMA_CONTEXT_LENGTH": str(_WINDOW)}) as server, ExitStack() as stack:
        workers = [stack.enter_context(working(entrant, server.url)) for entrant in field]
        for work, lines, rounds in ((LIVE_SHORT, 0, 21), (LIVE_LONG, _LOG_LINES, 11)):
            say(work.title)
            for worker in workers:
                worker.open(logbook(lines))
                worker.repeat("call")  # loads the model and fills its prompt cache
            trials = {worker.entrant: partial(_trial, worker) for worker in workers}
            figures[work.title] = race(trials, options, rounds, seconds_each=10)
    return figures


def _trial(worker: Worker) -> Sample:
    done = worker.repeat("call")
    (reply,) = done["replies"]
    if not reply["text"].strip():
        raise BenchError(f"{worker.entrant.title} gave no text")
    # The wording may vary with the cache. Running to the limit makes it the same work for everyone.
    expect(worker.entrant.title, reply["output_tokens"], _REPLY_TOKENS)
    return {"value": done["wall"]}
