"""The harness's side of the processes that clients run in."""

import ast
import json
import select
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from bench import BenchError, venvs
from bench.clients import OURS, Entrant
from bench.drivers import Ask, Target

_JOB_SECONDS = 90
#: What the installed `adapters` command runs.
CLI = ("-c", "import sys; from adapter_tools.cli import main; sys.exit(main())")


class Worker:
    def __init__(self, entrant: Entrant, url: str, process: subprocess.Popen[str], log: IO[str]) -> None:
        self.entrant = entrant
        self.url = url
        self._process = process
        self._log = log

    def open(self, ask: Ask, timeout: float | None = None, opt_ins: bool = False, url: str = "") -> None:
        self._run(do="open", target=Target(self.entrant.api, url or self.url, timeout, opt_ins), ask=ask)

    def repeat(self, method: str, at_once: int = 1, seconds: float = 0, pause: float = 0) -> dict[str, Any]:
        return self._run(do="repeat", method=method, at_once=at_once, seconds=seconds, pause=pause)

    def attempt(self, method: str) -> dict[str, Any]:
        return self._run(do="attempt", method=method)

    def _run(self, **job: object) -> dict[str, Any]:
        jobs, answers = self._process.stdin, self._process.stdout
        assert jobs and answers
        with suppress(BrokenPipeError):
            print(json.dumps(job), file=jobs, flush=True)
        if not (select.select([answers], [], [], _JOB_SECONDS)[0] and (line := answers.readline())):
            self._log.seek(0)
            raise BenchError(f"{self.entrant.title} gave no answer:\n{self._log.read()[-3000:]}")
        return dict(json.loads(line))


@contextmanager
def working(
    entrant: Entrant, url: str, *other_urls: str, env: Mapping[str, str] | None = None
) -> Iterator[Worker]:
    """A worker that talks to `url`, and may reach nothing else but `other_urls`."""
    ports = [str(urlsplit(each).port) for each in (url, *other_urls)]
    command = [venvs.python_of(entrant.client), "-m", "bench.worker", entrant.client, *ports]
    environment, pipe = venvs.environment(url) | dict(env or {}), subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        suppress(BrokenPipeError),  # closing the pipe to a worker that died
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, text=True) as process,
    ):
        try:
            yield Worker(entrant, url, process, log)
        finally:
            process.kill()


class Finished(NamedTuple):
    output: str
    #: Wall time from the start to the last output.
    seconds: float
    cpu: float
    peak_bytes: int


def run_python(arguments: Sequence[str], url: str, client: str = OURS, stdin: str = "") -> Finished:
    """Run a fresh interpreter in a client's environment, to its end."""
    python, launcher = venvs.python_of(client), str(venvs.CHECKOUT / "bench" / "launcher.py")
    command = [python, "-I", "-S", launcher, python, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=venvs.environment(url))
    if done.returncode:
        raise BenchError(f"{client} failed on {' '.join(arguments)[:300]}:\n{done.stderr[-3000:]}")
    return Finished(*ast.literal_eval(done.stdout))


def ask_command(api: str, url: str, model: str, *options: str) -> list[str]:
    return [*CLI, "--api", api, "--base-url", url, "--model", model, *options]
