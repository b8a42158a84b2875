"""The benchmarks. docs/contributing/benchmarks.md has the method."""

import sys


class BenchError(Exception):
    """A measurement that cannot be made or cannot be trusted."""


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)
