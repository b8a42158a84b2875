"""`adapters models`: one name a line."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from adapter_wire.redaction import one_line
from adapters import from_env

from .options import add_server_options, settings_of


def add_arguments(parser: ArgumentParser) -> None:
    add_server_options(parser)


def run(arguments: Namespace) -> int:
    with from_env(arguments.api, **settings_of(arguments)) as adapter:
        for name in adapter.models():
            print(one_line(name))
    return 0
