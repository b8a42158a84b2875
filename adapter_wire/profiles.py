"""What each server does differently, as data. docs/contributing/servers.md describes it in words."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Literal, NamedTuple

from .apis import ANTHROPIC, NATIVE, OPENAI
from .features import LEAST_BUDGET, UNKNOWN_MODEL, Feature, ModelInfo, Offer, Think


class Dialect(NamedTuple):
    """How one server speaks one format."""

    #: Feature -> why it is refused. A feature is a request field, or `field.case` for some of its values.
    refuses: Mapping[str, str] = {}
    limit_field: str = "max_tokens"
    #: Thinking is switched in the chat template; the format's own switch is ignored.
    template_switch: bool = False
    #: `reasoning_effort` for think=True and think=False. None leaves the field out.
    effort_on: str | None = "medium"
    effort_off: str | None = "none"
    #: Where an earlier turn's thinking goes, when that turn did not come from this format.
    thinking_field: str | None = None
    stream_usage: bool = True
    #: The least `budget_tokens` that a thinking level is sent as.
    least_budget: int = LEAST_BUDGET
    #: The Anthropic format's thinking level is `output_config.effort`, not a budget.
    level_is_effort: bool = False
    #: The server does not tell the model that a tool's result is an error, though the format can say so.
    drops_tool_errors: bool = False
    #: The OpenAI format's name for `repeat_penalty`.
    repeat_field: str = "repeat_penalty"
    #: With fewer alternatives than this, it gives no logprobs at all.
    least_alternatives: int = 0
    #: What it may not obey on this format, with no sign of that. These are named as unchecked.
    may_ignore: tuple[Feature, ...] = ()
    #: Under tool_choice="none" the tools are still sent, as the signatures of earlier thinking cover them.
    keeps_tools: bool = False

    def effort(self, think: Think) -> str | None:
        """`think` as the OpenAI format's `reasoning_effort`."""
        return self.effort_on if think is True else self.effort_off if think is False else think


PLAIN = Dialect()


class Profile(NamedTuple):
    name: str
    #: By format name. A format that is not listed gets the plain Dialect.
    dialects: Mapping[str, Dialect] = {}
    #: Format -> what to do, for formats that this server does not serve.
    lacks: Mapping[str, str] = {}
    #: The module under servers/ whose look-ups, guard and error wording apply, by its `name`.
    lookups: str | None = None
    default_top_p: float | None = None
    #: When it cuts an over-long prompt: "by default", which the native format can forbid, or "always".
    cuts_prompts: str | None = None
    #: A setting that its dialects do not refuse is obeyed or rejected, never ignored. That is believed
    #: only on a format that has a dialect, and of a model that the server's look-ups have described.
    obeys: bool | None = None
    closes_after_stream: bool = False
    #: A finished reply always has counts, so one without them was broken off.
    always_counts: bool = False
    #: Thinking with a schema runs twice, and the counts cover the second run only.
    miscounts_thinking_with_schema: bool = False
    empty_404_is_missing_model: bool = False
    #: What it cannot take on any format. A dialect adds to these.
    refuses: Mapping[str, str] = {}
    #: Its runner rounds the window up to a multiple of this.
    window_step: int = 1
    #: Its input count is of the tokens that were not cached, and it does not say how many were.
    omits_cached_tokens: bool = False
    #: What it takes but ignores for some models, with no sign of which. These are named as unchecked.
    may_ignore: Collection[Feature] = ()
    #: How a reply's schema is reduced for it: to what llama.cpp makes a grammar of, or to closed objects.
    schema_form: Literal["grammar", "closed"] | None = None
    #: The same for a tool's parameters. "inlined" has no references and no boolean schemas.
    tool_form: Literal["grammar", "inlined"] | None = None
    #: A finished reply always has a finish reason, so an end marker without one is a reply broken off.
    always_finishes: bool = False
    #: It can close a stream that broke off behind it as if that had finished.
    invents_finish: bool = False
    #: It stops at a stop string, but leaves that in the text.
    leaves_stop: bool = False
    #: Its counts are made up, as a script's are, so they show neither a cut prompt nor a reached limit.
    invents_counts: bool = False
    #: The start and end tokens that it forgets when it tests a text to embed, and then cuts to make room for.
    uncounted_marks: int = 0
    #: The hosts that it is known by, with no look-up. One that starts with a dot is a suffix.
    hosts: tuple[str, ...] = ()
    #: Release 0.1.0 took it for generic, and that release's recordings have to be replayed so.
    was_generic: bool = False

    def dialect(self, api: str) -> Dialect:
        return self.dialects.get(api, PLAIN)

    def offer(
        self, api: str, carries: Collection[str], model: str = "", info: ModelInfo = UNKNOWN_MODEL
    ) -> Offer:
        obeys = bool(self.obeys and info.exists and not info.remote and api in self.dialects)
        dialect = self.dialect(api)
        refuses, may_ignore = {**self.refuses, **dialect.refuses}, (*self.may_ignore, *dialect.may_ignore)
        return Offer(api, carries, self.name, refuses, obeys, model, info, may_ignore)


