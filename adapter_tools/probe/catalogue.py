"""Every probe, by name and in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI

from . import abilities, endpoints, images, limits, sampling, shape
from .findings import Finding, State
from .session import (
    ProbeSession,
)


class Probe(NamedTuple):
    decide: Callable[[ProbeSession], Finding]
    #: The formats that it is sent on. None is any format.
    apis: tuple[str, ...] | None = None
    #: What an adapter must carry for an application to use it, where that is not the probe's name.
    feature: str | None = None
    good: tuple[State, ...] = ("supported",)
    #: Another probe, whose good state serves an application as well.
    stand_in: str | None = None


# Servers often take a sampler's options on a format that does not define them, so all three are asked.
_BUILT_IN = (NATIVE, OPENAI, ANTHROPIC)
PROBES = {
    "max_tokens": Probe(limits.limit),
    "max_completion_tokens": Probe(
        partial(limits.limit, field="max_completion_tokens"), (OPENAI,), "max_tokens"
    ),
    "stop": Probe(limits.stop),
    "temperature": Probe(sampling.temperature),
    "seed": Probe(sampling.seed, _BUILT_IN),
    "top_p": Probe(partial(sampling.narrowing, "top_p", 0.0001), _BUILT_IN),
    "top_k": Probe(partial(sampling.narrowing, "top_k", 1), _BUILT_IN),
    "frequency_penalty": Probe(partial(sampling.shifting, "frequency_penalty", -2, 2), _BUILT_IN),
    "presence_penalty": Probe(partial(sampling.shifting, "presence_penalty", -2, 2), _BUILT_IN),
    "repeat_penalty": Probe(partial(sampling.shifting, "repeat_penalty", 0.5, 2), _BUILT_IN),
    "logit_bias": Probe(partial(sampling.shifting, "logit_bias", {"2000": -100}, {"2000": 100}), (OPENAI,)),
    "n": Probe(shape.n, (OPENAI,)),
    "logprobs": Probe(shape.logprobs, _BUILT_IN),
    "json_schema": Probe(shape.json_schema, feature="schema"),
    "stream": Probe(shape.stream),
    "stream_usage": Probe(shape.stream_usage),
    "tools": Probe(abilities.tools),
    "tool_choice": Probe(abilities.tool_choice, (OPENAI, ANTHROPIC), "tool_choice.name"),
    "tool_choice_required": Probe(abilities.tool_choice_required, (OPENAI, ANTHROPIC), "tool_choice"),
    "thinking": Probe(abilities.thinking, feature="think"),
    "thinking_off": Probe(abilities.thinking_off, feature="think.off"),
    "images": Probe(images.images),
    "model_name": Probe(limits.model_name),
    "context_overflow": Probe(limits.context_overflow, good=("rejected",), stand_in="context_guard"),
    "context_guard": Probe(limits.context_guard),
    # It loads the model with another context, so it comes after those that need the usual one.
    "context_tokens": Probe(limits.context_tokens, (NATIVE,)),
    "completions": Probe(endpoints.completions, (OPENAI,)),
    "completions_echo": Probe(endpoints.echo, (OPENAI,)),
    "completions_best_of": Probe(endpoints.best_of, (OPENAI,)),
    "completions_n": Probe(endpoints.completions_n, (OPENAI,)),
    "completions_logprobs": Probe(endpoints.completions_logprobs, (OPENAI,)),
    "embeddings": Probe(endpoints.embeddings, (OPENAI,)),
    "embeddings_tokens": Probe(partial(endpoints.embeddings, given=[[100, 200, 300], [400, 500]]), (OPENAI,)),
}


def is_good(name: str, state: str) -> bool:
    """Whether an application can rely on a probe's field. A probe from a later release has the default."""
    return state in (PROBES[name].good if name in PROBES else ("supported",))
