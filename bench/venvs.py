"""A virtual environment for each client, in a cache folder outside the checkout."""

import compileall
import os
import subprocess
import sys
import venv
from importlib.metadata import distributions
from pathlib import Path

from bench import BenchError, say
from bench.clients import CLIENTS, EXTRAS
from lab import cache

CHECKOUT = Path(__file__).resolve().parent.parent
_INSTALL_SECONDS = 900
_NO_CALLING_HOME = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise it loads any .env file above its folder
}


def cache_root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ADAPTER_BENCH_CACHE") or user_cache / "model-adapters-bench").absolute()


def python_of(client: str) -> str:
    """The client's interpreter. This library and the floors get an empty environment, to start alike."""
    return str(_folder(client) / "bin" / "python")


def environment(url: str) -> dict[str, str]:
    """Nothing is inherited, so that no key, proxy or Python setting of the caller's reaches a client."""
    return _NO_CALLING_HOME | {
        "HOME": str(cache_root()),
        "LANG": "C.UTF-8",
        "OLLAMA_API_BASE": url,  # where litellm sends the look-ups that ignore its api_base
        "PATH": os.defpath,
        "PYTHONPATH": str(CHECKOUT),
        "PYTHONSAFEPATH": "1",
        "PYTHONUNBUFFERED": "1",
    }


def compile_checkout() -> None:
    """pip compiles the peers, so this library starts from bytecode too."""
    for folder in ("", "adapter_schema", "adapter_wire", "adapter_tools"):
        compileall.compile_dir(CHECKOUT / folder, maxlevels=None if folder else 0, quiet=1)


def version_of(client: str) -> str:
    """The installed peer, with the SDKs that it brought along."""
    folders = [str(folder) for folder in _folder(client).glob("lib/*/site-packages")]
    installed = {each.name: each.version for each in distributions(path=folders)}
    if client == EXTRAS:
        return ", ".join(f"{name} {installed[name]}" for name in ("pydantic", "opentelemetry-sdk"))
    own = next(name for name in installed if name in (client, f"{client}-sdk"))
    brought = [f"{name} {installed[name]}" for name in CLIENTS if name in installed and name != own]
    return f"{own} {installed[own]}" + (f" (on {', '.join(brought)})" if brought else "")


def _folder(client: str) -> Path:
    requirement = CLIENTS[client].requirement

    def fill(draft: Path) -> None:
        venv.create(draft, symlinks=True)
        if requirement:
            say(f"installing {requirement}")
            pip = [sys.executable, "-m", "pip", "--python", str(draft / "bin" / "python")]
            command = [*pip, "install", "--quiet", "--compile", *requirement.split()]
            done = subprocess.run(command, capture_output=True, text=True, timeout=_INSTALL_SECONDS)
            if done.returncode:
                raise BenchError(f"pip could not install {requirement}:\n{done.stderr[-2000:]}")

    name = f"{client if requirement else 'empty'}-{cache.fingerprint(requirement, sys.version)}"
    return cache.folder(cache_root() / "venvs" / name, fill)