def checked_profile(profile: Profile, lookups: Collection[str]) -> Profile:
    """A caller's own profile, unless it has a name in it that would silently match nothing."""
    features = [feature.value for feature in Feature if feature is not Feature.CHAT]
    for refuses in (profile.refuses, *(dialect.refuses for dialect in profile.dialects.values())):
        for name in refuses:
            if name not in features:
                raise ValueError(
                    f"server: {name!r} cannot be refused; the features are {', '.join(features)}"
                )
    formats = (NATIVE, OPENAI, ANTHROPIC)
    for api in (*profile.dialects, *profile.lacks):
        # Any other name may be a format of the caller's own.
        if api not in formats and (
            meant := [f for f in formats if api in f] or get_close_matches(api, formats, 1, 0.85)
        ):
            raise ValueError(f"server: there is no format named {api!r}; try {meant[0]!r}")
    if profile.lookups not in (None, *lookups):
        raise ValueError(f"server: lookups must be None or one of {', '.join(lookups)}")
    return profile


_IGNORED = "the server would ignore it"
_NO_LEVELS = "the server would ignore the level; use think=True"
_NO_CALL: dict[str, str] = {
    Feature.SCHEMA_WITH_TOOLS: "the server never calls a tool when it has a schema; ask in two requests"
}
_USE_OPENAI = f"the server would ignore it on this format; use {OPENAI}"

GENERIC = Profile("generic")

_PENALTIES = (Feature.PRESENCE_PENALTY, Feature.FREQUENCY_PENALTY, Feature.REPEAT_PENALTY)
# The OpenAI format does not define these, though many servers read them.
_LOCAL_SAMPLING = (Feature.TOP_K, Feature.MIN_P, Feature.REPEAT_PENALTY)
_USE_NATIVE = f"the server would ignore it on this format; use {NATIVE}"
_OLLAMA_OPENAI = Dialect(dict.fromkeys(_LOCAL_SAMPLING, _USE_NATIVE), thinking_field="reasoning")
_OLLAMA_ANTHROPIC = Dialect(
    {Feature.SCHEMA: _USE_OPENAI}, thinking_field="thinking", level_is_effort=True, drops_tool_errors=True
)
_OLLAMA_REFUSES: dict[str, str] = {Feature.TOOL_CHOICE: _IGNORED, **_NO_CALL}
OLLAMA = Profile(
    "ollama",
    {NATIVE: PLAIN, OPENAI: _OLLAMA_OPENAI, ANTHROPIC: _OLLAMA_ANTHROPIC},
    refuses={**_OLLAMA_REFUSES, Feature.IMAGES_WEBP: "WebP crashes this model's runner; send PNG or JPEG"},
    lookups="ollama",
    default_top_p=1.0,
    obeys=True,
    cuts_prompts="by default",
    always_counts=True,
    miscounts_thinking_with_schema=True,
    may_ignore=_PENALTIES,  # the newer of its two engines does
    schema_form="grammar",
    tool_form="inlined",
)


