"""The lab's cache folder: entries appear whole or not at all, and never change afterwards."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lab import say


def root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ADAPTER_LAB_CACHE") or user_cache / "model-adapters-lab").absolute()


def fingerprint(*inputs: object) -> str:
    """Name an entry after what it is made from, so that a changed input makes a new entry."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


@contextmanager
def locked(entry: Path) -> Iterator[None]:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{entry}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another lab to finish {entry.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def folder(entry: Path, fill: Callable[[Path], None]) -> Path:
    """Return `entry`, after having `fill` make its contents if it is missing."""
    if entry.exists():
        return entry
    with locked(entry):
        if not entry.exists():
            draft = Path(f"{entry}.draft")
            shutil.rmtree(draft, ignore_errors=True)  # left by a lab that was killed
            draft.mkdir()
            try:
                fill(draft)
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return entry
