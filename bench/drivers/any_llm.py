from importlib import import_module
from typing import Any

from any_llm import AnyLLM

from bench.clients import NATIVE, SDK_OF
from bench.drivers import KEY, Ask, Target, given
from bench.drivers.completions import CompletionsDriver, base_url


class Driver(CompletionsDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        settings = given(timeout=target.timeout) | (_opt_ins(target.api) if target.opt_ins else {})
        self.client = AnyLLM.create(SDK_OF[target.api], KEY, base_url(target.api, target.url), **settings)

    def send(self, ask: Ask, stream: bool) -> Any:
        return self.client.completion(model=ask.model, **self.arguments(ask, stream))

    async def asend(self, ask: Ask, stream: bool) -> Any:
        return await self.client.acompletion(model=ask.model, **self.arguments(ask, stream))


def _opt_ins(api: str) -> dict[str, Any]:
    for_sdk: dict[str, Any] = {"follow_redirects": False}
    if api != NATIVE:
        for_sdk = {"http_client": import_module(SDK_OF[api]).DefaultAsyncHttpxClient(**for_sdk)}
    return {"unified_exceptions": True} | for_sdk
