"""Each section's latest result, kept in the cache folder with how it was got."""

import json
import os
import platform
import re
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from adapter_wire import __version__
from bench import venvs


class Result(NamedTuple):
    data: Any
    command: str
    seconds: float
    load: float
    day: str
    machine: str
    versions: list[str]


def stamped(data: Any, command: str, seconds: float, versions: Iterable[str]) -> Result:
    system = f"{platform.python_implementation()} {platform.python_version()}, {platform.system()}"
    machine = f"{system}, {os.cpu_count()} cores of {_processor()}"
    listed = [f"model-adapters {__version__}", *versions]
    return Result(data, command, seconds, os.getloadavg()[0], date.today().isoformat(), machine, listed)


def save(section: str, result: Result) -> None:
    _path(section).parent.mkdir(parents=True, exist_ok=True)
    _path(section).write_text(json.dumps(result._asdict(), indent=1))


def load(section: str) -> Result | None:
    return Result(**json.loads(_path(section).read_bytes())) if _path(section).exists() else None


def _path(section: str) -> Path:
    return venvs.cache_root() / "results" / f"{section}.json"


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    named = described.exists() and re.search(r"^model name\s*: (.+)", described.read_text(), re.MULTILINE)
    return named[1].strip() if named else platform.processor() or platform.machine()
