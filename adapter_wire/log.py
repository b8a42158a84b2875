"""The `adapters` logger, without the cost of importing `logging` in a program that never logs."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger

_INFO = 20


def call_logger() -> Logger | None:
    """The logger, if anything would listen to it."""
    if "logging" in sys.modules and (logger := _logger()).isEnabledFor(_INFO):
        return logger
    return None


@cache
def _logger() -> Logger:
    import logging

    return logging.getLogger("adapters")
