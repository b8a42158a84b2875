"""The `adapters` command. Each subcommand is a module with `add_arguments` and `run`, loaded when used."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from adapter_wire import __version__

from .terminal import run_command

_COMMANDS = {
    "ask": "ask one question (the default)",
    "models": "list the server's models",
    "probe": "measure what a server really supports, into a manifest",
    "matrix": "show manifests side by side",
    "verdict": "judge a recording against a manifest",
}
_EXAMPLES = """examples:
  adapters "What does HTTP stand for?"
  git diff | adapters --text "Write a commit message for this change."
  adapters --schema person.json "Ada is 36."
  adapters --api openai-compatible --base-url localhost:8080 "Hello"

A key is read from $ADAPTER_API_KEY."""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0) if words and words[0] in _COMMANDS else None
    listing = "".join(f"  {command:<9}{summary}\n" for command, summary in _COMMANDS.items())
    parser = ArgumentParser(
        prog=f"adapters {name}" if name else "adapters",
        usage=None if name else "adapters [COMMAND] [options] [question ...]",
        description=_COMMANDS[name] if name else f"commands, each with its own --help:\n{listing}",
        epilog=_EXAMPLES if name in (None, "ask") else None,
        # Given no width, argparse imports shutil and three compressors to find one, on every run.
        formatter_class=partial(RawDescriptionHelpFormatter, width=100),
    )
    parser.add_argument("--version", action="version", version=f"adapters {__version__}")
    command = import_module(f"{__name__}.{name or 'ask'}")
    command.add_arguments(parser)
    parser.set_defaults(parser=parser)
    if name not in (None, "ask"):
        arguments = parser.parse_args(words)
    else:
        split = words.index("--") if "--" in words else len(words)  # intermixed parsing ignores it
        arguments = parser.parse_intermixed_args(words[:split])
        if name is None and arguments.question and arguments.question[0] in _COMMANDS:
            parser.error(
                f"put the command first (adapters {arguments.question[0]} ...), or quote the question"
            )
        arguments.question += words[split + 1 :]
    return run_command(lambda: command.run(arguments))
