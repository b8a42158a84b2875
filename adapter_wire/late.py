"""Late imports, which are for TLS, asyncio and the schema checker alone: each is heavy, and often unused."""

from __future__ import annotations

import os
from threading import RLock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

#: Held around every late import. A child forked in the middle of one would wait for that module for ever.
LOADING = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release
    )


def running_loop() -> AbstractEventLoop:
    with LOADING:
        import asyncio
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        advice = "under trio or another library, run the sync call in a worker thread"
        raise RuntimeError(f"async calls need asyncio, and no asyncio loop is running; {advice}") from None
