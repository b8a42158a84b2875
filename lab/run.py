"""Run a command against a real server with small real models, then stop the server."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from lab import LabError, cache, command, processes, programs, say, servers


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="python3 lab/run.py [--server NAME] -- COMMAND...", description=__doc__
    )
    parser.add_argument(
        "--server",
        metavar="NAME",
        default="ollama",
        help="ollama (default: the one on PATH, else conda-forge's), ollama-X.Y.Z or llama-server",
    )
    parser.add_argument("command", metavar="COMMAND", nargs="+", help="runs with ADAPTER_* variables set")
    arguments = parser.parse_args()
    if arguments.server != "llama-server" and not programs.OLLAMA_NAME.fullmatch(arguments.server):
        parser.error(f"unknown server {arguments.server!r}: use ollama, ollama-X.Y.Z or llama-server")

    command.on_stop_signals(lambda number: sys.exit(128 + number))  # so that set-up cleans up
    try:
        if shutil.which(arguments.command[0]) is None:  # before a set-up that can take a minute
            raise LabError(f"cannot run {arguments.command[0]}: no such command")
        if arguments.server == "llama-server":
            return _with_llama_server(arguments.command)
        return _with_ollama(arguments.server, arguments.command)
    except (LabError, OSError) as error:
        say(str(error))
        return 1


def _with_ollama(name: str, argv: Sequence[str]) -> int:
    with servers.ollama(name) as server:
        env = _command_env(name, "ollama-native", "smollm2-360m", server, small=server)
        return command.run(argv, env, meanwhile=lambda: None)


def _with_llama_server(argv: Sequence[str]) -> int:
    with (
        servers.llama_server(*servers.MAIN_FLAGS) as server,
        servers.llama_server(*servers.SMALL_FLAGS) as small,
    ):

        def restart_if_killed() -> None:
            if server.process.poll() is not None:
                server.restart()
                _publish_pid(server)

        env = _command_env("llama-server", "openai-compatible", "smollm2-135m", server, small)
        return command.run(argv, env, meanwhile=restart_if_killed)


def _command_env(
    name: str, api: str, model: str, server: processes.Server, small: processes.Server
) -> dict[str, str]:
    env = {
        **os.environ,
        "ADAPTER_BASE_URL": server.url,
        "ADAPTER_MODEL": model,
        "ADAPTER_API": api,
        "ADAPTER_LAB": name,
        "ADAPTER_LAB_SMALL_URL": small.url,
        "ADAPTER_LAB_PID_FILE": str(_publish_pid(server)),
        "ADAPTER_LAB_CACHE": str(cache.root()),  # extra servers find it after a change of folder or HOME
    }
    env.pop("ADAPTER_API_KEY", None)
    env.pop("ADAPTER_ALLOW_REMOTE", None)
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
