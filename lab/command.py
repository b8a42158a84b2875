"""Run the user's command as if the lab were not in between."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from lab import LabError

GRACE_SECONDS = 5


def on_stop_signals(handler: Callable[[int], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _frame: handler(received))


def run(command: Sequence[str], env: Mapping[str, str], meanwhile: Callable[[], None]) -> int:
    """Return the command's exit code as a shell gives it. `meanwhile` is called while it runs."""
    try:
        child = subprocess.Popen(command, env=env)
    except OSError as error:
        raise LabError(f"cannot run {command[0]}: {error.strerror}") from error
    deadline = math.inf

    def pass_on(number: int) -> None:
        nonlocal deadline
        if number == signal.SIGINT and _in_foreground():
            return  # the terminal has sent Ctrl-C to the command too, and a shell or REPL may carry on
        child.send_signal(number)
        deadline = min(deadline, time.monotonic() + GRACE_SECONDS)

    try:
        on_stop_signals(pass_on)
        while child.poll() is None and time.monotonic() < deadline:
            meanwhile()
            time.sleep(0.02)
    finally:
        child.kill()
        code = child.wait()
    return code if code >= 0 else 128 - code


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
