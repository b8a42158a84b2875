"""Damage adapters.py in one place at a time, and see whether a test in test_contract notices.

    python3 bench/mutate.py [--lines FIRST-LAST]...

Exits 1 if fewer than 95% of the mutants are killed. docs/mutation.md has the method and the survivors.
"""

import argparse
import ast
import difflib
import gc
import io
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
import venv
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path[0] = str(CHECKOUT)

from lab import cache  # noqa: E402

MUTMUT = "mutmut==3.10.0"
TARGET = "adapters.py"
LEAST_SHARE_KILLED = 0.95
# These use real sockets and clocks, so a busy machine could fail one and fake a kill.
LEFT_OUT = ("test_a_refused_connection", "test_a_timeout_comes_after_exactly_one_attempt")
CPU_SECONDS = 60
# Modules that hold on to names from the target, and so are imported afresh for each mutant.
DEPENDENTS = ("adapters", "adapter_tools", "record_wire", "test_contract", "tests")
KILLED, SURVIVED, HUNG, UNLOADABLE = "killed", "survived", "hung or crashed", "not importable"


class Mutant(NamedTuple):
    origin: str
    line: int
    start: int
    end: int
    before: str
    after: str

    def source(self, original: str, text: str) -> str:
        return original[: self.start] + text + original[self.end :]


def main() -> int:
    parser = argparse.ArgumentParser(description=f"Mutation-test {TARGET} with test_contract.")
    parser.add_argument("--lines", type=line_range, action="append", metavar="FIRST-LAST", help="only these")
    parser.add_argument("--list", action="store_true", help=argparse.SUPPRESS)  # the half that needs mutmut
    options = parser.parse_args()
    if options.list:
        json.dump(list(mutmut_mutants(Path(TARGET).read_text("utf-8"))), sys.stdout)
        return 0
    python = python_with_mutmut()
    with tempfile.TemporaryDirectory(prefix="mutate-") as folder:
        ignored = shutil.ignore_patterns(".*", "__pycache__", "venv", "dist")
        shutil.copytree(CHECKOUT, folder, ignore=ignored, dirs_exist_ok=True)
        os.chdir(folder)
        sys.path[0] = folder
        original = Path(TARGET).read_text("utf-8")
        Path("setup.cfg").write_text(f"[mutmut]\nsource_paths={TARGET}\n")
        listed = json.loads(subprocess.check_output([python, "bench/mutate.py", "--list"]))
        mutants = [*(Mutant(*fields) for fields in listed), *deletions(original)]
        if options.lines:
            mutants = [each for each in mutants if any(each.line in lines for lines in options.lines)]
        if not mutants:
            parser.error("there is nothing to mutate on those lines")
        return report(judge_all(original, sorted(mutants, key=lambda mutant: mutant.start)))


def line_range(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


# Making mutants


def python_with_mutmut() -> Path:
    def install(draft: Path) -> None:
        venv.create(draft, symlinks=True, with_pip=True)
        if subprocess.call([draft / "bin" / "python", "-m", "pip", "install", "--quiet", MUTMUT]):
            sys.exit(f"pip could not install {MUTMUT}")

    entry = cache.root() / f"mutmut-{cache.fingerprint(MUTMUT, sys.version)}"
    return cache.folder(entry, install) / "bin" / "python"


def mutmut_mutants(original: str) -> Iterator[Mutant]:
    """All that mutmut makes. Its own runner would drop those outside functions, such as in tables."""
    module, mutations, *_ = import_module("mutmut.mutation.file_mutation").create_mutations(TARGET, original)
    metadata = import_module("libcst.metadata")
    wrapper = metadata.MetadataWrapper(module, unsafe_skip_copy=True)
    spans = wrapper.resolve(metadata.WhitespaceInclusivePositionProvider)
    starts = line_starts(original)
    for mutation in mutations:
        span = spans[mutation.original_node]
        start, end = (starts[place.line] + place.column for place in (span.start, span.end))
        before, after = map(module.code_for_node, (mutation.original_node, mutation.mutated_node))
        if original[start:end].split() != before.split():
            sys.exit(f"a mutant on line {span.start.line} would be put in the wrong place")
        yield Mutant("mutmut", span.start.line, start, end, before, after)


def deletions(original: str) -> Iterator[Mutant]:
    """mutmut never removes a whole check, which is the likeliest omission: drop each raise and bare call."""
    starts = line_starts(original)
    for node in ast.walk(ast.parse(original)):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call | ast.Await)
        if isinstance(node, ast.stmt) and (is_call or isinstance(node, ast.Raise)):
            before = ast.get_source_segment(original, node) or ""
            start = original.index(before, starts[node.lineno])
            yield Mutant("deletion", node.lineno, start, start + len(before), before, "pass")


