"""What is compared, and the target for each."""

from typing import Literal, NamedTuple

from bench.clients import FLOOR, OPENAI, OURS, PEERS, Entrant, entrants

#: Work's title -> entrant's title -> its medians: "value", and "requests" for each call where known.
Figures = dict[str, dict[str, dict[str, float]]]
_PER_UNIT = {"µs": 1e-6, "ms": 1e-3, "MB": 1e6}


class Work(NamedTuple):
    title: str
    unit: str
    #: "lead": the best peer's figure over ours is at least `bound`.
    #: "share" and "floor": ours over the best peer's, or over the floor's, is at most `bound`.
    rule: Literal["lead", "share", "floor"] = "lead"
    #: None if it has no target.
    bound: float | None = None
    #: The columns in which the target does not apply.
    exempt: tuple[str, ...] = ()

    def show(self, value: float) -> str:
        return f"{number(value / _PER_UNIT[self.unit])} {self.unit}"

    def show_ratio(self, ratio: float) -> str:
        return f"{ratio:.1%}".replace(".0%", "%") if self.rule == "share" else f"{float(f'{ratio:.3g}'):g}x"

    @property
    def target(self) -> str:
        if self.bound is None:
            return "none"
        against = {
            "lead": "{} faster" if self.bound > 1 else "no slower",
            "share": "at most {} of the peer's",
            "floor": "within {} of the floor",
        }
        return against[self.rule].format(self.show_ratio(self.bound))


# On Ollama, this library embeds through the native endpoint, the only one that can be told not to cut a text.
_OTHER_ENDPOINT = (Entrant(OURS, OPENAI).column,)
WORKS = (
    FIRST_ANSWER := Work("Start to first answer", "ms", "lead", 4),
    MEMORY := Work("Memory at first answer", "MB", "share", 0.5),
    IMPORTS := Work("With this library's standard modules", "ms"),
    IMPORTS_MEMORY := Work("Memory with those modules", "MB"),
    COMMAND := Work("The `adapters` command", "ms"),
    SMALL_CALL := Work("Small call, back to back", "µs", "lead", 4.5),
    SPACED_CALL := Work("Small call, spaced", "µs", "lead", 4.5),
    LARGE_CALL := Work("1 MB conversation", "ms", "lead", 1.1),
    HISTORY := Work("History of 100 turns", "ms"),
    TOOLS := Work("100 tools", "ms"),
    BURST_CHUNK := Work("Chunk, in a burst", "µs", "lead", 5),
    PACED_CHUNK := Work("Chunk, paced", "µs"),
    ASYNC_CALL := Work("Async call, 64 at once", "µs", "lead", 9),
    ASYNC_CHUNK := Work("Async chunk, 64 streams", "µs"),
    VECTORS := Work("256 embeddings", "ms", "lead", 1, _OTHER_ENDPOINT),
    LIVE_SHORT := Work("Real Ollama, short prompt", "ms", "share", 1.03),
    LIVE_LONG := Work("Real Ollama, nearly full context", "ms", "share", 1.1),
)
TARGETS = (*(work for work in WORKS if work.bound), VECTORS._replace(rule="floor", bound=1.2))
#: What the reader's table shows. The chart leaves out the rows in which the model's time hides the client's.
CHARTED = (FIRST_ANSWER, MEMORY, SMALL_CALL, SPACED_CALL, BURST_CHUNK, ASYNC_CALL, LARGE_CALL, VECTORS)
HEADLINES = (*CHARTED, HISTORY, TOOLS, LIVE_SHORT, LIVE_LONG)
COLUMNS = sorted(entrants([OURS]), key=lambda entrant: entrant.guise != "Ollama")


class Comparison(NamedTuple):
    ours: float
    rival: str
    theirs: float
    ratio: float
    #: None where there is no target.
    is_met: bool | None


def compare(work: Work, ours: Entrant, figures: Figures) -> Comparison | None:
    """This library against the best rival on its format, if both were measured."""
    values = {title: sample["value"] for title, sample in figures.get(work.title, {}).items()}
    rivals = entrants([FLOOR] if work.rule == "floor" else PEERS)
    measured = [(values[r.title], r.client) for r in rivals if r.api == ours.api and r.title in values]
    if ours.title not in values or not measured:
        return None
    value, (theirs, rival) = values[ours.title], min(measured)
    ratio = theirs / value if work.rule == "lead" else value / theirs
    is_met = None
    if work.bound and ours.column not in work.exempt:
        is_met = ratio >= work.bound if work.rule == "lead" else ratio <= work.bound
    return Comparison(value, rival, theirs, ratio, is_met)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
