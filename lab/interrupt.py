"""Kill the process that is generating, then wait until the lab's server takes requests again.

Run it from inside the command of lab/run.py, to cut a reply midway.
"""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from lab import LabError, processes, say


def interrupt() -> None:
    if "ADAPTER_LAB_PID_FILE" not in os.environ:
        raise LabError("no lab is running here: use this inside `python3 lab/run.py -- COMMAND`")
    pid_file = Path(os.environ["ADAPTER_LAB_PID_FILE"])
    server = int(pid_file.read_text())
    if not os.environ["ADAPTER_LAB"].startswith(("ollama", "litellm")):
        for process in _children(server) or {server}:  # vLLM generates in a child, and exits when that dies
            os.kill(process, signal.SIGKILL)
        processes.wait_until(lambda: int(pid_file.read_text()) != server, "the server to start again")
        return
    runners = _children(server)
    if not runners:
        raise LabError("nothing to interrupt: Ollama has no model loaded")
    for runner in runners:
        with suppress(ProcessLookupError):  # an idle one may just have been unloaded
            os.kill(runner, signal.SIGKILL)
    # Once Ollama has collected a dead runner, the next request loads a new one.
    processes.wait_until(lambda: not runners & _children(server), "Ollama to notice")


def _children(parent: int) -> set[int]:
    listing = subprocess.run(["pgrep", "-P", str(parent)], stdout=subprocess.PIPE, text=True)
    return {int(pid) for pid in listing.stdout.split()}


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    try:
        interrupt()
    except (LabError, OSError) as error:
        say(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
