"""What a server's module can supply, and what holds for a server that has none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from ..apis import NATIVE
from ..driver import Plan, ready
from ..faults import Fault
from ..features import UNKNOWN_MODEL, Features, ModelInfo, Offer, Settings, refused
from ..json_text import dig, dump_json, items_of, positive, text_of
from ..profiles import Profile
from ..reply import Reply
from ..server_errors import read_error
from ..transport import HttpResponse
from .site import Site, document_of

# Calls that follow each other this closely share their look-ups. Reloading a model takes many times longer.
_RECENT_SECONDS = 0.05
ANTHROPIC_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def now() -> float:
    """The one clock that memory goes by."""
    return monotonic()


def is_recent(moment: float) -> bool:
    return monotonic() - moment < _RECENT_SECONDS


class Identity(NamedTuple):
    profile: Profile
    version: str | None = None


class TokenCount(NamedTuple):
    """A prompt's size. Each part is exact, or None where the server does not give it."""

    input_tokens: int | None
    context_tokens: int | None
    #: Whether the prompt alone fits in the context.
    fits: bool | None


class CachedModel:
    """What is remembered about one model. All of it goes when the model is replaced or a call fails."""

    def __init__(self, identity: Identity, info: ModelInfo, confirmed_at: float) -> None:
        self.identity = identity
        self.profile = identity.profile
        self.version = info.server_version or identity.version
        self.info = info
        self.confirmed_at = confirmed_at
        #: The window that it got from a load with no options, and one that may have been another caller's.
        self.default_window: int | None = None
        self.glimpsed_window: int | None = None
        self.window_seen_at = -inf
        #: It is unloaded as soon as it has answered; or the server does not show its window even before.
        self.is_fleeting = False
        self.hides_window = False
        #: For each shape of conversation that was tried: what its template leaves out.
        self.left_out: dict[object, list[str]] = {}
        #: For each set of features that was accepted: the offer, and the fields that it does not vouch for.
        self.accepted: dict[Features, tuple[Offer, list[str]]] = {}

    def expire(self) -> None:
        self.confirmed_at = self.window_seen_at = -inf


class Signs:
    """The answers that a server is recognised by. Each is asked for once, and only if a module wants it."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._responses: dict[str, HttpResponse] = {}

    def response(self, path: str, root: str | None = None) -> Plan[HttpResponse]:
        path = (self.site.root if root is None else root) + path
        if path not in self._responses:
            self._responses[path] = yield self.site.request(path)
        return self._responses[path]

    def document(self, path: str, root: str | None = None) -> Plan[Any]:
        return document_of((yield from self.response(path, root)))

    def owners(self) -> Plan[set[str]]:
        """Whom its models are listed as owned by, which for many servers is their own name."""
        entries = items_of(dig((yield from self.document("/v1/models")), "data"))
        return {str(dig(entry, "owned_by")) for entry in entries}

    def follow_up(self, path: str) -> Plan[Any]:
        """A document that is asked for only after a hint. A server that fails on it just does not have it."""
        response = yield self.site.request(self.site.root + path, subject="identity")
        return None if response.status == 500 else document_of(response)

    def version(self, root: str | None = None) -> Plan[str]:
        return text_of(dig((yield from self.document("/api/version", root)), "version")) or ""


class Guard:
    """Keeps one call inside the context window: `admit` runs before it is sent, and `confirm` after."""

    def __init__(self, site: Site, cached: CachedModel, api: str, model: str, settings: Settings) -> None:
        self.site = site
        self.cached = cached
        self.api = api
        self.model = model
        self.settings = settings
        #: Whether this call has shown that the model saw the whole prompt.
        self.is_sure = False
        #: Other request fields that it has cause to doubt.
        self.doubts: list[str] = []

    def encode(self, body: Mapping[str, Any]) -> bytes:
        return dump_json(body).encode()

    def admit(self) -> Plan[None]:
        return ready(None)

    def confirm(self, reply: Reply) -> Plan[None]:
        if self.settings.context_tokens and not (self.is_sure or self.settings.allow_truncation):
            check_fit(*reply.token_counts(), self.settings.context_tokens)
        return ready(None)

    def count(self, body: dict[str, Any]) -> Plan[TokenCount]:
        """The size of the prompt in `body`, which is the call's own with a limit of one token."""
        raise refused("count_tokens", f"{self.cached.profile.name} has no exact way to count a prompt")

    def count_by_calling(self, body: dict[str, Any], window: int | None) -> Plan[TokenCount]:
        """Exact where the server refuses a prompt that is too long, or this one is known to fit."""
        response = yield self.site.request(self.site.chat_path, body, "token count", "check")
        if response.status != 200:
            fault = read_error(response.status, response.body, response.headers)
            if fault.reason != "context_overflow":
                raise fault
            return TokenCount(fault.prompt_tokens, fault.context_tokens or window, False)
        usage = dig(document_of(response), "usage")
        parts = ("prompt_tokens",) if dig(usage, "prompt_tokens") else ANTHROPIC_INPUT
        return TokenCount(sum(positive(dig(usage, part)) or 0 for part in parts) or None, window, True)


