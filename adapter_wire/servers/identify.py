"""The servers that have a module, and asking a server which of them it is."""

from __future__ import annotations

from ..driver import Plan
from ..faults import Fault
from ..profiles import GENERIC, PROFILES, Profile
from .anthropic import HostedAnthropic
from .base import Backend, Identity, Signs
from .deepseek import DeepSeek
from .docker import DockerModelRunner
from .litellm import LiteLlm
from .llama_cpp import LlamaCpp
from .llama_cpp_python import LlamaCppPython
from .ollama import Ollama, OllamaOnlyV1
from .openai import HostedOpenAI
from .openrouter import OpenRouter
from .sglang import SgLang
from .site import Site
from .transformers import TransformersServe
from .vllm import Vllm

# In the order in which they are tried. One that imitates another's signs comes before it.
_BY_SIGNS = (
    DockerModelRunner,
    Ollama,
    LlamaCpp,
    OllamaOnlyV1,
    Vllm,
    SgLang,
    LiteLlm,
    LlamaCppPython,
    TransformersServe,
)
_BY_HOST = (HostedOpenAI, HostedAnthropic, DeepSeek, OpenRouter)
BACKENDS = {each.name: each() for each in (*_BY_SIGNS, *_BY_HOST)}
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


def as_recorded(site: Site, identity: Identity) -> Plan[Identity]:
    """Put the profile on the record, or in a replay find out whether it is there.

    A replay gives an empty 404 for a look-up that it lacks. Its calls were then made as to a generic server.
    """
    path = site.path_of(f"/v1/models?client_profile={identity.profile.name}")
    response = yield site.request(path, subject="profile")
    return Identity(GENERIC) if response.status == 404 and not response.body else identity
