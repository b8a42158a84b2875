"""One line for a test that records when it is asked to, and replays otherwise."""

from __future__ import annotations

import os
from pathlib import Path

from ..files import StrPath
from .recorder import Recorder
from .replay import Replay


def recorded(path: StrPath) -> Recorder | Replay:
    """For a `with`: a transport that records to `path` if ADAPTER_RECORD=1, and otherwise replays it."""
    switch = os.environ.get("ADAPTER_RECORD", "").strip().lower()
    if switch in ("1", "true", "yes", "on"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return Recorder(path)
    if switch not in ("", "0", "false", "no", "off"):
        raise ValueError(f"ADAPTER_RECORD: expected 1 or 0, not {switch!r}")
    if not Path(path).exists():
        raise FileNotFoundError(
            f"there is no {path}; to record it, run this once with ADAPTER_RECORD=1 and the server up"
        )
    return Replay(path)
