"""The context window that Ollama gave one call, as that call's own look-ups show it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ...apis import NATIVE
from ...driver import Plan
from ...faults import Fault
from ...features import SMALLEST_WINDOW, Settings
from ...json_text import dig, positive
from ..base import CachedModel, now
from ..site import Site
from .lookups import describe, loaded_windows

_UNLOAD_AT_ONCE = (0, "0", "0s", "0m", "0h")
_LONG_ENOUGH_TO_READ = "10s"


class Window:
    """A window is set by the request or the model. Otherwise it is a default that only /api/ps shows.

    That shows what is loaded when it is asked: perhaps nothing, or the size that another caller wanted.
    """

    def __init__(self, site: Site, cached: CachedModel, api: str, model: str, settings: Settings) -> None:
        self._site = site
        self._cached = cached
        self._model = model
        self._keep_alive = settings.keep_alive
        self._seen_before: int | None = None
        in_extra = positive(dig(settings.extra, "options", "num_ctx")) if api == NATIVE else None
        self.asked = settings.context_tokens or in_extra
        self.configured = cached.info.configured_window(self.asked)
        #: The model was made again after it was looked up, so either may have answered.
        self.is_replaced = False

    @property
    def expected(self) -> int | None:
        """Good for choosing what to ask. It proves nothing, as it may come from an earlier call."""
        return self.configured or self._cached.default_window or self._cached.glimpsed_window

    def prepare(self) -> Plan[None]:
        """Read the default now, if the model will be gone by the time that it has answered."""
        if not self.configured and (self._cached.is_fleeting or self._keep_alive in _UNLOAD_AT_ONCE):
            with suppress(Fault):
                self._seen_before = yield from self._load(_LONG_ENOUGH_TO_READ)

    def find(self, is_enough: Callable[[int], bool] = lambda window: False) -> Plan[int | None]:
        """The window of a request that has just been answered, or a small part of it if that `is_enough`."""
        if self._seen_before:
            return self._seen_before
        with suppress(Fault):  # the call itself stands, and its evidence will say what went unchecked
            asked_at, shown = now(), (yield from self._shown())
            if shown is not None and self.expected and shown != {self.expected}:
                yield from self._notice_replacement()
            size = self.configured or (yield from self._default(shown, is_enough))
            if shown == {self.expected} and not self.is_replaced:
                self._cached.window_seen_at = asked_at
            return size
        return self.configured

    def _default(self, shown: set[int | None] | None, is_enough: Callable[[int], bool]) -> Plan[int | None]:
        cached = self._cached
        if shown is None or None in shown or cached.hides_window:
            return None
        if shown == {cached.default_window}:
            return cached.default_window
        if shown:
            cached.glimpsed_window = min(size for size in (*shown, cached.default_window) if size)
            if is_enough(least := min(cached.glimpsed_window, SMALLEST_WINDOW)):
                return least
        elif not cached.info.digest:
            return None
        # A load with no options gets the default, and costs nothing if that is what is loaded already.
        size = yield from self._load(self._keep_alive)
        if size is None:
            size = yield from self._load(_LONG_ENOUGH_TO_READ)
            cached.is_fleeting, cached.hides_window = size is not None, size is None
        return size

    def _load(self, keep_alive: float | str | None) -> Plan[int | None]:
        load: dict[str, object] = {"model": self._model, "messages": []}
        if keep_alive is not None:
            load["keep_alive"] = keep_alive
        yield self._site.request(f"{self._site.root}/api/chat", load, "load", "check")
        self._cached.default_window = min(
            filter(None, (yield from self._shown(f"after load {id(self)}")) or ()), default=None
        )
        return self._cached.default_window

    def _shown(self, edition: str | None = None) -> Plan[set[int | None] | None]:
        running = yield from self._site.look_up(
            "/api/ps", subject=f"{self._model} {self.asked or ''}", edition=edition
        )
        return loaded_windows(running, self._model, self._cached.info)

    def _notice_replacement(self) -> Plan[None]:
        info = yield from describe(self._site, self._model, self._cached.info)
        if info != self._cached.info and info.exists:
            self._cached.expire()
            self.is_replaced, self.configured = True, info.configured_window(self.asked)
