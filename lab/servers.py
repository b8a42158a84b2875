"""Start a real server with the lab's models, as a context manager.

with servers.ollama(env={"OLLAMA_MAX_QUEUE": "1"}) as server: ...
with servers.llama_server(*servers.MAIN_FLAGS, "--api-key", "test-key") as server: ...
"""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from lab import LabError, models, processes, programs, vision
from lab.processes import Server

_WEIGHTS = ("--model", "smollm2-135m.gguf")
MAIN_FLAGS = (
    *_WEIGHTS,
    *("--alias", "smollm2-135m", "--ctx-size", "2048", "--parallel", "1"),
    *("--jinja", "--chat-template-file", models.JINJA_TEMPLATE),
)
SMALL_FLAGS = (*_WEIGHTS, "--alias", "smollm2-135m-ctx256", "--ctx-size", "256", "--parallel", "1")
# Two slots allow two choices, and the embeddings endpoint needs its flag and a way to pool.
SLOTS_FLAGS = (
    *_WEIGHTS,
    *("--alias", "smollm2-135m-slots", "--ctx-size", "2048", "--parallel", "2"),
    *("--embeddings", "--pooling", "mean"),
)
# An embedding model reads a text in one batch, so the batch is as large as the window.
EMBEDDING_FLAGS = (
    *("--model", "minilm.gguf", "--alias", "minilm", "--embeddings", "--parallel", "1"),
    *("--ctx-size", "512", "--batch-size", "512", "--ubatch-size", "512"),
)
ROUTER_FLAGS = ("--models-dir", ".", "--ctx-size", "2048", "--parallel", "1")


def ollama(
    name: str | None = None, *, env: Mapping[str, str] | None = None
) -> AbstractContextManager[Server]:
    """Serve every model. `name` is as for --server; by default, the Ollama of the surrounding lab."""
    if name is None:
        surrounding = os.environ.get("ADAPTER_LAB", "")
        name = surrounding if programs.OLLAMA_NAME.fullmatch(surrounding) else "ollama"
    match = programs.OLLAMA_NAME.fullmatch(name)
    if match is None:
        raise LabError(f"{name!r} is not ollama or ollama-X.Y.Z")
    if match["version"]:
        # One version builds for all, so that every pinned version serves the same digests.
        program, builder = programs.pinned_ollama(match["version"]), programs.pinned_ollama()
    else:
        program = builder = programs.default_ollama()
    return models.serve_store(program, models.ollama_store(builder), env or {})


def llama_server(*flags: str, env: Mapping[str, str] | None = None) -> AbstractContextManager[Server]:
    """Run llama-server with `flags` in the folder of GGUF files, so that a model's path is its name."""
    return _llama_server_in(models.gguf_folder(programs.pinned_ollama()), *flags, env=env)


def ollama_with_vision() -> AbstractContextManager[Server]:
    program = programs.pinned_ollama()
    return models.serve_store(program, vision.ollama_store(program), {})


def llama_server_with_vision() -> AbstractContextManager[Server]:
    files = ("--model", vision.WEIGHTS_FILE, "--mmproj", vision.PROJECTOR_FILE, "--alias", vision.MODEL)
    settings = ("--ctx-size", "2048", "--parallel", "1", "--jinja", "--flash-attn", "off")  # faster on a CPU
    return _llama_server_in(vision.gguf_folder(), *files, *settings)


def _llama_server_in(
    folder: Path, *flags: str, env: Mapping[str, str] | None = None
) -> AbstractContextManager[Server]:
    port = processes.free_port()
    address = ("--host", processes.LOOPBACK, "--port", str(port))
    command = [str(programs.llama_server().path), *address, "--threads", "1", "--offline", *flags]
    return processes.serving(command, port=port, health="/health", folder=folder, env=env or {})
