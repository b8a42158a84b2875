"""Record live traffic, report on a recording offline, or show what moved between two."""

from __future__ import annotations

import shlex
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path

from adapter_tools import diff, report, wire_file
from adapter_tools.cases import CASES, INTERRUPTED
from adapter_tools.files import write_json
from adapter_tools.options import add_server_options, choose_model, settings_of
from adapter_tools.record import record
from adapter_tools.terminal import run_command
from adapters import ADAPTERS, OpenAICompatibleAdapter, __version__

RECORDING = "wire-record.json"
REPORT = "contract-report.json"
_EXAMPLES = f"""examples:
  record-wire                        replay {RECORDING} and write {REPORT}
  record-wire record --model gemma4:e2b --out new.json
  record-wire diff {RECORDING} new.json"""


def _report(arguments: Namespace) -> int:
    source = Path(arguments.record)
    if not source.exists():
        raise ValueError(
            f"there is no {source}; name one with --record, or make one with `record-wire record`"
        )
    if Path(arguments.out).resolve() == source.resolve():
        raise ValueError("--out names the recording itself, which the report would replace")
    compared = report.make_report(wire_file.load(source))
    if not compared:
        raise ValueError(f"{source} has no rows to report on")
    write_json(arguments.out, compared)
    print(f"{report.render(compared)}; wrote {arguments.out}")
    return 1 if report.disagreements(compared) else 0


def _record(arguments: Namespace) -> int:
    settings, formats = settings_of(arguments), [ADAPTERS[api] for api in arguments.api or ()]
    with (formats or [OpenAICompatibleAdapter])[0](**settings) as adapter:
        models = arguments.model or [choose_model(adapter)]
    interrupt = shlex.split(arguments.interrupt)
    rows = record(arguments.out, models, formats, cases=arguments.case, interrupt=interrupt, **settings)
    print(f"wrote {rows} rows to {arguments.out}")
    return 0


def _diff(arguments: Namespace) -> int:
    found = diff.of_files(arguments.old, arguments.new)
    print(diff.render(found))
    return 1 if found.regressions else 0


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        description=__doc__, epilog=_EXAMPLES, formatter_class=RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=f"record-wire {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    reporting = commands.add_parser("report", help="replay offline; exit 1 if formats disagree (the default)")
    reporting.add_argument("--record", default=RECORDING, metavar="FILE", help="default: %(default)s")
    reporting.add_argument("--out", default=REPORT, metavar="FILE", help="default: %(default)s")
    reporting.set_defaults(run=_report)

    recording = commands.add_parser("record", help="send the cases to a live server")
    add = recording.add_argument
    add("--model", action="append", help="may be repeated")
    add("--case", action="append", default=[], choices=CASES, metavar="CASE", help="only these: %(choices)s")
    add("--interrupt", default="", metavar="COMMAND", help=f"kills the server's runner, for {INTERRUPTED}")
    add("--out", default=RECORDING, metavar="FILE", help="default: %(default)s")
    add_server_options(recording, several_apis=True)
    recording.set_defaults(run=_record)

    comparing = commands.add_parser("diff", help="two recordings or two manifests; exit 1 on a regression")
    comparing.add_argument("old", metavar="OLD")
    comparing.add_argument("new", metavar="NEW")
    comparing.set_defaults(run=_diff)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or (words[0].startswith("--") and words[0] not in ("--help", "--version")):
        words.insert(0, "report")
    arguments = _parser().parse_args(words)
    return run_command(lambda: arguments.run(arguments))


if __name__ == "__main__":
    sys.exit(main())
