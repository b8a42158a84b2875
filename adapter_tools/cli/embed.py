"""`adapters embed`: lines of text in, and a line of JSON with the vector of each out."""

from __future__ import annotations

import json
import os
import stat
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple, TextIO

from adapter_wire.redaction import one_line
from adapters import Adapter, AdapterError, Embeddings, from_env

from .ask import file_name
from .options import add_server_options, choose_embedding_model, settings_of
from .terminal import paint, show_status

# Far beyond any model's window. It keeps a file with no line ends out of memory.
_LONGEST_LINE = 2**20
_BATCH_CHARACTERS = 2**18


class _Line(NamedTuple):
    number: int
    text: str


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=file_name, default="-", help="UTF-8, one text a line (default: stdin)")
    add("-m", "--model", help="default: $ADAPTER_EMBED_MODEL, else the server's only embedding model")
    add("--dimensions", type=int, metavar="N", help="ask for shorter vectors")
    add("--batch-size", type=batch_size, default=32, metavar="N", help="1 to 512 lines; default: 32")
    add("--allow-truncation", action="store_true", help="let the server cut a line that is too long")
    add_server_options(parser)


def batch_size(text: str) -> int:
    if not 1 <= int(text) <= 512:
        raise ValueError
    return int(text)


def run(arguments: Namespace) -> int:
    if arguments.file == "-" and (sys.stdin is None or sys.stdin.isatty()):
        arguments.parser.error("name a file with one text on each line, or pipe the lines in")
    with _open(arguments.file) as source, from_env(arguments.api, **settings_of(arguments)) as adapter:
        job = _Job(adapter, arguments.model or choose_embedding_model(adapter), arguments)
        try:
            job.show_progress(source)
            for batch in _batches(_lines(source), arguments.batch_size):
                job.embed(batch)
                job.show_progress(source)
        finally:
            show_status("")
    if sys.stderr.isatty():
        print(paint(one_line(job.summary()), "dim", sys.stderr), file=sys.stderr)
    if job.unchecked:
        print(paint(f"unchecked: {', '.join(job.unchecked)}", "yellow", sys.stderr), file=sys.stderr)
    return 0


def _open(name: str) -> TextIO:
    source = sys.stdin.fileno() if name == "-" else name
    try:  # bad bytes are kept for now, so that their line can be named
        file = open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=name != "-")  # noqa: SIM115
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from None
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(sys.stdout.fileno())):
        file.close()
        raise ValueError("the output goes to the input file; write it to another")
    return file


def _lines(source: TextIO) -> Iterator[_Line]:
    for number, line in enumerate(iter(partial(source.readline, _LONGEST_LINE + 1), ""), 1):
        text = line.removesuffix("\n").removeprefix("\ufeff")  # files joined by cat keep their marks
        if "\0" in text or text.encode(errors="ignore").decode() != text:
            raise ValueError(f"line {number} is not UTF-8 text; convert the input first")
        if len(line.removesuffix("\n")) > _LONGEST_LINE:
            raise ValueError(f"line {number} is over the limit of {_LONGEST_LINE:,} characters; split it")
        if text.strip():
            yield _Line(number, text)


def _batches(lines: Iterator[_Line], most: int) -> Iterator[list[_Line]]:
    batch: list[_Line] = []
    size = 0
    try:
        for line in lines:
            batch.append(line)
            size += len(line.text)
            if len(batch) == most or size >= _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
    except ValueError:  # the lines before a bad one are still done
        yield batch
        raise
    yield batch


class _Job:
    def __init__(self, adapter: Adapter, model: str, arguments: Namespace) -> None:
        self._model = model
        self._ask = partial(
            adapter.embed,
            model,
            dimensions=arguments.dimensions,
            allow_truncation=arguments.allow_truncation,
            batch_size=arguments.batch_size,
        )
        self._started, self._done = monotonic(), 0
        #: The weights' digest and the vectors' width.
        self._space: tuple[str | None, int] | None = None
        self.unchecked: dict[str, None] = {}

    def embed(self, batch: Sequence[_Line]) -> None:
        """Write every line of the batch, or every line before the first that is too long."""
        if not batch:
            return
        try:
            found = self._ask([line.text for line in batch])
        except AdapterError as error:
            if error.index is None:
                raise
            self.embed(batch[: error.index])
            message = error.message.replace(f"texts[{error.index}]", f"line {batch[error.index].number}", 1)
            raise AdapterError(error.kind, message, reason=error.reason) from None
        self._write(batch, found)

    def _write(self, batch: Sequence[_Line], found: Embeddings) -> None:
        space = found.evidence.digest, len(found.vectors[0])
        if self._space not in (None, space):
            raise ValueError(f"{self._model} changed at line {batch[0].number}, so its vectors would not mix")
        self._space = space
        self.unchecked |= dict.fromkeys(found.evidence.unchecked)
        if sys.stdout.isatty():
            show_status("")
        numbers = ", ".join(["%.9g"] * space[1])  # nine digits give every 32-bit float back exactly
        for (number, text), vector in zip(batch, found.vectors, strict=True):
            shown = numbers % tuple(vector)
            sys.stdout.write(f'{{"line": {number}, "text": {json.dumps(text)}, "vector": [{shown}]}}\n')
        sys.stdout.flush()
        self._done += len(batch)

    def show_progress(self, source: TextIO) -> None:
        status, share = os.fstat(source.fileno()), ""
        if self._done and stat.S_ISREG(status.st_mode) and status.st_size:
            share = f", {100 * source.buffer.tell() // status.st_size}% read"
        rate = self._done / max(monotonic() - self._started, 0.001)
        show_status(f"{self._model}: {self._done:,} embedded{share}, {rate:,.0f} a second")

    def summary(self) -> str:
        width = f", {self._space[1]} dimensions" if self._space else ""
        return f"{self._model}: {self._done:,} embedded{width}, {monotonic() - self._started:.1f} s"
