"""The blocks of a turn in their order, as its `state` keeps them.

An opaque block, such as signed thinking, is kept whole. Text, images and calls live in the Message, so each
is kept as a slot: `{"slot": "text", "length": 5}`, with any mark such as `cache_control`. So nothing is
stored twice, and an edited Message is never overruled by its state.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from . import limits
from .apis import ANTHROPIC
from .checks import is_blank
from .faults import Fault
from .json_text import dig, load_json

Block = dict[str, Any]

#: What an Anthropic block may say about its text, image, call or result.
MARKS = ("cache_control", "citations", "caller", "toolset_name")
THINKING_BLOCKS = ("thinking", "redacted_thinking")
_USUAL_ORDER = {"image": 1, "text": 2, "tool_use": 3, "tool_result": 3}
_ORDINARY_CALLER = {"type": "direct"}
_DETAIL_TEXTS = ("text", "summary")


def blocks_in(state: object) -> Sequence[Block]:
    return (state and dig(state, ANTHROPIC, "blocks")) or ()


def slot(kind: str, block: Mapping[str, Any]) -> Block:
    made: Block = {"slot": kind}
    for name in MARKS:
        if block.get(name) and block[name] != _ORDINARY_CALLER:
            made[name] = block[name]
    return made


def marks_of(block: Block) -> Block:
    return {name: block[name] for name in MARKS if name in block}


def simplest(blocks: list[Block]) -> list[Block]:
    """Without the slots, if `arranged` would do the same by itself."""
    opaque, ranks = [], []
    for block in blocks:
        if "slot" not in block:
            opaque.append(block)
        elif marks_of(block):
            return blocks
        ranks.append(_USUAL_ORDER.get(block.get("slot", ""), 0))
    is_split = opaque and ranks.count(_USUAL_ORDER["text"]) > 1  # a signature may cover where texts part
    return blocks if is_split or ranks != sorted(ranks) else opaque


def joined(parts: Iterable[tuple[str, Sequence[Block]]], separator: str) -> tuple[str, list[Block]]:
    """Several texts, each with its blocks, as one."""
    texts: list[str] = []
    blocks: list[Block] = []
    last = None
    for text, given in parts:
        own = [dict(block) for block in given]
        if pieces := [block for block in own if block.get("slot") == "text"]:
            if last is not None:  # a cached text must stay the same, whatever follows it
                (pieces[0] if "cache_control" in last else last)["length"] += len(separator)
            last = pieces[-1]
            texts.append(text)
        blocks += own
    return separator.join(texts), blocks


def fitted(blocks: Sequence[Block], text: str, images: int = 0, calls: int = 0) -> Sequence[Block]:
    """`blocks` if their slots hold just this much. Otherwise the opaque ones, then the usual order."""
    kinds = [block.get("slot") for block in blocks]
    length = sum(block["length"] for block in blocks if block.get("slot") == "text")
    if (length, kinds.count("image"), kinds.count("tool_use")) == (len(text), images, calls):
        return blocks
    slots: list[Block] = [{"slot": "image"}] * images
    slots += [{"slot": "text", "length": len(text)}] + [{"slot": "tool_use"}] * calls
    for block in blocks:
        if "slot" in block and "cache_control" in block:
            slots[-1] = slots[-1] | {"cache_control": block["cache_control"]}
    return [block for block in blocks if "slot" not in block] + slots


def arranged(
    blocks: Sequence[Block], text: str, images: Sequence[Block] = (), calls: Sequence[Block] = ()
) -> list[Block]:
    """The blocks to send, with each slot filled."""
    fillings = {"image": iter(images), "tool_use": iter(calls)}
    content, start, has_text = [], 0, not is_blank(text)
    for block in fitted(blocks, text, len(images), len(calls)):
        kind = block.get("slot")
        if kind is None:
            content.append(block)
        elif kind in fillings:
            content.append(next(fillings[kind]) | marks_of(block))
        elif kind == "text" and has_text:
            content.append({"type": "text", "text": text[start : start + block["length"]]} | marks_of(block))
            start += block["length"]
    return content


def unmarked(blocks: Sequence[Block]) -> list[Block]:
    """The order alone, for a format that has no marks."""
    return [{"slot": block["slot"], "length": block.get("length")} for block in blocks if "slot" in block]


def foreign_kind(blocks: Sequence[Block]) -> str | None:
    """The type of a block that holds content, and that only the Anthropic format has a place for."""
    return next((b["type"] for b in blocks if b.get("type") not in (None, *THINKING_BLOCKS)), None)


def check_blocks(blocks: Sequence[object]) -> None:
    for block in blocks:
        kind, length = dig(block, "slot"), dig(block, "length")
        is_text = kind == "text" and type(length) is int and length >= 0
        if not isinstance(block, dict) or not (is_text or kind in (None, "image", "tool_use", "tool_result")):
            raise ValueError("state: blocks: one of them is damaged")


class _Draft:
    def __init__(self, fields: Mapping[str, Any], text_start: int) -> None:
        self.fields = dict(fields)
        self.pieces: dict[str, list[str]] = {}
        self.text_start = text_start

    def append(self, name: str, piece: str) -> None:
        self.pieces.setdefault(name, []).append(piece)

    def block(self) -> Block:
        block = dict(self.fields)
        for name, pieces in self.pieces.items():
            start = block.get(name)
            block[name] = "".join([start, *pieces] if type(start) is str else pieces)
        if "input" in block and "partial_json" in block:
            with suppress(ValueError):  # it is empty, or the stream broke off
                block["input"] = load_json(block.pop("partial_json"))
        return block


class BlockDrafts:
    """A reply's blocks as they arrive. `text` is the reply's own list of pieces, which slots point into."""

    def __init__(self, text: list[str]) -> None:
        self._text = text
        self._drafts: list[_Draft] = []
        self._opaque: dict[object, _Draft] = {}

    def start(self, key: object, fields: Mapping[str, Any]) -> None:
        """Begin an opaque block or a slot. A text's slot covers the text that is added from now on."""
        self._drafts.append(draft := _Draft(fields, len(self._text)))
        if len(self._drafts) > limits.PARTS:
            raise Fault("too_large", f"the reply has more than {limits.PARTS} blocks")
        if "slot" in fields:
            self._opaque.pop(key, None)
        else:
            self._opaque[key] = draft

    def append(self, key: object, name: str, piece: str) -> None:
        if key not in self._opaque:
            self.start(key, {})
        self._opaque[key].append(name, piece)

    def takes_input(self, key: object) -> bool:
        """Whether this block is a call that the server runs by itself."""
        return key in self._opaque and "input" in self._opaque[key].fields

    def add_delta(self, key: object, delta: Mapping[str, Any]) -> None:
        """Take an Anthropic delta that is neither text, thinking nor a call of ours."""
        if key in self._opaque:
            for name, value in delta.items():
                if name != "type" and type(value) is str:
                    self.append(key, name, value)
        elif "citation" in delta and self._drafts and self._drafts[-1].fields.get("slot") == "text":
            self._drafts[-1].fields.setdefault("citations", []).append(delta["citation"])

    def add_detail(self, detail: Mapping[str, Any], is_piece: bool) -> None:
        """Take one of OpenRouter's `reasoning_details`. A stream sends a text in pieces, then signs it."""
        last = self._drafts[-1] if is_piece and self._drafts else None
        if last is None or not _continues(last.fields, detail):
            self.start(None, detail)
            return
        for name, value in detail.items():
            if name in _DETAIL_TEXTS and type(value) is str:
                last.append(name, value)
            elif value:
                last.fields[name] = value

    def blocks(self) -> list[Block]:
        if not self._drafts or (len(self._drafts) == 1 and self._drafts[0].fields == {"slot": "text"}):
            return []  # as for most replies
        blocks, end = [], len(self._text)
        for draft in reversed(self._drafts):
            block = draft.block()
            if block.get("slot") == "text":
                block["length"], end = sum(map(len, self._text[draft.text_start : end])), draft.text_start
                if not block["length"]:
                    continue
            blocks.append(block)
        return simplest(blocks[::-1])


def detail_text(detail: Mapping[str, Any]) -> Any:
    return detail.get("text") or detail.get("summary") or ""


def _continues(last: Mapping[str, Any], detail: Mapping[str, Any]) -> bool:
    if "data" in detail or (last.get("signature") and detail_text(detail)):
        return False
    return last.get("type") == detail.get("type") and last.get("index") == detail.get("index")
