"""Pass real traffic on, and write it to a file."""

from __future__ import annotations

import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakSet

from adapter_wire import __version__
from adapter_wire.faults import Fault
from adapter_wire.http.client import HttpTransport
from adapter_wire.profiles import hosted_at
from adapter_wire.transport import HttpRequest, Transport
from adapters import AdapterError

from .. import wire_file
from ..files import StrPath
from ..wire_file import Entry, Recording
from .sameness import without_repeats
from .store import Store
from .tape import NOT_REACHED, Tape


class Recorder:
    """Passes traffic on, and writes it to `path` when its `with` ends. A crash writes nothing."""

    replayable = True

    def __init__(self, path: StrPath, transport: Transport | None = None) -> None:
        self.path = path
        #: Keys for the rows recorded from now on, such as {"case": "checkout"}.
        self.labels: dict[str, Any] = {}
        self.environment: dict[str, Any] = {}
        self._store = Store(path)
        self._transport = transport or HttpTransport()
        # In order, each exchange's tape and each unsent call's entry. Appending is atomic, and a tape is
        # then written by its own caller alone.
        self._heard: list[Tape | Entry] = []
        # Each call's tape, by its body's identity and, for a wrapper that passes on a copy, by its body.
        self._calls: dict[int | bytes, Tape] = {}
        self._told: WeakSet[AdapterError] = WeakSet()
        self._earlier_failure = getattr(sys, "last_value", None)

    def open(self, request: HttpRequest, deadline: float) -> Tape:
        with self._new_tape(request) as tape:
            tape.begin(self._transport.open(request, deadline))
        return tape

    async def aopen(self, request: HttpRequest, deadline: float) -> Tape:
        with self._new_tape(request) as tape:
            tape.begin(await self._transport.aopen(request, deadline))
        return tape

    @contextmanager
    def _new_tape(self, request: HttpRequest) -> Iterator[Tape]:
        if request.feedback is not None:  # the adapter may know only a wrapper around this one
            request.feedback.heed(self)
            request.feedback.heed(self._transport)
        tape = Tape(request, dict(self.labels))
        self._heard.append(tape)
        if request.purpose == "call":
            self._calls[id(request.body)] = self._calls[request.body] = tape
        try:
            yield tape
        except Fault as fault:
            tape.fail(fault)
            raise

    def call_failed(self, api: str, model: str, request: HttpRequest | None, error: AdapterError) -> None:
        """Keep how a call ended. Its reply may look sound to anyone who does not know what was asked."""
        if error in self._told:  # by the adapter, and again by a wrapper
            return
        self._told.add(error)
        ending = wire_file.error_keys(error)
        if request is None:
            self._heard.append({"model": model, "adapter": api} | self.labels | ending)
        elif tape := self._calls.get(id(request.body)) or self._calls.get(request.body):
            tape.ending = ending

    def save(self) -> Recording:
        """Write the file, and return this recorder's own part of it."""
        heard = list(self._heard)
        addresses = {each.request.address for each in heard if isinstance(each, Tape)}
        calls: list[Entry] = []
        lookups: list[Entry] = []
        for each in heard:
            entry, is_call = each.entry() if isinstance(each, Tape) else (dict(each), True)
            for address in addresses if "message" in entry else ():  # the file does not name the host
                entry["message"] = entry["message"].replace(f"({address.url()}/", "(/")
            (calls if is_call else lookups).append(entry)
        environment = {"python": platform.python_version(), "platform": platform.system()}
        # No look-up shows a server that is known by its host, and a replay has another host.
        if hosted := {profile.name for each in addresses if (profile := hosted_at(each.host))}:
            environment["server"] = min(hosted)
        environment |= {"adapter_version": __version__} | self.environment
        return self._store.save(environment, calls, without_repeats(lookups))

    @property
    def is_saved(self) -> bool:
        """Whether the file holds this recorder's traffic. It does not if there was none to keep."""
        return self._store.is_saved

    def close(self) -> None:
        self._transport.close()

    async def aclose(self) -> None:
        await self._transport.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        # A call that failed is often the point of recording.
        if error is not None and (not isinstance(error, AdapterError) or error.reason in NOT_REACHED):
            return
        if self._ends_a_failed_test():
            return
        tapes = [each for each in self._heard if isinstance(each, Tape)]
        if tapes and not any(tape.reached_server for tape in tapes):
            # The application caught the error, so nothing else will say so.
            warnings.warn(f"no server was reached, so {self.path} was not written", stacklevel=2)
        else:
            self.save()

    def _ends_a_failed_test(self) -> bool:
        """pytest raises nothing into a fixture, but leaves the test's exception where a debugger looks."""
        failure = getattr(sys, "last_value", None)
        is_teardown = os.environ.get("PYTEST_CURRENT_TEST", "").endswith("(teardown)")
        return is_teardown and failure is not None and failure is not self._earlier_failure
