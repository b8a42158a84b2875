"""Run a command against a real server with small real models, then stop the server."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from lab import LabError, cache, command, processes, programs, python_servers, say, servers, vision

_SERVERS = {
    "llama-server": lambda: servers.llama_server(*servers.MAIN_FLAGS),
    "vllm": lambda: python_servers.vllm(*python_servers.VLLM_FLAGS),
    "llama-cpp-python": python_servers.llama_cpp_python,
    "transformers": python_servers.transformers,
    "ollama-vision": servers.ollama_with_vision,
    "llama-server-vision": servers.llama_server_with_vision,
}
_NAMES = ", ".join(("ollama", "ollama-X.Y.Z", "litellm", *_SERVERS))


class Lab(NamedTuple):
    #: The server that runs the model, which interrupt.py aims at.
    server: processes.Server
    #: Variables for the command, where they are not the usual ones.
    env: dict[str, str]


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="python3 lab/run.py [--server NAME] -- COMMAND...", description=__doc__
    )
    parser.add_argument(
        "--server",
        metavar="NAME",
        default="ollama",
        help=f"{_NAMES} (default: the Ollama on PATH, else conda-forge's)",
    )
    parser.add_argument("command", metavar="COMMAND", nargs="+", help="runs with ADAPTER_* variables set")
    arguments = parser.parse_args()
    name = arguments.server
    if name not in ("litellm", *_SERVERS) and not programs.OLLAMA_NAME.fullmatch(name):
        parser.error(f"unknown server {name!r}: use one of {_NAMES}")

    command.on_stop_signals(lambda number: sys.exit(128 + number))  # so that set-up cleans up
    try:
        if shutil.which(arguments.command[0]) is None:  # before a set-up that can take a minute
            raise LabError(f"cannot run {arguments.command[0]}: no such command")
        with ExitStack() as running:
            return _run(arguments.command, name, _start(name, running))
    except (LabError, OSError) as error:
        say(str(error))
        return 1


def _start(name: str, running: ExitStack) -> Lab:
    if name == "litellm":
        server = running.enter_context(servers.ollama(f"ollama-{programs.PINNED_OLLAMA}"))
        proxy, key = running.enter_context(python_servers.litellm(server.url))
        urls = dict.fromkeys(("ADAPTER_BASE_URL", "ADAPTER_LAB_SMALL_URL"), proxy.url)
        return Lab(server, {**urls, "ADAPTER_API_KEY": key})
    if name not in _SERVERS:
        server = running.enter_context(servers.ollama(name))
        return Lab(server, {"ADAPTER_API": "ollama-native", "ADAPTER_MODEL": "smollm2-360m"})
    server = running.enter_context(_SERVERS[name]())
    if name == "llama-server":
        small = running.enter_context(servers.llama_server(*servers.SMALL_FLAGS))
        return Lab(server, {"ADAPTER_LAB_SMALL_URL": small.url})
    return Lab(server, {"ADAPTER_MODEL": vision.MODEL} if name.endswith("-vision") else {})


def _run(argv: Sequence[str], name: str, lab: Lab) -> int:
    def restart_if_killed() -> None:
        if lab.server.process.poll() is not None:
            lab.server.restart()
            _publish_pid(lab.server)

    return command.run(argv, _command_env(name, lab), meanwhile=restart_if_killed)


def _command_env(name: str, lab: Lab) -> dict[str, str]:
    env = {
        **{
            key: value
            for key, value in os.environ.items()
            if key not in ("ADAPTER_API_KEY", "ADAPTER_ALLOW_REMOTE")
        },
        "ADAPTER_BASE_URL": lab.server.url,
        "ADAPTER_MODEL": "smollm2-135m",
        "ADAPTER_API": "openai-compatible",
        "ADAPTER_LAB": name,
        "ADAPTER_LAB_SMALL_URL": lab.server.url,
        "ADAPTER_LAB_PID_FILE": str(_publish_pid(lab.server)),
        "ADAPTER_LAB_CACHE": str(cache.root()),  # extra servers find it after a change of folder or HOME
        **lab.env,
    }
    unproxied = env.get("no_proxy") or env.get("NO_PROXY")
    if unproxied != "*":  # which means every host only when it stands alone
        env["no_proxy"] = env["NO_PROXY"] = ",".join(filter(None, [unproxied, processes.LOOPBACK]))
    return env


def _publish_pid(server: processes.Server) -> Path:
    """Write the pid of a server that is ready, for interrupt.py."""
    draft = server.log.with_name("pid.draft")
    draft.write_text(str(server.process.pid))
    return draft.replace(draft.with_name("pid"))


if __name__ == "__main__":
    sys.exit(main())
