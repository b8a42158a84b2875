"""The question: words that are not a mistyped command, and piped input."""

from __future__ import annotations

import os
import select
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from adapter_wire.redaction import one_line

_INPUT_LIMIT = 64 * 2**20
_PATIENCE_SECONDS = 2.0
#: What people type from habit, and what it is called here.
_HABITS = {"help": "--help", "version": "--version", "list": "models", "ls": "models", "replay": "serve"}


def parse_question(parser: ArgumentParser, words: list[str], commands: Sequence[str]) -> Namespace:
    """Options may stand anywhere. A word that was meant as one of `commands` must not go to a model."""
    split = words.index("--") if "--" in words else len(words)  # intermixed parsing ignores it
    arguments, unknown = parser.parse_known_intermixed_args(words[:split])
    if commands and arguments.question:
        first, *rest = arguments.question
        how_to_ask = f"To ask it as a question, write: adapters ask {one_line(first)}{' ...' if rest else ''}"
        if first in commands:
            parser.error(f"put the command first (adapters {first} ...).\n{how_to_ask}")
        # Other words make it a sentence, unless they are what a command would take.
        is_alone = all(word.endswith(".json") or os.path.isfile(word) for word in rest)
        if (is_alone or unknown) and (meant := _command_like(first, commands)):
            parser.error(f"did you mean `adapters {meant}`?\n{how_to_ask}")
    if unknown:
        parser.error(f"unrecognized arguments: {one_line(' '.join(unknown))}")
    arguments.question += words[split + 1 :]
    return arguments


def _command_like(word: str, commands: Sequence[str]) -> str | None:
    word = word.lower()
    if word in _HABITS:
        return _HABITS[word]
    return next((name for name in commands if word.isalpha() and _is_one_slip(word, name)), None)


def _is_one_slip(word: str, name: str) -> bool:
    """Whether at most one letter is missing, added, wrong, or swapped with the next."""
    while word and word[0] == name[:1]:
        word, name = word[1:], name[1:]
    swapped = word[1:2] + word[:1] + word[2:]
    return name in (word[1:], swapped) or name[1:] in (word, word[1:])


def piped_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    notice = threading.Timer(_PATIENCE_SECONDS, _say_waiting)
    notice.start()
    try:
        data = _read_to_end(sys.stdin.fileno())
    finally:
        notice.cancel()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"the piped input is not UTF-8 text (byte {error.start}); convert it first"
        ) from None
    if "\0" in text:
        raise ValueError("the piped input has NUL bytes, so it is not UTF-8 text; convert it first")
    return text.replace("\r\n", "\n").rstrip("\n")


def _say_waiting() -> None:
    print("waiting for the piped input to end; pass -n to ignore it", file=sys.stderr, flush=True)


def _read_to_end(descriptor: int) -> bytearray:
    data = bytearray()
    while len(data) <= _INPUT_LIMIT:
        try:
            piece = os.read(descriptor, 2**20)
        except BlockingIOError:  # the parent chose that mode, and shares it, so it is not changed
            select.select([descriptor], [], [])
            continue
        if not piece:
            return data
        data += piece
    raise ValueError(f"the piped input is over the limit of {_INPUT_LIMIT // 2**20} MiB")
