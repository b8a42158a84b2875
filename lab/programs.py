"""Find or install the server programs."""

import re
import shutil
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


def _from_conda_forge(package: str, version: str, executable: str, advice: str) -> Program:
    prefix = cache.root() / "programs" / f"{package}-{version}"
    # A conda prefix cannot be moved into place, so a marker says that it is whole.
    marker = prefix / "installed"
    with cache.locked(prefix):
        if not marker.exists():
            micromamba = shutil.which("micromamba")
            if micromamba is None:
                raise LabError(f"found no {executable} to run: {advice}, then run again")
            say(f"installing {package} {version} from conda-forge")
            shutil.rmtree(prefix, ignore_errors=True)
            create = [micromamba, "create", "--yes", "--prefix", str(prefix)]
            source = ["--override-channels", "--channel", "conda-forge", f"{package}=={version}=cpu*"]
            processes.run_step(f"install {package} {version} from conda-forge", [*create, *source])
            marker.touch()
    return Program(prefix / "bin" / executable, prefix.name)
