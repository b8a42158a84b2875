"""The `adapters` command, and `record-wire`, which is a part of it under another name."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple

from adapter_wire import __version__

from .question import parse_question
from .terminal import columns, run_command

#: Each is the module of that name beside this one, with `add_arguments` and `run`, loaded when it is used.
COMMANDS = {
    "ask": "ask one question",
    "count": "count the tokens of a question, and say whether it fits",
    "embed": "turn each line of text into a vector",
    "models": "list the server's models",
    "probe": "measure what a server really supports, into a manifest",
    "matrix": "show manifests side by side",
    "verdict": "judge a recording against a manifest",
    "record": "send the standard cases to a live server, and save the traffic",
    "report": "replay a recording offline; exit 1 if the formats disagree",
    "diff": "compare two recordings or two manifests; exit 1 on a regression",
    "serve": "replay a recording over HTTP to any client, or record one",
}


class _Program(NamedTuple):
    name: str
    usage: str
    #: The first one is the default.
    commands: Sequence[str]
    examples: str


_ADAPTERS = _Program(
    "adapters",
    "[COMMAND] [options] [question ...]",
    list(COMMANDS),
    """examples:
  adapters "What does HTTP stand for?"
  git diff | adapters --text "Write a commit message for this change."
  adapters --history chat.json "And in one word?"
  adapters --schema person.json "Ada is 36."
  adapters count < report.txt
  adapters embed sentences.txt > vectors.jsonl
  adapters --api openai-compatible --base-url localhost:8080 "Hello"

A key is read from $ADAPTER_API_KEY.""",
)
_RECORD_WIRE = _Program(
    "record-wire",
    "[COMMAND] [options]",
    ("report", "record", "diff", "serve"),
    """examples:
  record-wire
  record-wire record --model gemma4:e2b --out new.json
  record-wire diff wire-record.json new.json
  record-wire serve app.json --record-from localhost:11434 --port 8000""",
)


def main(argv: Sequence[str] | None = None) -> int:
    return _run(_ADAPTERS, argv)


def record_wire(argv: Sequence[str] | None = None) -> int:
    return _run(_RECORD_WIRE, argv)


def _run(program: _Program, argv: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    named = words.pop(0) if words and words[0] in program.commands else None
    name = named or program.commands[0]
    parser = _parser(program, named)
    command = import_module(f"{__name__}.{name}")
    command.add_arguments(parser)
    parser.set_defaults(parser=parser)
    if name in ("ask", "count"):
        arguments = parse_question(parser, words, () if named else program.commands)
    elif not named and words and not words[0].startswith("-"):
        parser.error(f"{words[0]!r} is no command; choose from {', '.join(program.commands)}")
    else:
        arguments = parser.parse_args(words)
    return run_command(lambda: command.run(arguments))


def _parser(program: _Program, name: str | None) -> ArgumentParser:
    default = program.commands[0]
    listing = "".join(f"  {each:<9}{COMMANDS[each]}\n" for each in program.commands)
    parser = ArgumentParser(
        prog=f"{program.name} {name}" if name else program.name,
        usage=None if name else f"{program.name} {program.usage}",
        description=COMMANDS[name]
        if name
        else f"commands, each with its own --help (the default is {default}):\n{listing}",
        epilog=program.examples if name in (None, default) else None,
        # Given no width, argparse imports shutil and three compressors to find one, on every run.
        formatter_class=partial(RawDescriptionHelpFormatter, width=min(columns(sys.stdout), 100) - 1),
    )
    parser.add_argument("--version", action="version", version=f"{program.name} {__version__}")
    return parser