def _with_dialect(profile: Profile, api: str, dialect: Dialect) -> Profile:
    return profile._replace(dialects={**profile.dialects, api: dialect})


GUARDED_OLLAMA = "0.12.6"
_OLLAMA_0_30 = OLLAMA._replace(window_step=256, may_ignore=(), refuses=_OLLAMA_REFUSES)
# These releases reject an effort for most thinking models, and think by default.
_OLLAMA_0_23_4 = _with_dialect(OLLAMA, OPENAI, _OLLAMA_OPENAI._replace(effort_on=None))
_WITHOUT_LEVELS = _OLLAMA_ANTHROPIC._replace(
    refuses={**_OLLAMA_ANTHROPIC.refuses, Feature.THINK_LEVEL: _NO_LEVELS}
)
_OLLAMA_0_14 = _with_dialect(_OLLAMA_0_23_4, ANTHROPIC, _WITHOUT_LEVELS)
_OLLAMA_0_12_11 = _OLLAMA_0_14._replace(
    lacks={ANTHROPIC: f"Ollama serves this format from 0.14.0; upgrade it, or use {NATIVE}"},
    uncounted_marks=2,
)
_OLLAMA_0_12_6 = _OLLAMA_0_12_11._replace(
    refuses={**OLLAMA.refuses, Feature.LOGPROBS: "Ollama gives them from 0.12.11; upgrade it"}
)
_OLLAMA_0_12_4 = _OLLAMA_0_12_6._replace(cuts_prompts="always")
_NO_SWITCH = f"this format has a thinking switch from Ollama 0.12.4; upgrade it, or use {NATIVE}"
_WITHOUT_SWITCH = Dialect(
    {**_OLLAMA_OPENAI.refuses, Feature.THINK: _NO_SWITCH, Feature.THINK_OFF: _NO_SWITCH}, effort_off=None
)
#: The profile from each of these releases on, newest first.
OLLAMA_RELEASES = (
    ((0, 30, 1), _OLLAMA_0_30),
    ((0, 30, 0), _OLLAMA_0_30._replace(omits_cached_tokens=True)),
    ((0, 24, 0), OLLAMA),
    ((0, 23, 4), _OLLAMA_0_23_4),
    ((0, 14, 0), _OLLAMA_0_14),
    ((0, 12, 11), _OLLAMA_0_12_11),
    ((0, 12, 6), _OLLAMA_0_12_6),
    ((0, 12, 4), _OLLAMA_0_12_4),
    ((0, 0, 0), _with_dialect(_OLLAMA_0_12_4, OPENAI, _WITHOUT_SWITCH)),
)
# Its release is not shown, so nothing is assumed that only some have.
OLLAMA_ONLY_V1 = _with_dialect(OLLAMA, ANTHROPIC, _WITHOUT_LEVELS)._replace(
    name="ollama-v1",
    lookups="ollama-v1",
    obeys=None,
    default_top_p=None,
    refuses=_OLLAMA_REFUSES,
    was_generic=True,
)

_LLAMA_REFUSES: dict[str, str] = {
    Feature.TOOL_CHOICE_NAME: "the server would ignore it; offer that tool alone",
    **_NO_CALL,
}
_LLAMA_DIALECTS = {
    OPENAI: Dialect(
        {**_LLAMA_REFUSES, Feature.THINK_LEVEL: _NO_LEVELS},
        template_switch=True,
        thinking_field="reasoning_content",
        least_alternatives=1,
    ),
    ANTHROPIC: Dialect(
        {**_LLAMA_REFUSES, Feature.SCHEMA: _USE_OPENAI},
        template_switch=True,
        thinking_field="thinking",
        least_budget=1,
        drops_tool_errors=True,
    ),
}
LLAMA_CPP = Profile(
    "llama.cpp",
    _LLAMA_DIALECTS,
    lacks={NATIVE: f"llama-server does not serve this format; use {OPENAI}"},
    refuses={
        **_LLAMA_REFUSES,
        Feature.DIMENSIONS: _IGNORED,
        Feature.IMAGES_WEBP: "it cannot read WebP; send PNG or JPEG",
    },
    lookups="llama.cpp",
    default_top_p=1.0,
    obeys=True,
    closes_after_stream=True,
    schema_form="grammar",
    tool_form="grammar",
)

