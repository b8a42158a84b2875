"""What is compared, and the target for each."""

from typing import Literal, NamedTuple

from bench.clients import FLOOR, OURS, PEERS, Entrant, entrants

#: Work's title -> entrant's title -> its medians: "value", and "requests" for each call where known.
Figures = dict[str, dict[str, dict[str, float]]]
_PER_UNIT = {"µs": 1e-6, "ms": 1e-3, "MB": 1e6}


class Work(NamedTuple):
    title: str
    unit: str
    #: "lead": the best peer's figure over ours is at least `bound`.
    #: "share" and "floor": ours over the best peer's, or over the floor's, is at most `bound`.
    rule: Literal["lead", "share", "floor"]
    bound: float

    def show(self, value: float) -> str:
        return f"{number(value / _PER_UNIT[self.unit])} {self.unit}"

    def show_ratio(self, ratio: float) -> str:
        return f"{ratio:.1%}".replace(".0%", "%") if self.rule == "share" else f"{ratio:.3g}x"

    @property
    def target(self) -> str:
        against = {
            "lead": "{} faster",
            "share": "at most {} of the peer's",
            "floor": "within {} of the floor",
        }
        return against[self.rule].format(self.show_ratio(self.bound))


WORKS = (
    IMPORT := Work("Import", "ms", "lead", 8),
    FIRST_ANSWER := Work("Start to first answer", "ms", "lead", 3),
    MEMORY := Work("Memory at first answer", "MB", "share", 0.6),
    SMALL_CALL := Work("Small call", "µs", "lead", 3),
    LARGE_CALL := Work("1 MB conversation", "ms", "lead", 1.1),
    BURST_CHUNK := Work("Chunk, in a burst", "µs", "lead", 2.5),
    PACED_CHUNK := Work("Chunk, paced", "µs", "floor", 1.3),
    ASYNC_CALL := Work("Async call, 64 at once", "µs", "lead", 8),
    ASYNC_CHUNK := Work("Async chunk, 64 streams", "µs", "floor", 1.3),
    LIVE_SHORT := Work("Real Ollama, short prompt", "ms", "share", 1.03),
    LIVE_LONG := Work("Real Ollama, nearly full context", "ms", "share", 1.1),
)
COLUMNS = sorted(entrants([OURS]), key=lambda entrant: entrant.guise != "Ollama")


class Comparison(NamedTuple):
    ours: float
    rival: str
    theirs: float
    ratio: float
    is_met: bool


def compare(work: Work, ours: Entrant, figures: Figures) -> Comparison | None:
    """This library against the best rival on its format, if both were measured."""
    values = {title: sample["value"] for title, sample in figures.get(work.title, {}).items()}
    rivals = entrants([FLOOR] if work.rule == "floor" else PEERS)
    measured = [(values[r.title], r.client) for r in rivals if r.api == ours.api and r.title in values]
    if ours.title not in values or not measured:
        return None
    value, (theirs, rival) = values[ours.title], min(measured)
    if work.rule == "lead":
        return Comparison(value, rival, theirs, theirs / value, theirs / value >= work.bound)
    return Comparison(value, rival, theirs, value / theirs, value / theirs <= work.bound)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
