"""The mutants of a file. Run as a module, it lists mutmut's, in the environment that has mutmut."""

import ast
import difflib
import json
import subprocess
import sys
import venv
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from lab import cache

MUTMUT = "mutmut==3.10.0"


class Mutant(NamedTuple):
    origin: str
    path: str
    line: int
    start: int
    end: int
    before: str
    after: str

    def source(self) -> str:
        return self._with(self.after)

    def diff(self) -> list[str]:
        before, after = (self._with(text).splitlines() for text in (self.before, self.after))
        changed = list(difflib.unified_diff(before, after, n=0))[2:]
        return [f"  {line[0]} {line[1:].strip()}" for line in changed if not line.startswith("@@")]

    def _with(self, text: str) -> str:
        original = Path(self.path).read_text("utf-8")
        return original[: self.start] + text + original[self.end :]


def mutants_of(paths: Sequence[str]) -> list[Mutant]:
    Path("setup.cfg").write_text("[mutmut]\nsource_paths=.\n")
    listed = json.loads(subprocess.check_output([_python_with_mutmut(), "-m", __name__, *paths]))
    return [*(Mutant(*fields) for fields in listed), *(each for path in paths for each in _deletions(path))]


def _python_with_mutmut() -> Path:
    def install(draft: Path) -> None:
        venv.create(draft, symlinks=True, with_pip=True)
        if subprocess.call([draft / "bin" / "python", "-m", "pip", "install", "--quiet", MUTMUT]):
            sys.exit(f"pip could not install {MUTMUT}")

    entry = cache.root() / f"mutmut-{cache.fingerprint(MUTMUT, sys.version)}"
    return cache.folder(entry, install) / "bin" / "python"


def _by_mutmut(path: str) -> Iterator[Mutant]:
    """All that mutmut makes. Its own runner would drop those outside functions, such as in tables."""
    original = Path(path).read_text("utf-8")
    module, mutations, *_ = import_module("mutmut.mutation.file_mutation").create_mutations(path, original)
    metadata = import_module("libcst.metadata")
    wrapper = metadata.MetadataWrapper(module, unsafe_skip_copy=True)
    spans = wrapper.resolve(metadata.WhitespaceInclusivePositionProvider)
    starts = _line_starts(original)
    for mutation in mutations:
        span = spans[mutation.original_node]
        start, end = (starts[place.line] + place.column for place in (span.start, span.end))
        before, after = map(module.code_for_node, (mutation.original_node, mutation.mutated_node))
        if original[start:end].split() != before.split():
            sys.exit(f"a mutant at {path}:{span.start.line} would be put in the wrong place")
        yield Mutant("mutmut", path, span.start.line, start, end, before, after)


def _deletions(path: str) -> Iterator[Mutant]:
    """mutmut never removes a whole check, which is the likeliest omission: drop each raise and bare call."""
    original = Path(path).read_text("utf-8")
    starts = _line_starts(original)
    for node in ast.walk(ast.parse(original)):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call | ast.Await | ast.YieldFrom)
        if isinstance(node, ast.stmt) and (is_call or isinstance(node, ast.Raise)):
            before = ast.get_source_segment(original, node) or ""
            start = original.index(before, starts[node.lineno])
            yield Mutant("deletion", path, node.lineno, start, start + len(before), before, "pass")


def _line_starts(text: str) -> dict[int, int]:
    return dict(enumerate(accumulate((len(line) + 1 for line in text.split("\n")), initial=0), start=1))


if __name__ == "__main__":
    json.dump([each for path in sys.argv[1:] for each in _by_mutmut(path)], sys.stdout)