_WHILE_BUSY = "Docker Model Runner ignores it while the model is busy"
DOCKER = Profile(
    "docker-model-runner",
    {
        **_LLAMA_DIALECTS,  # these bodies pass unchanged to its engine, by default llama-server
        NATIVE: Dialect(
            {
                Feature.SCHEMA: _USE_OPENAI,
                Feature.THINK: f"on this format it replaces the model's stored settings; use {OPENAI}",
                Feature.CONTEXT_TOKENS: _WHILE_BUSY,
                Feature.KEEP_ALIVE: _WHILE_BUSY,
            },
            may_ignore=(Feature.THINK_OFF,),
        ),
    },
    lookups="docker-model-runner",
    empty_404_is_missing_model=True,
    schema_form="grammar",
    tool_form="grammar",
)


def _only(server: str, *served: str) -> dict[str, str]:
    """The `lacks` of a server that has only these formats."""
    advice = f"{server} does not serve this format; use {served[0]}"
    return {api: advice for api in (NATIVE, OPENAI, ANTHROPIC) if api not in served}


VLLM = Profile(
    "vllm",
    {
        OPENAI: Dialect(thinking_field="reasoning", repeat_field="repetition_penalty"),
        ANTHROPIC: Dialect(
            template_switch=True, thinking_field="thinking", level_is_effort=True, drops_tool_errors=True
        ),
    },
    lacks=_only("vLLM", OPENAI, ANTHROPIC),
    refuses=_NO_CALL,
    lookups="vllm",
    obeys=True,
    may_ignore=(Feature.SEED,),  # a seeded reply changes with what else is in its batch
    always_finishes=True,
    was_generic=True,
)
LITELLM = Profile(
    "litellm",
    lacks=_only("LiteLLM", OPENAI, ANTHROPIC),
    lookups="litellm",
    invents_finish=True,
    was_generic=True,
)
LLAMA_CPP_PYTHON = Profile(
    "llama-cpp-python",
    {OPENAI: Dialect({Feature.THINK_LEVEL: _NO_LEVELS, Feature.DIMENSIONS: _IGNORED, **_NO_CALL})},
    lacks=_only("llama-cpp-python", OPENAI),
    lookups="llama-cpp-python",
    closes_after_stream=True,
    always_finishes=True,
    schema_form="grammar",
    was_generic=True,
)
TRANSFORMERS = Profile(
    "transformers",
    {
        OPENAI: Dialect(
            {
                **dict.fromkeys(
                    (Feature.SCHEMA, Feature.TOOL_CHOICE, Feature.LOGPROBS, Feature.PRESENCE_PENALTY),
                    _IGNORED,
                ),
                Feature.THINK_LEVEL: _NO_LEVELS,
                Feature.FREQUENCY_PENALTY: "the server would make a repeat_penalty of it; set that instead",
                Feature.EMBED: "it has no embeddings endpoint",
            },
            template_switch=True,
            effort_on=None,
            effort_off=None,
            repeat_field="repetition_penalty",
        )
    },
    lacks=_only("transformers serve", OPENAI),
    lookups="transformers",
    always_finishes=True,
    leaves_stop=True,
    was_generic=True,
)
SGLANG = Profile(
    "sglang",
    {
        NATIVE: Dialect(
            {Feature.CHAT: f"SGLang drops settings and hides a cut reply on this format; use {OPENAI}"}
        ),
        OPENAI: Dialect(repeat_field="repetition_penalty"),
    },
    lookups="sglang",
    was_generic=True,
)

