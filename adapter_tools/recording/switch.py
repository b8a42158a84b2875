"""One line for a test that records when it is asked to, and replays otherwise."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..files import StrPath
from .recorder import Recorder
from .replay import Replay

_LONGEST_NAME = 80


def recorded(path: StrPath) -> Recorder | Replay:
    """For a `with`: a transport that records to `path` if ADAPTER_RECORD=1, and otherwise replays it."""
    switch = os.environ.get("ADAPTER_RECORD", "").strip().lower()
    if switch in ("1", "true", "yes", "on"):
        return Recorder(path)
    if switch not in ("", "0", "false", "no", "off"):
        raise ValueError(f"ADAPTER_RECORD: expected 1 or 0, not {switch!r}")
    if not Path(path).exists():
        raise FileNotFoundError(
            f"there is no {path}; to record it, run this once with ADAPTER_RECORD=1 and the server up"
        )
    return Replay(path)


@contextmanager
def recorded_test(request: Any) -> Iterator[Recorder | Replay]:
    """`recorded`, for a pytest fixture's `request`: a file for each test, written only if the test passes."""
    if request.scope != "function":
        raise ValueError("recorded_test needs a fixture of function scope; use recorded(path) for others")
    path = request.path.parent / "traffic" / request.path.stem / _file_name(request.node)
    plugins, outcome = request.config.pluginmanager, _Outcome()
    with suppress(_NotPassed), recorded(path) as transport:
        plugins.register(outcome)
        try:
            yield transport
        finally:
            plugins.unregister(outcome)
        if outcome.failed or not outcome.passed:
            raise _NotPassed


class _NotPassed(Exception):
    """Stands for the exception that pytest does not raise into a fixture."""


class _Outcome:
    """A pytest plugin for the length of one test. After Ctrl-C it has heard nothing."""

    passed = failed = False

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.failed |= report.failed
        if report.when == "call" and not hasattr(report, "context"):  # a subtest's has one
            self.passed = report.passed


def _file_name(test: Any) -> str:
    _module, *names = (node.name for node in test.listchain() if node.path == test.path)
    name = ".".join(names)
    plain = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:_LONGEST_NAME].rstrip("-")
    if plain != name:  # so that ids stay apart, even those that differ only in case
        plain += "-" + sha256(name.encode("utf-8", "backslashreplace")).hexdigest()[:8]
    return f"{plain}.json"
