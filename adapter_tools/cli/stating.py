"""The options by which a user states what a server will not say about itself."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ..provenance import Stated


def add_stating_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for a server that does not give these; they are marked as stated")
    group.add_argument("--server-version", metavar="TEXT")
    group.add_argument("--digest", metavar="TEXT", help="of the model's weights")


def stated_in(arguments: Namespace) -> Stated:
    return Stated(arguments.server_version, arguments.digest)
