"""The file behind a recorder. Saving loses no other writer's calls, and changes no more than it must."""

from __future__ import annotations

import json
import os
import time
import warnings
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from .. import wire_file
from ..files import StrPath, locked, make_room, write_json
from ..wire_file import Entry, Recording
from .sameness import is_same, setting_of, with_old_entries


class Store:
    def __init__(self, path: StrPath) -> None:
        make_room(path)
        self._path = Path(path).absolute()  # a test may change the working folder before it ends
        self._stamp = self._stamp_now()
        #: Whether someone else has written the file since this recorder began.
        self._is_shared = False
        self._own_entries: set[str] = set()
        self.is_saved = False

    def save(self, environment: dict[str, Any], calls: list[Entry], lookups: list[Entry]) -> Recording:
        """`calls` are the rows and the unsent calls, in order. Returns them as they were stored."""
        with locked(self._path):
            old = self._read()
            self._is_shared |= self._stamp_now() not in (self._stamp, None)
            others = self._without_own(old) if self._is_shared and old else Recording({}, [], [], [])
            own = _numbered(environment, calls, lookups, first=len(others.rows) + len(others.unsent) + 1)
            if not (own.rows or own.lookups) and self._holds_more(old):
                warnings.warn(f"no request was made, so {self._path} was left as it was", stacklevel=4)
                return own
            if self._is_shared:
                self._check_mixable(old, own)
                rows, unsent, lookups = (
                    theirs + ours for theirs, ours in zip(others[1:], own[1:], strict=True)
                )
                _write(self._path, Recording(environment, rows, unsent, lookups))
            elif old and is_same(old, own):
                os.utime(self._path, ns=(now := time.time_ns(), now))  # so that another writer sees this one
                own = old
            else:
                _write(self._path, own := with_old_entries(old, own) if old else own)
            self._stamp, self.is_saved = self._stamp_now(), True
            self._own_entries = {json.dumps(entry) for section in own[1:] for entry in section}
        return own

    def _stamp_now(self) -> tuple[int, int, int] | None:
        if not self._path.is_file():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _read(self) -> Recording | None:
        with suppress(ValueError):
            return wire_file.load(self._path) if self._path.is_file() else None
        return None

    def _holds_more(self, old: Recording | None) -> bool:
        if old is None:
            return self._path.is_file() and self._path.stat().st_size > 0
        return bool(old.rows or old.lookups)

    def _without_own(self, old: Recording) -> Recording:
        sections = ([e for e in section if json.dumps(e) not in self._own_entries] for section in old[1:])
        return Recording(old.environment, *sections)

    def _check_mixable(self, old: Recording | None, own: Recording) -> None:
        """One environment speaks for every row, so rows from two servers cannot share a file."""
        if old is None or setting_of(old) != setting_of(own):
            aside = self._path.with_stem(f"{self._path.stem}-{os.urandom(4).hex()}")
            _write(aside, own)
            raise ValueError(
                f"something else was written to {self._path} during the recording, which is now in {aside}"
            )


def _numbered(environment: dict[str, Any], calls: list[Entry], lookups: list[Entry], first: int) -> Recording:
    named = [
        {"model": "", "adapter": "", "case": f"call-{number}"} | entry
        for number, entry in enumerate(calls, first)
    ]
    rows, unsent = ([entry for entry in named if ("status" in entry) is sent] for sent in (True, False))
    return Recording(environment, rows, unsent, lookups)


def _write(path: Path, recording: Recording) -> None:
    head = {"format_version": wire_file.FORMAT_VERSION, "recorded_on": date.today().isoformat()}
    write_json(path, head | recording._asdict())
