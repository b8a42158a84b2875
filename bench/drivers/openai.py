from typing import Any

import openai

from bench.drivers import KEY, Ask, Seen, Target, given, seen_vectors
from bench.drivers.completions import CompletionsDriver, base_url


class Driver(CompletionsDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        settings = given(base_url=base_url(target.api, target.url), api_key=KEY, timeout=target.timeout)
        transport = openai.DefaultHttpxClient(follow_redirects=False) if target.opt_ins else None
        self.client = openai.OpenAI(http_client=transport, **settings)
        self.async_client = openai.AsyncOpenAI(**settings)

    def send(self, ask: Ask, stream: bool) -> Any:
        completions = self.client.chat.completions
        create = completions.parse if ask.person_class else completions.create
        return create(model=ask.model, **self.arguments(ask, stream))

    def embed(self, ask: Ask) -> Seen:
        reply = self.client.embeddings.create(model=ask.model, input=list(ask.texts))
        return seen_vectors([each.embedding for each in reply.data])

    async def asend(self, ask: Ask, stream: bool) -> Any:
        return await self.async_client.chat.completions.create(model=ask.model, **self.arguments(ask, stream))
