from typing import Any

import litellm

from bench.clients import LITELLM_PROVIDERS
from bench.drivers import KEY, Ask, Target, given
from bench.drivers.completions import CompletionsDriver, base_url


class Driver(CompletionsDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        litellm.enable_json_schema_validation = target.opt_ins
        self.settings = given(api_base=base_url(target.api, target.url), api_key=KEY, timeout=target.timeout)

    def arguments(self, ask: Ask, stream: bool) -> dict[str, Any]:
        model = f"{LITELLM_PROVIDERS[self.target.api]}/{ask.model}"
        return super().arguments(ask, stream) | self.settings | {"model": model}

    def send(self, ask: Ask, stream: bool) -> Any:
        return litellm.completion(**self.arguments(ask, stream))

    async def asend(self, ask: Ask, stream: bool) -> Any:
        return await litellm.acompletion(**self.arguments(ask, stream))
