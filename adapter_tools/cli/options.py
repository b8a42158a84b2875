"""The options that every command shares, and the adapter and model that they lead to."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from adapter_wire.servers.identify import backend_of, profile_of
from adapters import ADAPTERS, Adapter, AdapterError, settings_from_env

PREFERRED_MODEL = "gemma4:e2b"
RECORDING = "wire-record.json"
REPORT = "contract-report.json"


def add_server_options(parser: ArgumentParser, several_apis: bool = False) -> None:
    group = parser.add_argument_group("server")
    default = "all that the server has; may be repeated" if several_apis else "$ADAPTER_API, else the first"
    group.add_argument(
        "--api",
        choices=list(ADAPTERS),
        metavar="API",
        action="append" if several_apis else "store",
        help=f"{', '.join(ADAPTERS)} (default: {default})",
    )
    group.add_argument(
        "--base-url", metavar="URL", help="default: $ADAPTER_BASE_URL, $OLLAMA_HOST, else 127.0.0.1:11434"
    )
    group.add_argument(
        "--allow-remote", action="store_true", default=None, help="allow a host that is not local"
    )
    group.add_argument("--server", metavar="PROFILE", help="name the kind of server instead of asking it")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="default: 300")


def settings_of(arguments: Namespace) -> dict[str, Any]:
    """An adapter's keyword arguments: the options given, over the environment's."""
    given = {name: getattr(arguments, name) for name in ("base_url", "allow_remote", "server", "timeout")}
    return settings_from_env() | {name: value for name, value in given.items() if value is not None}


def choose_model(adapter: Adapter) -> str:
    """$ADAPTER_MODEL, else the preferred model, else the only one that can chat."""
    if named := os.environ.get("ADAPTER_MODEL", "").strip():
        return named
    names = adapter.models()
    if PREFERRED_MODEL in names:
        return PREFERRED_MODEL
    lack = f"chat model; on Ollama, run `ollama pull {PREFERRED_MODEL}`"
    return _only(_models_that("chat", adapter, names), "ADAPTER_MODEL", lack)


def choose_embedding_model(adapter: Adapter) -> str:
    """$ADAPTER_EMBED_MODEL, else the only one that can embed."""
    if named := os.environ.get("ADAPTER_EMBED_MODEL", "").strip():
        return named
    return _only(_models_that("embed", adapter, adapter.models()), "ADAPTER_EMBED_MODEL", "embedding model")


def _only(choices: Sequence[str], variable: str, lack: str) -> str:
    if len(choices) == 1:
        return choices[0]
    if choices:
        raise ValueError(f"choose a model with --model or {variable}: {', '.join(choices)}")
    raise AdapterError("model_not_found", f"the server has no {lack}")


def describes_without_loading(adapter: Adapter) -> bool:
    """Whether every model can be asked about. A router would load each one."""
    return backend_of(profile_of(adapter.server(), None)).tells_chat_models


def _models_that(ability: str, adapter: Adapter, names: Sequence[str]) -> list[str]:
    if not names or not describes_without_loading(adapter):
        return list(names)
    return [name for name in names if adapter.capabilities(name)[ability] != "unsupported"]