class Backend:
    """One kind of server: its signs, look-ups, guard and error wording. This one is any unknown server."""

    #: The name of its profile.
    name = "generic"
    guard: type[Guard] = Guard
    #: Its look-ups say which models can chat, and load none.
    tells_chat_models = False
    #: The last part of a look-up's path that no other server is asked for.
    own_look_up: str | None = None

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        return ready(None)

    def sign_replies(self, version: str) -> dict[str, HttpResponse]:
        """By path, the answers that it is recognised by, for replaying a recording in which nobody asked."""
        return {}

    def confirm_named(self, site: Site, profile: Profile) -> Plan[Identity]:
        """The identity of a server whose profile the caller has named."""
        return ready(Identity(profile))

    def profile_at(self, profile: Profile, version: str) -> Profile:
        """Its profile, as it holds for that release."""
        return profile

    def describe(self, site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
        """What it declares about `model` now. `before` is the last answer, which may save a request."""
        return ready(UNKNOWN_MODEL)

    def window(self, site: Site, model: str, info: ModelInfo) -> Plan[int | None]:
        """The context that `model` sets for itself, or else the one that it runs with."""
        return info.configured_window() or (yield from self.running_window(site, model, info))

    def running_window(self, site: Site, model: str, info: ModelInfo) -> Plan[int | None]:
        """The context that `model` runs with, where the model itself sets none."""
        with suppress(Fault):  # a server may fail on a path that it lacks
            for entry in items_of(dig((yield from site.look_up("/v1/models")), "data")):
                if dig(entry, "id") == model:
                    return positive(dig(entry, "max_model_len"))
        return None

    def embedding_request(
        self, api: str, model: str, texts: Sequence[str], may_cut: bool
    ) -> tuple[str, dict[str, Any]]:
        """The path and the body that embed `texts`."""
        if api == NATIVE:
            return "/api/embed", {"model": model, "input": texts, "truncate": may_cut}
        return "/v1/embeddings", {"model": model, "input": texts, "encoding_format": "base64"}

    def amend(self, body: dict[str, Any], api: str, settings: Settings, info: ModelInfo) -> None:
        """Respell, in the body that the format wrote, what this server takes in a way of its own."""

    def reword(self, fault: Fault, profile: Profile, api: str, model: str) -> None:
        """Correct a failure's reason and advice by what is known of this server."""
        if fault.status == 404 and not fault.raw and profile.empty_404_is_missing_model:
            fault.reason = "model_not_found"
        if fault.reason == "wrong_path":
            fault.advice = profile.lacks.get(api, fault.advice)

    def may_be_upgraded(self, profile: Profile) -> bool:
        """Whether a failure may have moved the user to upgrade it, so that its version is asked again."""
        return False


def models_by_name(listing: Any) -> dict[str, Any]:
    """The entries of /v1/models, under each name that they answer to."""
    return {
        name: entry
        for entry in items_of(dig(listing, "data"))
        for name in (dig(entry, "id"), *items_of(dig(entry, "aliases")))
        if type(name) is str
    }


def check_fit(input_tokens: int | None, output_tokens: int | None, window: int) -> None:
    if (input_tokens or 0) + (output_tokens or 0) > window:
        raise Fault(
            "context_overflow",
            f"{input_tokens} tokens in and {output_tokens} out do not fit in a context of {window}, "
            "so the server dropped the start of the prompt while it answered",
            prompt_tokens=input_tokens,
            context_tokens=window,
        )
