"""The probe of images. Its control is the same picture in a longer file."""

from __future__ import annotations

import hashlib
import re
import struct
import zlib
from collections.abc import Callable
from itertools import chain, cycle, islice

from adapters import Message

from .comparing import by_turns
from .findings import Finding
from .session import (
    ProbeReply,
    ProbeSession,
    Undecided,
    control,
    with_control,
)

_SIDE = 448
# More than a text placeholder such as [img-0] adds, and less than vision models make of that size.
_IMAGE_TOKENS = 32
_COLOURS = {"red": b"\xff\0\0", "blue": b"\0\0\xff"}
# It does not repeat, so as text it is hundreds of tokens.
_COMMENT = b"tEXtComment\0" + hashlib.shake_128().hexdigest(150).encode()


def _square(colour: str, *extra_chunks: bytes) -> bytes:
    """A PNG of one colour. Some vision models fail on a tiny one."""
    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + _COLOURS[colour] * _SIDE) * _SIDE)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, *extra_chunks, b"IDAT" + pixels, b"IEND")
    )


def images(session: ProbeSession) -> Finding:
    def show(*files: bytes) -> ProbeReply:
        question = Message("user", "Name this colour.", images=files)
        return session.ask(messages=[question], max_tokens=16 + session.thinking_allowance)

    def both_files(colour: str) -> Callable[[], ProbeReply]:
        files = cycle((_square(colour), _square(colour, _COMMENT)))
        return lambda: show(next(files))

    with control():
        without = show().input_tokens
    shown = by_turns(*map(both_files, _COLOURS))
    with with_control(None):
        replies = list(islice(shown, 4))  # each colour in each file
    counts = [reply.input_tokens for _, reply in replies if reply.input_tokens]
    if counts and max(counts) - min(counts) >= _IMAGE_TOKENS:
        return Finding(
            "ignored", "the input count grows with the file and not the picture: it is read as text"
        )
    if all(_colours_in(reply.text) == [list(_COLOURS)[side]] for side, reply in replies):
        return Finding("supported", "the reply names the colour of each of two images")
    if len({reply.output for _, reply in replies}) == 1:
        if not (counts and without):
            raise Undecided("two images gave the same reply, and there is no input count")
        if (added := counts[0] - without) >= _IMAGE_TOKENS:
            raise Undecided(f"the image added {added} input tokens, but another gave the same reply")
        return Finding("ignored", f"the image added {added} input tokens, and another gave the same reply")
    wordings: dict[int, str] = {}
    for side, reply in chain(replies, shown):
        if wordings.setdefault(side, reply.output) != reply.output:
            raise Undecided("one picture gave different replies, so two cannot be compared")
    return Finding("supported", "each of two images gave its own reply, whichever file it was in")


def _colours_in(text: str) -> list[str]:
    return [colour for colour in _COLOURS if re.search(rf"\b{colour}\b", text, re.IGNORECASE)]
