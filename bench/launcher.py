"""Run a command, and print its output, time and peak memory as a Python literal.

On Linux a process's peak memory starts at its parent's, so the parent has to be this small.
"""

import os
import signal
import sys
import time

_MOST_SECONDS = 300


def main(command: list[str]) -> None:
    reading, writing = os.pipe()
    started = answered = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, writing, 1)])
    signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
    signal.alarm(_MOST_SECONDS)
    os.close(writing)
    pieces = []
    while piece := os.read(reading, 1 << 16):
        pieces.append(piece)
        answered = time.perf_counter()  # a slow exit does not delay the answer
    _, status, usage = os.wait4(pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(ascii((b"".join(pieces).decode(), answered - started, usage.ru_utime + usage.ru_stime, peak)))
    sys.exit(status != 0)


if __name__ == "__main__":
    main(sys.argv[1:])
