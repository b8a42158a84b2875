"""Start a server that is a Python package, as a context manager.

The lab installs LiteLLM. The others run in ADAPTER_LAB_PYTHON, where the user has installed them.
"""

import json
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lab import download, models, processes, programs
from lab.processes import Server

MODEL = "smollm2-135m"
#: The same Ollama model through LiteLLM's two other providers, which each lose something.
BY_GENERATE, BY_V1 = f"{MODEL}-generate", f"{MODEL}-v1"
VLLM_WINDOW = 1536
_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "no_proxy": "*",
    "NO_PROXY": "*",
}
# Each of these is a list that it would download at its start.
_LITELLM_LISTS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_VLLM_SETTINGS = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": processes.LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1",  # minilm has 512 positions, though its settings say 256
    "TORCH_COMPILE_DISABLE": "1",
}
VLLM_FLAGS = (
    *("--model", MODEL, "--max-model-len", str(VLLM_WINDOW), "--chat-template", models.JINJA_TEMPLATE),
    *("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"),
    # This tokenizer has no one token for the end of thinking, which a schema would otherwise wait for.
    *("--structured-outputs-config", '{"enable_in_reasoning": true}'),
)
VLLM_EMBEDDING_FLAGS = ("--model", models.EMBEDDING_MODEL, "--runner", "pooling", "--max-model-len", "512")


@contextmanager
def litellm(ollama_url: str) -> Iterator[tuple[Server, str]]:
    """The proxy in front of a lab's Ollama, and the key that it wants."""
    routes = {name: (f"ollama_chat/{name}", ollama_url) for name in (*models.WEIGHTS, *models.VARIANTS)}
    routes[BY_GENERATE] = f"ollama/{MODEL}", ollama_url
    routes[BY_V1] = f"openai/{MODEL}", f"{ollama_url}/v1"
    routes[models.EMBEDDING_MODEL] = f"ollama/{models.EMBEDDING_MODEL}", ollama_url
    listed = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": url, "api_key": "none"}}
        for name, (model, url) in routes.items()
    ]
    key = f"sk-{secrets.token_hex(32)}"
    env = {"LITELLM_MASTER_KEY": key, **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_LISTS}}
    command = [str(programs.litellm().path), "--config", "config.yaml", "--telemetry", "False"]
    with TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps({"model_list": listed}))  # JSON is YAML
        with _serving(command, "/health/liveliness", Path(folder), env) as server:
            yield server, key


@contextmanager
def vllm(*flags: str) -> Iterator[Server]:
    command = [programs.users_python("vllm"), "-m", "vllm.entrypoints.openai.api_server", *flags]
    command += ["--dtype", "float32", "--max-num-seqs", "4", "--enforce-eager"]
    with _weights_by_name() as folder, _serving(command, "/health", folder, _VLLM_SETTINGS) as server:
        yield server


@contextmanager
def transformers() -> Iterator[Server]:
    command = [programs.users_python("transformers"), "-m", "transformers.cli.transformers", "serve"]
    command += [MODEL, "--device", "cpu", "--dtype", "float32"]
    with _weights_by_name() as folder, _serving(command, "/health", folder, {}) as server:
        yield server


def llama_cpp_python() -> AbstractContextManager[Server]:
    command = [programs.users_python("llama_cpp"), "-m", "llama_cpp.server", "--model", f"{MODEL}.gguf"]
    command += ["--model_alias", MODEL, "--n_ctx", "1024", "--n_threads", "1", "--n_threads_batch", "1"]
    return _serving(command, "/v1/models", models.gguf_folder(programs.pinned_ollama()), {})


@contextmanager
def _weights_by_name() -> Iterator[Path]:
    """A folder in which a model's path is its name, so that no machine path shows in a reply."""
    with TemporaryDirectory() as folder:
        Path(folder, MODEL).symlink_to(download.fetch(models.WEIGHTS[MODEL]))
        Path(folder, models.EMBEDDING_MODEL).symlink_to(download.fetch(download.MINILM))
        shutil.copy(models.TEMPLATES / models.JINJA_TEMPLATE, folder)
        yield Path(folder)


def _serving(
    command: Sequence[str], health: str, folder: Path, env: Mapping[str, str]
) -> AbstractContextManager[Server]:
    port = processes.free_port()
    command = [*command, "--host", processes.LOOPBACK, "--port", str(port)]
    return processes.serving(command, port=port, health=health, folder=folder, env={**_OFFLINE, **env})
