"""Taking a stop string out of a reply, for a server that stops there but leaves it in."""

from __future__ import annotations

from collections.abc import Sequence


class StopCutter:
    """Passes text on as far as the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self._has_stopped = False

    def take(self, piece: str) -> str:
        if self._has_stopped:
            return ""
        text = self._held + piece
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self._held, self._has_stopped = "", True
            return text[: min(found)]
        starts = range(max(len(text) - max(map(len, self._stops)), 0), len(text))
        safe = next(
            (at for at in starts if any(stop.startswith(text[at:]) for stop in self._stops)), len(text)
        )
        self._held = text[safe:]
        return text[:safe]

    def rest(self) -> str:
        """What was held back in vain, once the reply has ended."""
        return self._held
