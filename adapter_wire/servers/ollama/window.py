"""The context window that Ollama gave one call, as that call's own look-ups show it."""

from __future__ import annotations

from contextlib import suppress

from ...driver import Plan
from ...faults import Fault
from ...features import SMALLEST_WINDOW, Settings
from ..base import CachedModel, Identity, now
from ..site import Site
from .lookups import describe, loaded_windows

_UNLOAD_AT_ONCE = (0, "0", "0s", "0m", "0h")


class Window:
    """A window is set by the request or the model. Otherwise it is a default that only /api/ps shows.

    That shows what is loaded when it is asked: perhaps nothing, or the size that another caller wanted.
    """

    def __init__(self, site: Site, cached: CachedModel, model: str, settings: Settings) -> None:
        self.cached = cached
        self._site = site
        self._model = model
        self._settings = settings
        self._seen_before: int | None = None

    @property
    def configured(self) -> int | None:
        return self.cached.info.configured_window(self._settings.context_tokens)

    @property
    def expected(self) -> int | None:
        """Good for choosing what to ask. It proves nothing, as it may come from an earlier call."""
        return self.configured or self.cached.default_window

    def prepare(self) -> Plan[None]:
        """Read the default now, if the model will be gone by the time that it has answered."""
        is_fleeting = self.cached.is_fleeting or self._settings.keep_alive in _UNLOAD_AT_ONCE
        if is_fleeting and not self.configured:
            with suppress(Fault):
                self._seen_before = yield from self._load_default("10s")

    def find(self, used: int = 0) -> Plan[int | None]:
        """The window of a request that has just been answered, in which it `used` that many tokens."""
        if self._seen_before:
            return self._seen_before
        with suppress(Fault):  # the call itself stands, and its evidence will say what went unchecked
            asked_at, shown = now(), (yield from self._shown())
            if shown is not None and self.expected and shown != {self.expected}:
                yield from self._notice_replacement()
            size = self.configured or (yield from self._default(shown, used))
            if shown == {size} == {self.expected}:
                self.cached.window_seen_at = asked_at
            return size
        return self.configured

    def _default(self, shown: set[int | None] | None, used: int) -> Plan[int | None]:
        cached = self.cached
        if shown is None or None in shown or cached.hides_window:
            return None
        if not shown:
            size = (yield from self._load_default("10s")) if cached.info.digest else None
            cached.is_fleeting, cached.hides_window = size is not None, size is None
            return size
        smallest = min(size for size in (*shown, cached.default_window) if size)
        if shown == {cached.default_window} or used <= min(smallest, SMALLEST_WINDOW):
            cached.default_window = smallest
            return smallest
        # It may be another caller's size. Loading with no options gives the default, at no cost if it is not.
        return (yield from self._load_default(self._settings.keep_alive)) or smallest

    def _load_default(self, keep_alive: float | str | None) -> Plan[int | None]:
        load: dict[str, object] = {"model": self._model, "messages": []}
        if keep_alive is not None:
            load["keep_alive"] = keep_alive
        yield self._site.request(f"{self._site.root}/api/chat", load, "load", "check")
        self.cached.default_window = min(filter(None, (yield from self._shown()) or ()), default=None)
        return self.cached.default_window

    def _shown(self) -> Plan[set[int | None] | None]:
        subject = f"{self._model} {self._settings.context_tokens or ''}"
        return loaded_windows(
            (yield from self._site.look_up("/api/ps", subject=subject)), self._model, self.cached.info
        )

    def _notice_replacement(self) -> Plan[None]:
        old, asked_at = self.cached, now()
        info = yield from describe(self._site, self._model, old.info)
        if info != old.info and info.exists:
            old.expire()
            self.cached = CachedModel(Identity(old.profile, old.version), info, asked_at)
