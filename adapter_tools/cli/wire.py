"""The `record-wire` command."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence

from adapter_wire import __version__

from . import diff, record, report
from .options import RECORDING, REPORT
from .terminal import run_command

_DESCRIPTION = "Record live traffic, report on a recording offline, or show what moved between two."
_COMMANDS = {
    "report": (report, "replay offline; exit 1 if formats disagree (the default)"),
    "record": (record, "send the cases to a live server"),
    "diff": (diff, "two recordings or two manifests; exit 1 on a regression"),
}
_EXAMPLES = f"""examples:
  record-wire                        replay {RECORDING} and write {REPORT}
  record-wire record --model gemma4:e2b --out new.json
  record-wire diff {RECORDING} new.json"""


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        description=_DESCRIPTION, epilog=_EXAMPLES, formatter_class=RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=f"record-wire {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or (words[0].startswith("--") and words[0] not in ("--help", "--version")):
        words.insert(0, "report")
    arguments = _parser().parse_args(words)
    return run_command(lambda: arguments.run(arguments))
