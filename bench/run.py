"""Measure this library against other Python clients. docs/contributing/benchmarks.md has the method."""

import argparse
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from adapters import AdapterError
from bench import (
    BenchError,
    chart,
    faults,
    live,
    overhead,
    probing,
    results,
    say,
    scaling,
    startup,
    tables,
    venvs,
)
from bench.clients import CLIENTS, EXTRAS, PEERS, SDK_OF
from bench.results import Result
from bench.rounds import Options
from bench.works import Figures
from lab import LabError, command


class Section(NamedTuple):
    measure: Callable[[Options], Any]
    render: Callable[[Any], str] = tables.costs
    peers: tuple[str, ...] = PEERS
    uses_lab: bool = False


SECTIONS = {
    "startup": Section(startup.measure),
    "calls": Section(partial(overhead.measure, overhead.CALLS)),
    "agents": Section(overhead.measure_agents, peers=tuple(SDK_OF.values())),
    "streams": Section(partial(overhead.measure, overhead.STREAMS)),
    "async": Section(partial(overhead.measure, overhead.ASYNC)),
    "embeddings": Section(overhead.measure_vectors, peers=("ollama", "openai")),
    "live": Section(live.measure, peers=tuple(SDK_OF.values()), uses_lab=True),
    "scaling": Section(scaling.measure, tables.growth, peers=(EXTRAS,)),
    "probes": Section(probing.measure, tables.growth, peers=(), uses_lab=True),
    "faults": Section(faults.measure, tables.faults, uses_lab=True),
}
_GROUPS = {name: [name] for name in CLIENTS} | {"sdks": list(SDK_OF.values())}


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="python3 bench/run.py [SECTION...] [--quick] [--only CLIENT...] [--write] [--saved]",
        description=__doc__,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)} (default: all)")
    add("--quick", action="store_true", help="one short round, at the usual sizes only, with no opt-ins")
    add("--only", nargs="+", choices=_GROUPS, default=CLIENTS, metavar="CLIENT", help="of %(choices)s")
    add("--write", action="store_true", help="then put each section's latest result in docs/")
    add("--saved", action="store_true", help="measure nothing, and use the latest results")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    names = [name for name in SECTIONS if name in arguments.sections or not arguments.sections]
    options = Options({client for name in arguments.only for client in _GROUPS[name]}, arguments.quick)

    command.on_stop_signals(lambda number: sys.exit(128 + number))  # so that workers and servers are stopped
    failed = []
    for name in () if arguments.saved else names:
        try:
            _measure(name, options)
        except (
            AdapterError,
            BenchError,
            LabError,
            OSError,
        ) as error:  # the other sections are still worth having
            say(f"{name} failed: {error}")
            failed.append(name)
    if figures := _figures(_saved(name for name in names if name not in failed)):
        print(tables.targets(figures))
    if failed:
        say(f"measure these again: {' '.join(failed)}")
        return 1
    if arguments.write:
        saved = _saved(SECTIONS)
        if missing := [name for name in SECTIONS if name not in saved]:
            say(f"nothing is saved for {', '.join(missing)}; measure those first")
            return 1
        write(saved, venvs.CHECKOUT / "docs")
        say("wrote the two benchmark pages and the chart")
    return 0


def _saved(names: Iterable[str]) -> dict[str, Result]:
    return {name: result for name in names if (result := results.load(name))}


def _measure(name: str, options: Options) -> None:
    section = SECTIONS[name]
    versions = [venvs.version_of(peer) for peer in section.peers if peer in options.clients]  # installs them
    if section.uses_lab:
        versions.append(live.ollama_version())
    venvs.compile_checkout()
    say(f"measuring {name}")
    started = time.monotonic()
    data = section.measure(options)
    typed = shlex.join(["python3", "bench/run.py", *sys.argv[1:]])
    result = results.stamped(data, typed, time.monotonic() - started, versions)
    results.save(name, result)
    print(section.render(data), end="\n\n", flush=True)
    say(f"{name} took {result.seconds:.0f} s")


def _figures(found: Mapping[str, Result]) -> Figures:
    compared = [result.data for name, result in found.items() if SECTIONS[name].render is tables.costs]
    return {work: samples for figures in compared for work, samples in figures.items()}


def write(saved: Mapping[str, Result], docs: Path) -> None:
    figures = _figures(saved)
    details = {name: SECTIONS[name].render(result.data) for name, result in saved.items()}
    details |= {
        "targets": tables.targets(figures),
        "runs": tables.runs(saved),
        "setting": tables.setting(saved),
    }
    _fill(docs / "contributing" / "benchmarks.md", details)
    _fill(docs / "benchmarks.md", {"headlines": tables.headlines(figures), "setting": details["setting"]})
    (docs / "benchmarks.svg").write_text(chart.svg(figures), encoding="utf-8")


def _fill(page: Path, blocks: Mapping[str, str]) -> None:
    """Put each block between the page's two comments that name it."""
    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        before, opening, rest = text.partition(f"<!-- {name} -->\n")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise BenchError(f"{page} has no markers for {name}")
        text = f"{before}{opening}\n{block}\n\n{closing}{after}"
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main())
