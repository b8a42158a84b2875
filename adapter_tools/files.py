"""Reading the JSON files that users bring, and writing ours so that a failure leaves the old one whole."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

if sys.platform != "win32":
    import fcntl

StrPath = str | os.PathLike[str]
#: For each kind of file: the key that marks it, and what to say when that is missing.
_KINDS = {"recording": ("rows", "it has no rows"), "manifest": ("manifests", "it has no manifests key")}


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


def check_kind(document: Any, kind: str, newest: int, path: StrPath) -> None:
    """Raise unless this is a "recording" or a "manifest", as asked, in a format that this release reads."""
    fields = document if isinstance(document, dict) else {}
    _check_format_version(fields, newest, path)
    key, lack = _KINDS[kind]
    if key not in fields:
        others = (f"it is a {other}" for other, (mark, _) in _KINDS.items() if mark in fields)
        raise ValueError(f"{path} is not a {kind}: {next(others, lack)}")


def _check_format_version(document: dict[str, Any], newest: int, path: StrPath) -> None:
    version = document.get("format_version", 1)
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} has a format_version that is not a number from 1: {version!r}")
    if version > newest:
        raise ValueError(f"{path} is in format {version}, and this release reads {newest}; upgrade it")


def json_bytes(document: object) -> bytes:
    # Bytes that were not UTF-8 are held as lone surrogates, which this writes as JSON escapes.
    return (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")


def check_writable(path: StrPath) -> None:
    """Fail now, not after the minutes of work whose result goes there."""
    target = Path(path)
    if target.is_dir() or not os.access(target.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")


def make_room(path: StrPath) -> None:
    """Make the folder of a file that is to be written, and check it as `check_writable` does."""
    with suppress(OSError):  # the check says so in better words
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)


def write_json(path: StrPath, document: object) -> None:
    check_writable(path)
    data = json_bytes(document)
    if Path(path).exists() and not Path(path).is_file():  # such as /dev/stdout, which must not be replaced
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    mode = target.stat().st_mode if target.exists() else None
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o666 if mode is None else 0o600)) as file:
            mode = mode or draft.stat().st_mode  # what the umask gives a new file
            draft.chmod(0o600)  # a crash may leave it behind
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: StrPath) -> Iterator[None]:
    """Keep other writers out between reading a file and replacing it, where the system can lock a folder."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):  # some network file systems have no such lock
                folder = os.open(Path(path).resolve().parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a forked child would hold it on
        yield
