"""Who is measured."""

from collections.abc import Collection
from typing import NamedTuple

NATIVE, OPENAI, ANTHROPIC = FORMATS = ("ollama-native", "openai-compatible", "anthropic-compatible")
FORMAT_TITLES = {NATIVE: "native", OPENAI: "OpenAI", ANTHROPIC: "Anthropic"}
PATHS = {NATIVE: "/api/chat", OPENAI: "/v1/chat/completions", ANTHROPIC: "/v1/messages"}
EMBED_PATHS = {NATIVE: "/api/embed", OPENAI: "/v1/embeddings"}
OURS, FLOOR = "ours", "floor"
#: This library again, in an environment that has the packages that it can be used with.
EXTRAS = "extras"


class Client(NamedTuple):
    formats: tuple[str, ...]
    #: The import that a user needs.
    imports: str
    requirement: str | None = None


CLIENTS = {
    OURS: Client(FORMATS, "from adapters import ADAPTERS, ChatRequest"),
    FLOOR: Client(FORMATS, "import json, socket"),
    EXTRAS: Client((), "", "openai==3.77.0 pydantic==2.14.4 opentelemetry-sdk==1.46.2"),
    "ollama": Client((NATIVE,), "from ollama import Client", "ollama==0.6.5"),
    "openai": Client((OPENAI,), "from openai import OpenAI", "openai==3.77.0"),
    "anthropic": Client((ANTHROPIC,), "from anthropic import Anthropic", "anthropic==2.25.0"),
    "litellm": Client(FORMATS, "from litellm import completion", "litellm==1.115.1"),
    "any-llm": Client(FORMATS, "from any_llm import AnyLLM", "any-llm-sdk[ollama,anthropic]==1.40.2"),
}
SDK_OF = {NATIVE: "ollama", OPENAI: "openai", ANTHROPIC: "anthropic"}
LITELLM_PROVIDERS = SDK_OF | {NATIVE: "ollama_chat"}
PEERS = tuple(name for name, client in CLIENTS.items() if client.requirement and client.formats)


class Entrant(NamedTuple):
    """One client on one format, facing the mock in one guise."""

    client: str
    api: str
    guise: str = "Ollama"

    @property
    def column(self) -> str:
        return FORMAT_TITLES[self.api] + ("" if self.guise == "Ollama" else f", {self.guise}")

    @property
    def title(self) -> str:
        return f"{'model-adapters' if self.client == OURS else self.client}, {self.column}"


def entrants(clients: Collection[str] = CLIENTS.keys()) -> list[Entrant]:
    """Only this library asks what the server is, so only it meets both guises."""
    found = []
    for api in FORMATS:
        for name, client in CLIENTS.items():
            if name in clients and api in client.formats:
                found.append(Entrant(name, api))
                if name == OURS and api != NATIVE:
                    found.append(Entrant(name, api, "generic"))
    return found
