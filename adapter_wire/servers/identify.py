"""The servers that have a module, and asking a server which of them it is."""

from __future__ import annotations

from ..driver import Plan
from ..faults import Fault
from ..profiles import GENERIC, PROFILES, Profile
from .base import Backend, Identity, Signs
from .docker import DockerModelRunner
from .llama_cpp import LlamaCpp
from .ollama import Ollama, OllamaOnlyV1
from .site import Site

#: In the order in which they are tried. One that imitates another's signs comes before it.
BACKENDS = {each.name: each for each in (DockerModelRunner(), Ollama(), LlamaCpp(), OllamaOnlyV1())}
_UNKNOWN = Backend()


def backend_of(profile: Profile) -> Backend:
    return BACKENDS.get(profile.lookups or "", _UNKNOWN)


def profile_of(server: str, version: str | None) -> Profile:
    """The profile that a server with this name and version is given."""
    profile = PROFILES.get(server, GENERIC)
    return backend_of(profile).profile_at(profile, version or "")


def ask_identity(site: Site) -> Plan[Identity]:
    signs = Signs(site)
    try:
        for backend in BACKENDS.values():
            if identity := (yield from backend.recognise(signs)):
                return identity
    except Fault as fault:
        if fault.status == 500:
            fault.advice = 'if it fails on paths that it lacks, pass server="generic"'
        raise
    return Identity(GENERIC)
