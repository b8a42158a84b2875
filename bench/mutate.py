"""Damage the library's rules in one place at a time, and see whether a test notices.

Exits 1 if fewer than 95% of the mutants are killed. docs/contributing/mutation.md has the method.
"""

import argparse
import math
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path[0] = str(CHECKOUT)

from bench.mutation.judging import HUNG, KILLED, SURVIVED, UNLOADABLE, Judge  # noqa: E402
from bench.mutation.making import Mutant, mutants_of  # noqa: E402

SOURCES = ("adapters.py", "adapter_wire/**/*.py")
# These hold no rule of the contract: they move bytes, run plans and load modules.
PLUMBING = (
    "adapter_wire/http/",
    "adapter_wire/driver.py",
    "adapter_wire/late.py",
    "adapter_wire/__init__.py",
)
TESTS = ("test_contract.py", "tests/contract/**/test_*.py", "tests/wire/**/test_*.py")
LEAST_SHARE_KILLED = 0.95

Verdicts = list[tuple[Mutant, str]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("places", nargs="*", type=place, metavar="FILE[:FIRST-LAST]", help="default: every file with rules")
    add("--sample", type=positive, metavar="N", help="judge only this many, chosen at random")
    add("--minutes", type=float, default=math.inf, help="stop judging after this long; the order is random")
    add("--seed", type=int, default=0, help="of that choice and order (default: %(default)s)")
    options = parser.parse_args()
    places = options.places or [place(path) for path in files(SOURCES) if not path.startswith(PLUMBING)]
    with tempfile.TemporaryDirectory(prefix="mutate-") as folder:
        ignored = shutil.ignore_patterns(".*", "__pycache__", "venv", "dist")
        shutil.copytree(CHECKOUT, folder, ignore=ignored, dirs_exist_ok=True)
        os.chdir(folder)
        sys.path[0] = os.getcwd()
        made = mutants_of(sorted({path for path, _ in places}))
        mutants = [m for m in made if any(m.path == path and m.line in lines for path, lines in places)]
        if not mutants:
            parser.error("there is nothing to mutate there")
        random.Random(options.seed).shuffle(mutants)
        judge = Judge([path.removesuffix(".py").replace("/", ".") for path in files(TESTS)])
        print(f"{len(judge.tests)} tests; {len(judge.left_out)} more are left out", flush=True)
        verdicts = judge_all(judge, mutants[: options.sample], time.monotonic() + 60 * options.minutes)
    print(f"\njudged {len(verdicts)} of {len(mutants)} mutants, with seed {options.seed}\n")
    return report(verdicts)


def files(patterns: tuple[str, ...]) -> list[str]:
    return sorted(path.relative_to(CHECKOUT).as_posix() for each in patterns for path in CHECKOUT.glob(each))


def place(text: str) -> tuple[str, range]:
    path, _, lines = text.partition(":")
    if path not in files(SOURCES):
        raise argparse.ArgumentTypeError(f"{path} is not one of {' or '.join(SOURCES)}")
    first, _, last = lines.partition("-")
    return path, range(int(first), int(last or first) + 1) if lines else range(sys.maxsize)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def judge_all(judge: Judge, mutants: list[Mutant], deadline: float) -> Verdicts:
    verdicts: Verdicts = []
    for mutant in mutants:
        verdicts.append((mutant, verdict := judge.verdict(mutant)))
        if verdict in (SURVIVED, HUNG):
            print(f"{mutant.path}:{mutant.line}: {verdict}", *mutant.diff(), sep="\n", flush=True)
        if len(verdicts) % 250 == 0:
            print(f"{len(verdicts)} of {len(mutants)} mutants judged", file=sys.stderr)
        if time.monotonic() > deadline:
            break
    return verdicts


def report(verdicts: Verdicts) -> int:
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for mutant, verdict in verdicts:
        for group in (mutant.path, f"every {mutant.origin} mutant", "in all"):
            tallies[group][verdict] += 1
    columns = (UNLOADABLE, KILLED, SURVIVED, HUNG)
    print(f"| Mutants | {' | '.join(map(str.capitalize, columns))} | Share killed |\n|---|{'--:|' * 5}")
    for group, tally in sorted(tallies.items()):
        print(f"| {group} | {' | '.join(str(tally[each]) for each in columns)} | {share(tally):.1%} |")
    return 1 if share(tallies["in all"]) < LEAST_SHARE_KILLED else 0


def share(tally: Counter[str]) -> float:
    """A mutant that cannot be imported says nothing about the tests, so it is no part of the share."""
    return tally[KILLED] / max(tally.total() - tally[UNLOADABLE], 1)


if __name__ == "__main__":
    sys.exit(main())
