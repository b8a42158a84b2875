"""One server as an adapter knows it: what it is, and what it declares about its models."""

from __future__ import annotations

import re
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from . import declared, profiles
from .courier import Answer, Plan
from .declared import Declared
from .faults import Fault, read_error
from .profiles import Profile
from .text import dig, dump_json, load_json, one_line
from .transport import Address, Headers, HttpRequest

MEMORY_SECONDS = 60.0
_MOST_MODELS = 256


class Identity(NamedTuple):
    profile: Profile
    version: str | None = None


class Known:
    """What is remembered about one model. All of it goes when the model is replaced or a call fails."""

    def __init__(self, identity: Identity, facts: Declared) -> None:
        self.profile = identity.profile
        self.version = facts.server_version or identity.version
        self.facts = facts
        self.confirmed_at = monotonic()
        #: The window that the model gets when nothing sets one. 0 if the server will not show it.
        self.default_window: int | None = None
        self.window_seen_at = -inf
        #: prompt settings -> (a checked prompt's input count, window, time, number of turns and signature)
        self.checks: dict[int, tuple[int, int, float, int, int]] = {}


class Server:
    def __init__(
        self, address: Address, root: str, headers: Headers, named: str | Profile, remembers: bool
    ) -> None:
        if isinstance(named, Profile):
            self._named: Profile | None = named
        elif named == "auto":
            self._named = profiles.HOSTS.get(address.host)
        elif isinstance(named, str) and named in profiles.PROFILES:
            self._named = profiles.PROFILES[named]
        else:
            raise ValueError(f"server: expected auto or one of {', '.join(profiles.PROFILES)}, not {named!r}")
        self.address = address
        self.root = root
        self.headers = headers
        self.remembers = remembers
        #: None until the server has said what it is.
        self.identity = Identity(self._named) if self._named else None
        #: A proxy that is starting up looks generic too, so that answer is kept only once a call has worked.
        self.has_answered = False
        self._models: dict[str, Known] = {}

    @property
    def profile(self) -> Profile:
        """The profile as far as it is known now, without asking."""
        identity = self.identity
        return identity.profile if identity else profiles.GENERIC

    def request(self, path: str, body: object = None, subject: str = "") -> HttpRequest:
        method, data = ("GET", b"") if body is None else ("POST", dump_json(body).encode())
        return HttpRequest(method, self.address, self.root + path, self.headers, data, subject=subject)

    def look_up(self, path: str, body: object = None, subject: str = "") -> Plan[Any]:
        """The JSON at `path`, or None if the server has no such thing. An outage raises."""
        return document_of((yield self.request(path, body, subject)))

    def identify(self) -> Plan[Identity]:
        identity = self.identity
        if identity is None:
            try:
                identity = self.identity = yield from self.ask_identity()
            except Fault as fault:
                if fault.details.get("status") == 500:
                    fault.details["advice"] = 'if it fails on paths that it lacks, pass server="generic"'
                raise
        return identity

    def ask_identity(self) -> Plan[Identity]:
        request = self.request("/api/version")
        if self.root.startswith(profiles.DOCKER_MOUNTS):
            at_origin = yield request._replace(path="/api/version")
            if _version_in(at_origin) == profiles.DOCKER_VERSION:
                return Identity(profiles.DOCKER)
        answer = yield request
        version = _version_in(answer)
        if version == profiles.DOCKER_VERSION:  # a constant, not an old Ollama
            return Identity(profiles.DOCKER)
        if release := re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", version):
            profile = profiles.ollama_profile(tuple(map(int, release.groups())))
            # Other programs have a low version number there too, and an old Ollama is refused long prompts.
            if profile.cuts_prompts != "always" or (yield from self._lists_models_as_ollama()):
                return Identity(profile, one_line(version, 60))
        if answer.headers.get("server") == "llama.cpp":
            return Identity(profiles.LLAMA_CPP)
        owner = dig((yield from self.look_up("/v1/models")), "data", 0, "owned_by")
        return Identity(profiles.LLAMA_CPP if owner == "llamacpp" else profiles.GENERIC)

    def _lists_models_as_ollama(self) -> Plan[bool]:
        return type(dig((yield from self.look_up("/api/tags")), "models")) is list

    def recall(self, model: str) -> Known | None:
        known = self._models.get(model)
        fresh = known is not None and self.remembers and monotonic() - known.confirmed_at < MEMORY_SECONDS
        return known if fresh else None

    def learn(self, model: str) -> Plan[Known]:
        identity = yield from self.identify()
        known = self._models.get(model)
        facts = declared.NOTHING
        if identity.profile.lookups == "ollama":
            facts = yield from declared.by_ollama(self.look_up, model, known.facts if known else None)
        elif identity.profile.lookups == "llama.cpp":
            facts = yield from declared.by_llama_cpp(self.look_up, model)
        if known is not None and known.facts == facts and known.profile is identity.profile:
            known.confirmed_at = monotonic()
            return known
        if len(self._models) >= _MOST_MODELS:
            self._models.clear()
        known = Known(identity, facts)
        if facts.exists is not False:
            self._models[model] = known
        return known

    def describe(self, model: str) -> Plan[Known]:
        """Like `learn`, but everything is asked afresh, and a missing model raises."""
        named = self._named
        if named is None or named.lookups:
            identity = yield from self.ask_identity()
            self.identity = Identity(named or identity.profile, identity.version)
        self._models.pop(model, None)
        known = yield from self.learn(model)
        if known.facts.exists is False:
            raise Fault("model_not_found", f"the server has no model {model!r}; see `adapters models`")
        return known

    def send(self, request: HttpRequest) -> Plan[Answer]:
        return (yield request)

    def forget(self, model: str, identity_too: bool = False) -> None:
        self._models.pop(model, None)
        self.doubt(identity_too)

    def doubt(self, surely: bool = False) -> None:
        """Ask again next time what the server is: `surely`, or if that was only ever a guess."""
        if self._named is None and (surely or (self.profile is profiles.GENERIC and not self.has_answered)):
            self.identity, self.has_answered = None, False
            self._models.clear()

    def list_models(self, path: str) -> Plan[list[str]]:
        from urllib.parse import quote

        names: dict[str, None] = {}
        request = self.request("")._replace(path=path)
        while True:
            answer = yield request
            document = document_of(answer)
            page = declared.listed_names(document)
            if page is None:
                if answer.status != 200 or dig(document, "error"):
                    raise read_error(answer.status, answer.body, answer.headers)
                raise Fault("malformed", "the reply is not a list of models", status=200, raw=answer.body)
            has_more = dig(document, "has_more") is True and page and page[-1] not in names
            names.update(dict.fromkeys(page))
            if not has_more:
                return list(names)
            request = request._replace(path=f"{path}?after_id={quote(page[-1], safe='', errors='replace')}")


def document_of(answer: Answer) -> Any:
    # 501 is how the simplest servers say that they have no such method.
    if answer.status in (408, 429) or (answer.status >= 500 and answer.status != 501):
        raise read_error(answer.status, answer.body, answer.headers)
    try:
        return load_json(answer.body.decode("utf-8-sig")) if answer.status == 200 else None
    except ValueError:
        return None


def _version_in(answer: Answer) -> str:
    version = dig(document_of(answer), "version")
    return version if type(version) is str else ""
