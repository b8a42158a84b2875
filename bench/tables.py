"""Results as Markdown tables, padded so that they read well on a terminal too."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from bench.clients import FORMAT_TITLES, FORMATS, OURS, Entrant, entrants
from bench.faults import DEFAULTS, OPT_INS, Verdicts
from bench.results import Result
from bench.scaling import ALL_FORMATS, Growth
from bench.scenarios import HONEST, RAW, SILENT, TYPED, VERDICTS, Outcome
from bench.works import COLUMNS, HEADLINES, TARGETS, WORKS, Figures, Work, compare, number

_ABSENT = "-"
_MARKS = {TYPED: "typed", HONEST: "honest", RAW: "_raw_", SILENT: "**silent**"}
# Linear growth is 10x and quadratic 100x. The rest is room for noise and the processor's caches.
_MOST_GROWTH = 15


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Rows with nothing measured are left out."""
    lines = [head, *(row for row in rows if set(row[1:]) != {_ABSENT})]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def headlines(figures: Figures) -> str:
    """This library on Ollama, where its guards cost the most, against the fastest peer."""
    columns = [Entrant(OURS, api) for api in FORMATS]

    def cell(work: Work, ours: Entrant) -> str:
        found = compare(work, ours, figures)
        if found is None:
            return _ABSENT
        unit = f" {work.unit}"
        both = f"{work.show(found.ours).removesuffix(unit)} vs {work.show(found.theirs)}"
        ratio = f"{found.ratio:.1f}x" if work.rule == "lead" else f"{found.ratio:.0%}"
        return f"**{ratio}** ({both})"

    def requests(work: Work) -> str:
        samples = [figures.get(work.title, {}).get(ours.title, {}) for ours in columns]
        counts = sorted({round(sample["requests"], 1) for sample in samples if "requests" in sample})
        return " to ".join(dict.fromkeys(f"{count:g}" for count in counts[:1] + counts[-1:])) or _ABSENT

    rows = [[work.title, *(cell(work, ours) for ours in columns), requests(work)] for work in HEADLINES]
    return table(["Work", *(f"Ollama's {ours.column} format" for ours in columns), "Requests"], rows)


def targets(figures: Figures) -> str:
    def cell(work: Work, ours: Entrant) -> str:
        found = compare(work, ours, figures)
        return _marked(work.show_ratio(found.ratio), found.is_met) if found else _ABSENT

    compared = [work for work in TARGETS if any(compare(work, ours, figures) for ours in COLUMNS)]
    rows = [[work.title, work.target, *(cell(work, ours) for ours in COLUMNS)] for work in compared]
    return table(["Work", "Target", *(ours.column for ours in COLUMNS)], rows)


def costs(figures: Figures) -> str:
    def cell(work: Work, entrant: Entrant) -> str:
        sample = figures[work.title].get(entrant.title)
        if sample is None:
            return _ABSENT
        requests = round(sample.get("requests", 1), 1)
        return work.show(sample["value"]) + (f" ({requests:g} requests)" if requests > 1 else "")

    works = [work for work in WORKS if work.title in figures]
    rows = [[entrant.title, *(cell(work, entrant) for work in works)] for entrant in entrants()]
    return table(["Client, format", *(work.title for work in works)], rows)


def growth(measured: Growth) -> str:
    def cell(seconds: list[float]) -> str:
        if len(seconds) == 1:
            return f"{number(seconds[0] * 1000)} ms"
        usual, larger = seconds
        shown = f"{number(usual * 1000)} to {number(larger * 1000)} ms, {larger / usual:.1f}x"
        return shown if larger / usual <= _MOST_GROWTH else _marked(shown, False)

    titles = FORMAT_TITLES | {ALL_FORMATS: "All formats together"}
    parts = []
    for group in (FORMATS, (ALL_FORMATS,)):
        if columns := [api for api in group if any(api in cells for cells in measured.values())]:
            rows = [
                [row, *(cell(cells[api]) if api in cells else _ABSENT for api in columns)]
                for row, cells in sorted(measured.items())
            ]
            parts.append(table(["Usual size", *(titles[api] for api in columns)], rows))
    return "\n\n".join(parts)


def faults(verdicts: Verdicts) -> str:
    field = [entrant for entrant in entrants() if entrant.title in verdicts[DEFAULTS]]
    parts = [_fault_counts(verdicts, field)]
    for api in FORMATS:
        if speakers := [entrant for entrant in field if entrant.api == api]:
            met = sorted((verdicts[DEFAULTS][entrant.title] for entrant in speakers), key=len, reverse=True)
            cases = dict.fromkeys(case for each in met for case in each)
            rows = [[case, *(_fault_cell(verdicts, entrant, case) for entrant in speakers)] for case in cases]
            names = [entrant.title.replace(f", {FORMAT_TITLES[api]}", "") for entrant in speakers]
            parts.append(table([f"Fault, {FORMAT_TITLES[api]} format", *names], rows))
    return "\n\n".join(parts)


def _fault_counts(verdicts: Verdicts, field: list[Entrant]) -> str:
    def row(entrant: Entrant) -> list[str]:
        runs = [run[entrant.title] for run in verdicts.values() if entrant.title in run]
        counts = [Counter(outcome["verdict"] for outcome in cases.values()) for cases in runs]
        is_met = not (counts[0][RAW] or counts[0][SILENT])
        title = _marked(f"{entrant.title}:", is_met) if entrant.client == OURS else entrant.title
        return [title, *(_changes(str(count[each]) for count in counts) for each in VERDICTS)]

    return table(["Client, format", *(each.capitalize() + "s" for each in VERDICTS)], map(row, field))


def _fault_cell(verdicts: Verdicts, entrant: Entrant, case: str) -> str:
    outcomes = [verdicts[settings].get(entrant.title, {}).get(case) for settings in (DEFAULTS, OPT_INS)]
    return _changes(map(_fault_mark, filter(None, outcomes))) or _ABSENT


def _fault_mark(outcome: Outcome) -> str:
    return _MARKS[outcome["verdict"]] + (f", sent {outcome['sent']}x" if outcome["sent"] > 1 else "")


def _changes(cells: Iterable[str]) -> str:
    return " → ".join(dict.fromkeys(cells))


def _marked(shown: str, is_met: bool | None) -> str:
    if is_met is None:
        return shown
    return f"{shown} met" if is_met else f"**{shown} missed**"


def runs(results: Mapping[str, Result]) -> str:
    rows = [
        [name, f"`{run.command}`", run.day, f"{run.seconds:.0f} s", f"{run.load:.1f}"]
        for name, run in results.items()
    ]
    versions = "; ".join(dict.fromkeys(version for run in results.values() for version in run.versions))
    return f"{table(['Section', 'Command', 'Date', 'Took', 'Load average'], rows)}\n\nVersions: {versions}."


def setting(results: Mapping[str, Result]) -> str:
    machines = "; ".join(dict.fromkeys(run.machine for run in results.values()))
    said = f"The figures were measured on {max(run.day for run in results.values())}, with {machines}."
    is_rough = any("--quick" in run.command for run in results.values())
    return said + " Some come from a quick run of one round, so they are rough." * is_rough
