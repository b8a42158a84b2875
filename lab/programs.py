"""Find or install the server programs."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab import LabError, cache, processes, say

PINNED_OLLAMA = "0.24.0"
PINNED_LLAMA_CPP = "9222"
OLLAMA_NAME = re.compile(r"ollama(?:-(?P<version>\d+\.\d+\.\d+))?")
_GET_MICROMAMBA = "micromamba (https://mamba.readthedocs.io)"


@dataclass(frozen=True)
class Program:
    path: Path
    build: str  # differs between builds, because what a build converts may differ


def ollama_on_path() -> Program | None:
    found = shutil.which("ollama")
    if found is None:
        return None
    # `ollama --version` would call the user's own server, so the file's identity stands in for it.
    path = Path(found).absolute()
    status = path.stat()
    return Program(path, "ollama-" + cache.fingerprint(str(path), status.st_size, status.st_mtime_ns))


def pinned_ollama(version: str = PINNED_OLLAMA) -> Program:
    return _from_conda_forge("ollama", version, "ollama", f"install {_GET_MICROMAMBA}")


def default_ollama() -> Program:
    advice = f"install Ollama (https://ollama.com/download) or {_GET_MICROMAMBA}"
    return ollama_on_path() or _from_conda_forge("ollama", PINNED_OLLAMA, "ollama", advice)


def llama_server() -> Program:
    return _from_conda_forge("llama.cpp", PINNED_LLAMA_CPP, "llama-server", f"install {_GET_MICROMAMBA}")


def litellm() -> Program:
    pins = Path(__file__).with_name("litellm.txt")

    def install(prefix: Path) -> None:
        say("installing LiteLLM with pip")
        processes.run_step("make a virtual environment", [sys.executable, "-m", "venv", str(prefix)])
        # With every version given there is nothing to resolve, which would take pip many minutes.
        pip = [str(prefix / "bin/pip"), "install", "--no-deps", "--no-compile", "--requirement", str(pins)]
        processes.run_step("install LiteLLM", pip)

    return _installed(f"litellm-{cache.fingerprint(pins.read_text(), sys.version)}", "litellm", install)


def users_python(package: str) -> str:
    """The Python in which the user has installed `package`, which the lab never does."""
    python = os.path.abspath(shutil.which(os.environ.get("ADAPTER_LAB_PYTHON") or sys.executable) or "")
    finds = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    if not os.path.isfile(python) or subprocess.run([python, "-I", "-c", finds, package]).returncode:
        raise LabError(
            f"found no {package}: install it, and set ADAPTER_LAB_PYTHON to that Python "
            "(docs/contributing/lab.md)"
        )
    return python


def _from_conda_forge(package: str, version: str, executable: str, advice: str) -> Program:
    def install(prefix: Path) -> None:
        micromamba = shutil.which("micromamba")
        if micromamba is None:
            raise LabError(f"found no {executable} to run: {advice}, then run again")
        say(f"installing {package} {version} from conda-forge")
        create = [micromamba, "create", "--yes", "--prefix", str(prefix)]
        source = ["--override-channels", "--channel", "conda-forge", f"{package}=={version}=cpu*"]
        processes.run_step(f"install {package} {version} from conda-forge", [*create, *source])

    return _installed(f"{package}-{version}", executable, install)


def _installed(build: str, executable: str, install: Callable[[Path], None]) -> Program:
    prefix = cache.root() / "programs" / build
    # An environment cannot be moved into place, so a marker says that it is whole.
    marker = prefix / "installed"
    with cache.locked(prefix):
        if not marker.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix)
            marker.touch()
    return Program(prefix / "bin" / executable, build)