_NOT_WHILE_THINKING: dict[str, str] = {
    Feature.TEMPERATURE_WITH_THINK: "a model that is thinking takes none; pass temperature=None"
}
_OPENAI_DIALECT = Dialect(
    {
        Feature.STOP_OVER_4: "OpenAI takes at most four",
        **dict.fromkeys(_LOCAL_SAMPLING, "OpenAI has no such field"),
    },
    limit_field="max_completion_tokens",
)
HOSTED_OPENAI = Profile(
    "openai",
    {OPENAI: _OPENAI_DIALECT},
    lacks=_only("OpenAI", OPENAI),
    refuses=_NOT_WHILE_THINKING,
    lookups="openai",
    obeys=True,
    hosts=("api.openai.com",),
)
# It also runs other makers' models, so less is known of it.
AZURE_OPENAI = Profile(
    "azure-openai",
    {OPENAI: _OPENAI_DIALECT},
    lookups="openai",
    hosts=(".openai.azure.com", ".cognitiveservices.azure.com"),
    was_generic=True,
)
DEEPSEEK = Profile(
    "deepseek",
    {
        OPENAI: Dialect(
            {Feature.SCHEMA: "DeepSeek takes no schema; offer a tool with it"},
            effort_on=None,
            effort_off=None,
            thinking_field="reasoning_content",
        ),
        ANTHROPIC: Dialect(level_is_effort=True),
    },
    refuses=_NOT_WHILE_THINKING,
    lookups="deepseek",
    hosts=("api.deepseek.com",),
    was_generic=True,
)
OPENROUTER = Profile(
    "openrouter",
    {OPENAI: Dialect(repeat_field="repetition_penalty")},
    lookups="openrouter",
    hosts=("openrouter.ai",),
    was_generic=True,
)
_UP_TO_1: dict[str, str] = {Feature.TEMPERATURE_OVER_1: "Anthropic's range is 0 to 1"}
_USE_ANTHROPIC = f"the server would ignore it on this format; use {ANTHROPIC}"
HOSTED_ANTHROPIC = Profile(
    "anthropic",
    {
        ANTHROPIC: Dialect(
            {
                **_UP_TO_1,
                **_NOT_WHILE_THINKING,
                Feature.THINK_SMALL_LIMIT: "Anthropic needs max_tokens above 1024 to think",
            },
            keeps_tools=True,
        ),
        OPENAI: Dialect(
            {
                **_UP_TO_1,
                **dict.fromkeys((Feature.SEED, Feature.LOGPROBS, *_PENALTIES, *_LOCAL_SAMPLING), _IGNORED),
                Feature.SCHEMA: _USE_ANTHROPIC,
                Feature.THINK: _USE_ANTHROPIC,
            },
            may_ignore=(Feature.THINK_OFF,),
        ),
    },
    lacks=_only("Anthropic", ANTHROPIC, OPENAI),
    refuses={Feature.EMBED: "Anthropic has no embeddings endpoint"},
    obeys=True,
    schema_form="closed",
    lookups="anthropic",
    hosts=("api.anthropic.com",),
)

_LOCAL = (OLLAMA, OLLAMA_ONLY_V1, LLAMA_CPP, DOCKER, VLLM, LITELLM, LLAMA_CPP_PYTHON, TRANSFORMERS, SGLANG)
_HOSTED = (HOSTED_OPENAI, HOSTED_ANTHROPIC, AZURE_OPENAI, DEEPSEEK, OPENROUTER)
PROFILES = {each.name: each for each in (GENERIC, *_LOCAL, *_HOSTED)}


def hosted_at(host: str) -> Profile | None:
    for profile in _HOSTED:
        if any(host.endswith(name) if name.startswith(".") else host == name for name in profile.hosts):
            return profile
    return None
