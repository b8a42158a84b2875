"""Run tests on one mutant at a time, each in a forked child that imports the project afresh."""

import ast
import gc
import io
import json
import os
import resource
import signal
import socket
import sys
import threading
import time
import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from unittest import mock
from weakref import WeakSet

from .making import Mutant

KILLED, SURVIVED, HUNG, UNLOADABLE = "killed", "survived", "hung or crashed", "not importable"
# Limits for one test. CPU time, unlike the clock, does not run out sooner on a busy machine.
CPU_SECONDS, CLOCK_SECONDS = 20, 90
MEMORY = 4 * 2**30
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Judge:
    """Making one runs each test on the unchanged code, to learn which functions it calls."""

    def __init__(self, modules: Sequence[str]) -> None:
        # Importing once here leaves each child only the project to import, from compiled files.
        sys.dont_write_bytecode = False
        before = set(sys.modules)
        loaded = unittest.defaultTestLoader.loadTestsFromNames(modules)
        names = list(dict.fromkeys(test.id() for test in _flattened(loaded)))
        for name in set(sys.modules) - before:
            if str(getattr(sys.modules[name], "__file__", "")).startswith(os.getcwd()):
                del sys.modules[name]
        gc.freeze()
        surveys = {name: _in_child(partial(_survey, name)) for name in names}
        #: Tests that start a process, which would not have the mutant, or dial what they did not start.
        self.left_out = [name for name, survey in surveys.items() if survey and survey["is_outside"]]
        usable = {name: survey for name, survey in surveys.items() if name not in self.left_out}
        if failing := [name for name, survey in usable.items() if not (survey and survey["passed"])]:
            sys.exit(f"these fail on the unchanged code, so no kill can be trusted: {', '.join(failing)}")
        self.tests = sorted(usable, key=lambda name: usable[name]["seconds"])
        self._calls = {name: set(survey["calls"]) for name, survey in usable.items()}
        self._killers: dict[str, list[str]] = {}

    def verdict(self, mutant: Mutant) -> str:
        place = _function_around(mutant)
        reaching = [name for name in self.tests if place is None or place in self._calls[name]]
        killers = self._killers.setdefault(place or mutant.path, [])  # neighbours tend to fail the same test
        verdict, passed = _run(mutant, order := list(dict.fromkeys([*killers, *reaching])))
        # A busy machine or an earlier test can fail a test too, so a kill has to happen again, alone.
        while verdict == KILLED and _run(mutant, [order[passed]])[0] != KILLED:
            verdict, passed = _run(mutant, order := order[passed + 1 :])
        if verdict == KILLED:
            killers.insert(0, order[passed])
        return verdict


def _function_around(mutant: Mutant) -> str | None:
    """The outermost function whose body has the mutant, named as in a survey."""
    for node in _functions(mutant.path):
        if node.body[0].lineno <= mutant.line <= (node.end_lineno or 0):
            return f"{mutant.path}:{min(each.lineno for each in (node, *node.decorator_list))}"
    return None


@cache
def _functions(path: str) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    nodes = ast.walk(ast.parse(Path(path).read_bytes()))
    return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]


def _flattened(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from _flattened(test) if isinstance(test, unittest.TestSuite) else [test]


def _run(mutant: Mutant, names: Sequence[str]) -> tuple[str, int]:
    """The verdict, and how many tests passed before it."""
    verdict, passed = _in_child(partial(_try_mutant, mutant, names)) or (HUNG, 0)
    return verdict, passed


def _in_child(work: Callable[[], object]) -> Any:
    """What `work` returns, or None if its process died."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
            sys.stdin, sys.stdout, sys.stderr = io.StringIO(), io.StringIO(), io.StringIO()
            with open(writing, "w") as pipe:
                json.dump(work(), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        said = pipe.read()
    os.waitpid(child, 0)
    return json.loads(said or "null")


# The rest runs in a child.


class _Fence:
    """A mutant may lose its scripted transport or its address, and must not reach a real server then."""

    def __init__(self) -> None:
        self.was_touched = False
        self._bound: WeakSet[socket.socket] = WeakSet()
        sys.addaudithook(self._check)

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.bind":
            self._bound.add(arguments[0])
        elif (
            event in ("subprocess.Popen", "os.fork", "os.posix_spawn")
            or (event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0] not in _LOOPBACK)
            or (event == "socket.connect" and not self._is_own(*arguments[1][:2]))
        ):
            self.was_touched = True
            raise RuntimeError("a mutant may use only the sockets that its own process has bound")

    def _is_own(self, host: str, port: int) -> bool:
        bound = [sock.getsockname()[:2] for sock in list(self._bound) if sock.fileno() >= 0]
        return host in _LOOPBACK and (host.replace("localhost", "127.0.0.1"), port) in bound


def _load(name: str) -> unittest.TestCase:
    module, case, method = name.rsplit(".", 2)
    test: unittest.TestCase = getattr(import_module(module), case)(method)
    return test


def _start_limits() -> None:
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(CLOCK_SECONDS)


def _passes(test: unittest.TestCase) -> bool:
    _start_limits()
    outcome = unittest.TestResult()
    outcome.failfast = True
    return unittest.TestSuite([test]).run(outcome).wasSuccessful()


def _survey(name: str) -> dict[str, object]:
    fence, root = _Fence(), os.getcwd() + os.sep
    called: set[CodeType] = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        called.add(frame.f_code)

    threading.settrace(note)
    sys.settrace(note)  # from before the imports, since they call functions too
    test, started = _load(name), time.monotonic()
    passed = _passes(test)
    sys.settrace(None)
    ours = [code for code in list(called) if code.co_filename.startswith(root)]
    return {
        "passed": passed,
        "is_outside": fence.was_touched,
        "seconds": time.monotonic() - started,
        "calls": [f"{code.co_filename.removeprefix(root)}:{code.co_firstlineno}" for code in ours],
    }


def _try_mutant(mutant: Mutant, names: Sequence[str]) -> tuple[str, int]:
    target, unchanged = os.path.abspath(mutant.path), SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        is_target = loader.path == target
        return compile(mutant.source(), target, "exec") if is_target else unchanged(loader, name)

    _Fence()
    _start_limits()
    mock.patch.object(SourceFileLoader, "get_code", get_code).start()
    for passed, name in enumerate(names):
        test = None
        with suppress(BaseException):  # a mutant of the __main__ guard exits
            test = _load(name)
        if test is None:
            return UNLOADABLE, passed
        if not _passes(test):
            return KILLED, passed
    return SURVIVED, len(names)
