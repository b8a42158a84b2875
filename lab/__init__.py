"""Real servers and small real models for tests and recordings. See docs/contributing/lab.md."""

import sys


class LabError(Exception):
    """A failure that one line explains."""


def say(message: str) -> None:
    """Speak on stderr, because stdout belongs to the command."""
    print(f"lab: {message}", file=sys.stderr, flush=True)
