"""Start, await and stop the lab's own processes."""

import http.client
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from lab import LabError

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 400  # vLLM takes minutes to start on a busy CPU
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Server:
    """A server on a loopback port. `serving` makes one and stops it."""

    def __init__(self, launch: Callable[[], subprocess.Popen[bytes]], port: int, health: str, log: Path):
        self.url = f"http://{LOOPBACK}:{port}"
        self.log = log
        self._launch = launch
        self._port = port
        self._health = health
        self.process = launch()

    def restart(self) -> None:
        """Start again on the same port, after the process has died."""
        self.process = self._launch()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        wait_until(self._is_ready, f"the server at {self.url} to start")

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            reason = _failure_line(self.log.read_text(errors="replace"))
            raise LabError(f"the server exited with status {self.process.returncode} at its start: {reason}")
        try:
            return self.ask("GET", self._health)[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def ask(self, method: str, path: str, body: str | None = None) -> tuple[int, bytes]:
        """The status and body of one request, which no proxy variable can send elsewhere."""
        connection = http.client.HTTPConnection(LOOPBACK, self._port, timeout=PATIENCE_SECONDS)
        try:
            connection.request(method, path, body)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()


@contextmanager
def serving(
    command: Sequence[str], *, port: int, health: str, folder: Path, env: Mapping[str, str]
) -> Iterator[Server]:
    """Run a server in `folder`, with a home of its own, until the block ends."""
    with tempfile.TemporaryDirectory(prefix="model-adapters-lab-") as home, _process_group() as group:
        log = Path(home, "server.log")

        def launch() -> subprocess.Popen[bytes]:
            with log.open("ab") as output:
                return subprocess.Popen(
                    command,
                    cwd=folder,
                    env={**isolated_env(Path(home)), **env},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=group,
                )

        server = Server(launch, port, health, log)
        try:
            server.wait_until_ready()
            yield server
        finally:
            server.process.kill()  # it has nothing to save, and SIGTERM would wait for open requests
            server.process.wait()


@contextmanager
def _process_group() -> Iterator[int]:
    """A new process group, out of Ctrl-C's reach, that dies with the block or with this process."""
    # The pipe closes however this process ends, even by SIGKILL; the leader then kills its own group.
    watch = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
    with subprocess.Popen(watch, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)


def isolated_env(home: Path) -> dict[str, str]:
    """This environment without the user's server settings or home."""
    settings = ("OLLAMA_", "LLAMA_", "VLLM_", "LITELLM_", "XDG_", "HF_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    return {**kept, "HOME": str(home)}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.02)


def run_step(what: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
    """Run a set-up command silently, and quote it if it fails."""
    step = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if step.returncode != 0:
        raise LabError(f"cannot {what}: {_failure_line(step.stdout.decode(errors='replace'))}")


def _failure_line(output: str) -> str:
    """The last line that names an error, else the last line."""
    lines = [line.strip() for line in _TERMINAL_CODES.sub("\n", output).splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower()]
    return (errors or lines or ["it printed nothing"])[-1]
