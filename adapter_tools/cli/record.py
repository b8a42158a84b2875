"""`record`: send the cases to a live server, and save the traffic."""

from __future__ import annotations

import shlex
import sys
from argparse import ArgumentParser, Namespace

from adapter_wire.redaction import one_line
from adapters import ADAPTERS, OpenAICompatibleAdapter

from ..cases import CASES, INTERRUPTED
from ..measures import MEASURES
from ..record import record
from .options import RECORDING, add_server_options, choose_model, settings_of
from .stating import add_stating_options, stated_in
from .terminal import show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add, names = parser.add_argument, [*CASES, *MEASURES]
    add("--model", action="append", help="may be repeated")
    add("--case", action="append", default=[], metavar="CASE", help=f"only these: {', '.join(names)}")
    add("--interrupt", default="", metavar="COMMAND", help=f"kills the server's runner, for {INTERRUPTED}")
    add("--out", default=RECORDING, metavar="FILE", help="default: %(default)s")
    add_server_options(parser, several_apis=True)
    add_stating_options(parser)


def run(arguments: Namespace) -> int:
    settings, formats = settings_of(arguments), [ADAPTERS[api] for api in arguments.api or ()]
    with (formats or [OpenAICompatibleAdapter])[0](**settings) as adapter:
        models = arguments.model or [choose_model(adapter)]
    interrupt = shlex.split(arguments.interrupt)
    rows = record(
        arguments.out,
        models,
        formats,
        cases=arguments.case,
        interrupt=interrupt,
        stated=stated_in(arguments),
        progress=show_progress,
        not_served=_say_not_served,
        crashed=_say_crashed,
        **settings,
    )
    print(f"wrote {rows} rows to {arguments.out}")
    return 0


def _say_not_served(api: str) -> None:
    print(f"the server does not have {api}", file=sys.stderr)


def _say_crashed(label: str) -> None:
    print(one_line(f"recorded an HTTP 500 for {label}; a plain request still works"), file=sys.stderr)
