"""`adapters models`: one name a line, and on a terminal what the server declares about each."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from adapter_wire.features import UNKNOWN_MODEL, Feature, ModelInfo
from adapter_wire.redaction import one_line
from adapters import Adapter, AdapterError, from_env

from .options import add_server_options, describes_without_loading, settings_of
from .terminal import table


def add_arguments(parser: ArgumentParser) -> None:
    add_server_options(parser)


def run(arguments: Namespace) -> int:
    with from_env(arguments.api, **settings_of(arguments)) as adapter:
        names = sorted(adapter.models(), key=lambda name: (name.casefold(), name))
        if not names:
            print("the server has no models", file=sys.stderr)
        elif sys.stdout.isatty() and (len(names) == 1 or describes_without_loading(adapter)):
            print(_table({name: _declared(adapter, name) for name in names}))
        else:
            print("\n".join(map(one_line, names)))
    return 0


def _declared(adapter: Adapter, name: str) -> ModelInfo:
    try:
        return adapter.describe(name).info
    except AdapterError as error:  # one broken model must not hide the others
        if error.kind in ("connection", "timeout"):
            raise
        print(one_line(f"{name}: {error}"), file=sys.stderr)
        return UNKNOWN_MODEL


def _table(models: dict[str, ModelInfo]) -> str:
    rows = [[name, _size(info.size), _window(info), _abilities(info)] for name, info in models.items()]
    columns = zip(["model", "size", "window", "abilities"], *rows, strict=True)
    return table(list(zip(*(column for column in columns if any(column[1:])), strict=True)))


def _size(size: int | None) -> str:
    if not size:
        return ""
    return f"{size / 1e9:.1f} GB" if size >= 999.5e6 else f"{size / 1e6:.0f} MB"


def _window(info: ModelInfo) -> str:
    if window := info.configured_window():
        return str(window)
    return f"up to {info.trained_context}" if info.trained_context else ""


def _abilities(info: ModelInfo) -> str:
    return ", ".join(feature.value for feature in Feature if info.supports.get(feature))
