"""`adapters probe`: run the probes against a live server, and write its manifests."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from adapters import ADAPTERS, OpenAICompatibleAdapter

from .. import manifest
from ..files import make_room
from ..probe.catalogue import PROBES
from ..probe.measuring import NotServed, measure, probes_for
from . import matrix
from .options import add_server_options, choose_model, settings_of
from .stating import add_stating_options, stated_in
from .terminal import show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", action="append", help="may be repeated")
    add("--probe", action="append", default=[], metavar="NAME", help=f"only these: {', '.join(PROBES)}")
    add("--out", metavar="FILE", help="write the manifests here; without it they are only shown")
    add_server_options(parser, several_apis=True)
    add_stating_options(parser)


def run(arguments: Namespace) -> int:
    if arguments.out:
        make_room(arguments.out)
    settings = settings_of(arguments)
    formats = [ADAPTERS[api] for api in dict.fromkeys(arguments.api or ADAPTERS)]
    # If no format has any of the probes, the first is kept, for `measure` to say so.
    formats = [format for format in formats if probes_for(format.name, arguments.probe)] or formats[:1]
    with (formats[0] if arguments.api else OpenAICompatibleAdapter)(**settings) as adapter:
        models = dict.fromkeys(arguments.model or [choose_model(adapter)])
    stated = stated_in(arguments)
    stated.check_models(models)
    manifests = []
    for model in models:
        absent = []
        for format in formats:
            try:
                with format(**settings) as adapter:
                    manifests.append(
                        measure(adapter, model, arguments.probe, stated=stated, progress=show_progress)
                    )
            except NotServed as error:
                absent.append(error)
                if arguments.api or len(absent) == len(formats):
                    raise
                print(f"the server does not have {format.name}", file=sys.stderr)
    if arguments.out:
        manifest.save(arguments.out, manifests)
    print(matrix.for_people(manifests))
    if arguments.out:
        print(f"wrote {arguments.out}", file=sys.stderr)
    return 0
