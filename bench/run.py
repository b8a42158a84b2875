"""Measure this library against other Python clients. docs/benchmarks.md has the method and the figures."""

import argparse
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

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
from bench.clients import CLIENTS, PEERS, SDK_OF
from bench.results import Result
from bench.rounds import Options
from bench.works import Figures
from lab import LabError, command

PAGE = venvs.CHECKOUT / "docs" / "benchmarks.md"


class Section(NamedTuple):
    measure: Callable[[Options], Any]
    render: Callable[[Any], str] = tables.costs
    peers: tuple[str, ...] = PEERS
    uses_lab: bool = False


SECTIONS = {
    "startup": Section(startup.measure),
    "calls": Section(partial(overhead.measure, overhead.CALLS)),
    "streams": Section(partial(overhead.measure, overhead.STREAMS)),
    "async": Section(partial(overhead.measure, overhead.ASYNC)),
    "live": Section(live.measure, peers=tuple(SDK_OF.values()), uses_lab=True),
    "scaling": Section(scaling.measure, tables.growth, peers=()),
    "probes": Section(probing.measure, tables.growth, peers=(), uses_lab=True),
    "faults": Section(faults.measure, tables.faults, uses_lab=True),
}
_GROUPS = {name: [name] for name in CLIENTS} | {"sdks": list(SDK_OF.values())}


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="python3 bench/run.py [SECTION...] [--quick] [--only CLIENT...] [--write]", description=__doc__
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}, or all (the default)")
    add("--quick", action="store_true", help="at most three rounds, and no opt-ins")
    add("--only", nargs="+", choices=_GROUPS, default=CLIENTS, metavar="CLIENT", help="of %(choices)s")
    add("--write", action="store_true", help="put the saved results in docs/; measures only sections named")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - {"all", *SECTIONS}:
        parser.error(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    is_all = "all" in arguments.sections or not (arguments.sections or arguments.write)
    options = Options({client for name in arguments.only for client in _GROUPS[name]}, arguments.quick)

    command.on_stop_signals(lambda number: sys.exit(128 + number))  # so that workers and servers are stopped
    try:
        measured = {
            name: _measure(name, options) for name in SECTIONS if is_all or name in arguments.sections
        }
        if figures := _figures(measured):
            print(tables.targets(figures))
        if arguments.write:
            _write()
    except (BenchError, LabError, OSError) as error:
        say(str(error))
        return 1
    return 0


def _measure(name: str, options: Options) -> Result:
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
    return result


def _figures(found: Mapping[str, Result]) -> Figures:
    compared = [result.data for name, result in found.items() if SECTIONS[name].render is tables.costs]
    return {work: samples for figures in compared for work, samples in figures.items()}


def _write() -> None:
    saved = {name: result for name in SECTIONS if (result := results.load(name))}
    if missing := [name for name in SECTIONS if name not in saved]:
        raise BenchError(f"nothing is saved for {', '.join(missing)}; measure those first")
    blocks = {name: SECTIONS[name].render(result.data) for name, result in saved.items()}
    blocks |= {"targets": tables.targets(_figures(saved)), "runs": tables.runs(saved)}
    page = PAGE.read_text(encoding="utf-8")
    for name, block in blocks.items():
        before, opening, rest = page.partition(f"<!-- {name} -->\n")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise BenchError(f"{PAGE.name} has no markers for {name}")
        page = f"{before}{opening}\n{block}\n\n{closing}{after}"
    PAGE.write_text(page, encoding="utf-8")
    PAGE.with_suffix(".svg").write_text(chart.svg(_figures(saved)), encoding="utf-8")
    say(f"wrote docs/{PAGE.name} and its chart")


if __name__ == "__main__":
    sys.exit(main())