def line_starts(text: str) -> dict[int, int]:
    return dict(enumerate(accumulate((len(line) + 1 for line in text.split("\n")), initial=0), start=1))


# Judging them


def judge_all(original: str, mutants: list[Mutant]) -> dict[str, Counter[str]]:
    # Importing once here leaves each child only the dependents to import, from compiled files.
    sys.dont_write_bytecode = False
    tests = load_tests()
    order = sorted(tests, key=lambda name: not name.startswith("tests.rules."))
    for name in [name for name in sys.modules if name.partition(".")[0] in DEPENDENTS]:
        del sys.modules[name]
    gc.freeze()
    check_unchanged_passes(original, order)
    tallies: dict[str, Counter[str]] = {}
    for number, mutant in enumerate(mutants, start=1):
        verdict, killer = judge(mutant.source(original, mutant.after), order)
        tallies.setdefault(mutant.origin, Counter())[verdict] += 1
        if verdict == KILLED:  # its neighbours are likely to fail the same test
            order.sort(key=lambda name: name != killer)
        else:
            print(f"{TARGET}:{mutant.line}: {verdict}", *diff(original, mutant), sep="\n", flush=True)
        if number % 250 == 0:
            print(f"{number} of {len(mutants)} mutants judged", file=sys.stderr)
    check_unchanged_passes(original, order)  # or some test fails for its place in the order
    return tallies


def check_unchanged_passes(original: str, order: list[str]) -> None:
    verdict, test = judge(original, order)
    if verdict != SURVIVED:
        sys.exit(
            f"test_contract fails on the unchanged {TARGET}, so no kill can be trusted: {test or verdict}"
        )


def judge(source: str, order: list[str]) -> tuple[str, str]:
    """The verdict on `source` as the target, and the test that killed it. It runs in a forked child."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            # CPU time, unlike the clock, does not run out sooner on a busy machine.
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
            signal.alarm(10 * CPU_SECONDS)
            sys.addaudithook(forbid_network)
            sys.stdin, sys.stderr = io.StringIO(), io.StringIO()  # one mutant starts the command line
            os.write(writing, json.dumps(run_tests(source, order)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        said = pipe.read()
    os.waitpid(child, 0)
    verdict, killer = json.loads(said) if said else (HUNG, "")
    return verdict, killer


def forbid_network(event: str, arguments: object) -> None:
    """A mutant may lose its scripted transport or its address, and must not reach a real server then."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("a mutant tried to use the network")


def run_tests(source: str, order: list[str]) -> tuple[str, str]:
    try:
        target = sys.modules["adapters"] = ModuleType("adapters")
        exec(compile(source, TARGET, "exec"), vars(target))
        tests = load_tests()
    except BaseException:  # a mutant of the __main__ guard exits
        return UNLOADABLE, ""
    outcome = unittest.TestResult()
    outcome.failfast = True
    unittest.TestSuite(tests[name] for name in order).run(outcome)
    for test, _ in outcome.failures + outcome.errors:
        return KILLED, test.id().partition(" ")[0]  # a subtest's id goes on with its parameters
    return SURVIVED, ""


def load_tests() -> dict[str, unittest.TestCase]:
    suite = unittest.defaultTestLoader.loadTestsFromModule(import_module("test_contract"))
    return {test.id(): test for test in flattened(suite) if not test.id().endswith(LEFT_OUT)}


def flattened(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flattened(test) if isinstance(test, unittest.TestSuite) else [test]


# Reporting


def diff(original: str, mutant: Mutant) -> list[str]:
    before, after = (mutant.source(original, text).splitlines() for text in (mutant.before, mutant.after))
    changed = list(difflib.unified_diff(before, after, n=0))[2:]
    return [f"  {line[0]} {line[1:].strip()}" for line in changed if not line.startswith("@@")]


def report(tallies: dict[str, Counter[str]]) -> int:
    """A mutant that cannot be imported says nothing about the tests, so it is no part of the share."""
    shares = []
    for origin, tally in tallies.items():
        judged = tally.total() - tally[UNLOADABLE]
        shares.append(tally[KILLED] / judged if judged else 0)
        counts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in (KILLED, SURVIVED, HUNG, UNLOADABLE))
        print(f"{origin}: {tally.total()} mutants: {counts}; {shares[-1]:.1%} of {judged} killed")
    return 1 if min(shares) < LEAST_SHARE_KILLED else 0


if __name__ == "__main__":
    sys.exit(main())
