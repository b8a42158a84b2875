"""What every command shares: tables, progress, and ending without a traceback."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TextIO

from adapter_wire.redaction import one_line, printable
from adapters import AdapterError

# The library's advice names its arguments. These are the same things on the command line.
_AS_OPTIONS = {
    "think=None": "--think auto",
    "think=False": "--think off",
    "think=True": "--think on",
    "temperature=None": "--temperature auto",
    "allow_truncation=True": "--allow-truncation",
    "raise max_tokens": "raise --max-tokens",
    'server="generic"': "--server generic",
    'server="openai"': "--server openai",
}
_COLOURS = {"red": 31, "green": 32, "yellow": 33, "dim": 2, "bold": 1}


def run_command(command: Callable[[], int]) -> int:
    """Run a command's body, and turn what can go wrong into one line and an exit status."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the shell
            setattr(sys, name, io.StringIO())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(one_line(str(message)), file=sys.stderr)
            status = command()
        sys.stdout.flush()
        return status
    except AdapterError as error:
        problem = f"{error.kind}: {error}"
        for argument, option in _AS_OPTIONS.items():
            problem = problem.replace(argument, option)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would flush it again
        return 141
    except (ValueError, OSError) as error:
        problem = f"request: {error}"
    except AssertionError as miss:  # a ReplayMiss, whose lines show how the request differs
        print(printable(f"request: {miss}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(one_line(problem, 2000), file=sys.stderr)
    return 1


def columns(stream: TextIO | None) -> int:
    """The width of the terminal behind `stream`, or 80."""
    try:
        return (os.get_terminal_size(stream.fileno()).columns if stream else 0) or 80
    except (OSError, ValueError):
        return 80


def paint(text: str, colour: str | None, stream: TextIO | None = None) -> str:
    """`text` in a colour, if it is going to a terminal that wants colours."""
    wanted = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if colour and wanted else text


def table(rows: Sequence[Sequence[str]], colours: Mapping[str, str] | None = None) -> str:
    """Aligned columns under a header row. A cell is coloured by its first word, and cannot hold escapes."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for number, row in enumerate(cells):
        painted = [
            paint(cell, (colours or {}).get(cell.partition(" ")[0]) if number else "bold")
            + " " * (width - len(cell))
            for cell, width in zip(row, widths, strict=True)
        ]
        lines.append("  ".join(painted).rstrip())
    return "\n".join(lines)


def show_progress(done: int, total: int, label: str) -> None:
    """A bar on a terminal's stderr, and a line per step elsewhere. `done == total` ends it."""
    if not sys.stderr.isatty():
        if done < total:
            print(f"[{done + 1}/{total}] {one_line(label)}", file=sys.stderr)
        return
    filled = 20 * done // max(total, 1)
    show_status(f"[{'#' * filled:<20}] {done}/{total} {label}" if done < total else "")


def show_status(line: str) -> None:
    """Replace the last line on a terminal's stderr. An empty one clears it."""
    if sys.stderr.isatty():
        shown = printable(line).replace("\n", " ")[: columns(sys.stderr) - 1]
        print(f"\r\x1b[K{shown}\r", end="", file=sys.stderr, flush=True)
