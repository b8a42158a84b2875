"""What a request needs, what a format, a server and a model give, and the one decision between them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from .faults import Fault
from .images import media_type
from .messages import Message, Tool

Support = Literal["supported", "unsupported", "unknown"]
Think = bool | Literal["low", "medium", "high", "max"] | None

SMALLEST_WINDOW = 256
#: The least thinking budget that the Anthropic format defines.
LEAST_BUDGET = 1024


class Feature(StrEnum):
    """An optional request field, or `field.case` for those of its values that some servers refuse."""

    CHAT = "chat"
    CONTEXT_TOKENS = "context_tokens"
    DIMENSIONS = "dimensions"
    EMBED = "embed"
    FREQUENCY_PENALTY = "frequency_penalty"
    IMAGES = "images"
    IMAGES_WEBP = "images.webp"
    KEEP_ALIVE = "keep_alive"
    LOGPROBS = "logprobs"
    MIN_P = "min_p"
    PRESENCE_PENALTY = "presence_penalty"
    REPEAT_PENALTY = "repeat_penalty"
    SCHEMA = "schema"
    SCHEMA_WITH_TOOLS = "schema.with_tools"
    SEED = "seed"
    STOP = "stop"
    STOP_OVER_4 = "stop.over_4"
    TEMPERATURE = "temperature"
    TEMPERATURE_OVER_1 = "temperature.over_1"
    TEMPERATURE_WITH_THINK = "temperature.with_think"
    THINK = "think"
    THINK_LEVEL = "think.level"
    THINK_OFF = "think.off"
    THINK_SMALL_LIMIT = "think.small_limit"
    TOOL_CHOICE = "tool_choice"
    TOOL_CHOICE_NAME = "tool_choice.name"
    TOOLS = "tools"
    TOP_K = "top_k"
    TOP_P = "top_p"

    @property
    def field(self) -> str:
        return self.value.partition(".")[0]


Features = tuple[Feature, ...]
#: The fields that a format may or may not have a place for.
OPTIONAL_FIELDS = frozenset(each for each in Feature if each.field == each) - {
    Feature.CHAT,
    Feature.TEMPERATURE,
    Feature.EMBED,
    Feature.DIMENSIONS,
}
#: What depends on the model, so that only its server can say.
MODEL_FEATURES = frozenset(
    {Feature.CHAT, Feature.EMBED, Feature.TOOLS, Feature.IMAGES, Feature.THINK, Feature.THINK_LEVEL}
)
_SAMPLING = (
    Feature.TOP_P,
    Feature.TOP_K,
    Feature.MIN_P,
    Feature.PRESENCE_PENALTY,
    Feature.FREQUENCY_PENALTY,
    Feature.REPEAT_PENALTY,
    Feature.SEED,
)
# No reply shows whether these had their effect.
_INVISIBLE = frozenset({*_SAMPLING, Feature.TEMPERATURE, Feature.CONTEXT_TOKENS, Feature.KEEP_ALIVE})
_UNSET_BY_DEFAULT = (*_SAMPLING, Feature.CONTEXT_TOKENS, Feature.KEEP_ALIVE, Feature.LOGPROBS)
_unset_by_default = attrgetter(*(each.value for each in _UNSET_BY_DEFAULT))
_NONE_SET = (None,) * len(_UNSET_BY_DEFAULT)


class Settings(NamedTuple):
    """A valid request, with the fields that have several spellings brought to one."""

    messages: Sequence[Message]
    max_tokens: int
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repeat_penalty: float | None
    logprobs: int | None
    seed: int | None
    stop: tuple[str, ...]
    think: Think
    #: The tools on offer: none under tool_choice="none".
    tools: Sequence[Tool]
    tool_choice: str
    #: The tools that were given under tool_choice="none".
    withheld_tools: Sequence[Tool]
    schema: dict[str, Any] | None
    context_tokens: int | None
    keep_alive: float | str | None
    allow_truncation: bool
    extra: Mapping[str, Any] | None
    #: The caller's own ChatRequest, for a format's `write`. Nothing at this layer reads it.
    request: object

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def forced_tool(self) -> str | None:
        return self.tool_choice if self.forces_call and self.tool_choice != "required" else None

    @property
    def features(self) -> Features:
        """What a format, a server and a model must all carry for this request."""
        needed = []
        if self.temperature is not None:
            needed.append(Feature.TEMPERATURE)
            if self.temperature > 1:
                needed.append(Feature.TEMPERATURE_OVER_1)
            if self.think and self.temperature != 1:
                needed.append(Feature.TEMPERATURE_WITH_THINK)
        if (values := _unset_by_default(self)) != _NONE_SET:
            needed += [
                name for name, value in zip(_UNSET_BY_DEFAULT, values, strict=True) if value is not None
            ]
        if self.think:
            needed += [Feature.THINK] if self.think is True else [Feature.THINK, Feature.THINK_LEVEL]
            if self.max_tokens <= LEAST_BUDGET:
                needed.append(Feature.THINK_SMALL_LIMIT)
        elif self.think is False:
            needed.append(Feature.THINK_OFF)
        has_images = has_calls = False
        for message in self.messages:
            if message.images:
                has_images = True
            elif message.tool_calls:
                has_calls = True
        if has_images:
            needed.append(Feature.IMAGES)
            if any(media_type(image) == "image/webp" for turn in self.messages for image in turn.images):
                needed.append(Feature.IMAGES_WEBP)
        if self.stop:
            needed += [Feature.STOP, Feature.STOP_OVER_4] if len(self.stop) > 4 else [Feature.STOP]
        if self.tools or has_calls:  # a template without tools drops the turns of a tool round
            needed.append(Feature.TOOLS)
        if self.forces_call:
            needed += (
                [Feature.TOOL_CHOICE, Feature.TOOL_CHOICE_NAME] if self.forced_tool else [Feature.TOOL_CHOICE]
            )
        if self.schema is not None:
            needed += [Feature.SCHEMA, Feature.SCHEMA_WITH_TOOLS] if self.tools else [Feature.SCHEMA]
        return tuple(needed)


class ModelInfo(NamedTuple):
    """What a server declares about a model. None, or a missing entry, is what it did not say."""

    exists: bool | None = None
    digest: str | None = None
    #: In bytes.
    size: int | None = None
    supports: Mapping[Feature, bool | None] = {}
    #: The only thinking levels that it takes, if it names them.
    think_levels: tuple[str, ...] = ()
    #: The forms of the thinking switch that it takes, where its server has several.
    think_kinds: tuple[str, ...] = ()
    #: What its server's profile refuses, but not for this model.
    exempt: tuple[Feature, ...] = ()
    #: The context that the model was trained for, and the one that it is set to run with.
    trained_context: int | None = None
    context: int | None = None
    #: The server raises a smaller context to this.
    least_context: int = 0
    #: Its runner fails on a prompt that is too long, whatever the request says.
    never_cuts: bool = False
    #: The model's own stop strings, which a request's would replace.
    stops: tuple[str, ...] = ()
    #: The most that the template and the model's own system text and turns add to a prompt.
    template_tokens: int = 0
    #: The most times that the template can print one turn's text.
    text_copies: int = 2
    has_own_turns: bool = False
    #: Thinking with a schema is one run, although the server makes two of it for other models.
    runs_once: bool = False
    #: Every name that the server answers for, where it would answer for any other too.
    names: tuple[str, ...] = ()
    weights: str | None = None
    #: The model runs elsewhere, so this server neither loads it nor knows its window.
    remote: bool = False
    server_version: str | None = None

    def configured_window(self, asked: int | None = None) -> int | None:
        """The window that a request or the model sets, as the server adjusts it. None if neither does."""
        size = asked or self.context
        if size is None:
            return None
        size = max(size, self.least_context)
        return min(size, self.trained_context or size)


UNKNOWN_MODEL = ModelInfo()


class Offer(NamedTuple):
    """What one format, on one server, gives for one model."""

    api: str
    carries: Collection[str]
    server: str = ""
    #: Feature -> why the server cannot take it on this format.
    refuses: Mapping[str, str] = {}
    #: What it does not refuse is obeyed or rejected, never ignored. Only look-ups can vouch for that.
    obeys: bool = False
    model: str = ""
    info: ModelInfo = UNKNOWN_MODEL
    may_ignore: Collection[Feature] = ()

    def refusal(self, feature: Feature) -> str | None:
        """Why `feature` would not reach the model, or None if nothing is known against it."""
        if feature in OPTIONAL_FIELDS and feature not in self.carries:
            return f"{self.api} has no place for it; unset it"
        if feature is Feature.THINK_OFF and self.info.supports.get(Feature.THINK) is False:
            return None  # there is nothing to switch off
        if feature in self.refuses and feature not in self.info.exempt:
            return f"{self.server} cannot take it: {self.refuses[feature]}"
        if self.info.supports.get(feature) is not False:
            return None
        if feature is Feature.THINK_LEVEL:
            return f"{self.model} would ignore the level; use think=True"
        if feature is Feature.EMBED:
            return f"{self.model} is not an embedding model; choose one that is"
        if feature is Feature.THINK_OFF:
            return f"{self.model} cannot be told not to think; pass think=None"
        if feature in _INVISIBLE and feature is not Feature.CONTEXT_TOKENS:
            return f"{self.model} does not take it; pass {feature}=None"
        return f"{self.model} does not support it; choose a model that does"

    def support(self, feature: Feature) -> Support:
        if self.refusal(feature):
            return "unsupported"
        is_vouched = self.info.supports.get(feature, self.obeys and feature not in MODEL_FEATURES)
        is_vouched = is_vouched and feature not in self.may_ignore
        return "supported" if is_vouched else "unknown"

    def check_features(self, features: Features) -> None:
        """Raise, naming every field that would be lost, unless a request that needs these can be sent."""
        if why := self.refuses.get(Feature.CHAT):
            raise refused("chat", why)
        refusals: dict[str, str] = {}
        for feature in features:
            if why := self.refusal(feature):
                refusals.setdefault(feature.field, f"{feature.field}: {why}")
        if refusals:
            raise Fault("unsupported", "; and ".join(refusals.values()), feature=next(iter(refusals)))

    def unchecked(self, features: Features) -> list[str]:
        """The fields for whose effect neither the server nor a reply will vouch."""
        return [
            feature.field
            for feature in features
            if (feature in MODEL_FEATURES or feature in _INVISIBLE or feature in self.may_ignore)
            and self.support(feature) == "unknown"
        ]

    def check_values(self, settings: Settings) -> None:
        """Raise if the model takes a field, but not this value of it."""
        info, wanted = self.info, settings.context_tokens
        if wanted and (given := info.configured_window(wanted)) != wanted:
            raise refused("context_tokens", f"{self.model} would be given {given} tokens instead of {wanted}")
        if info.think_levels and isinstance(settings.think, str) and settings.think not in info.think_levels:
            raise refused("think", f"{self.model} takes only the levels {', '.join(info.think_levels)}")


def refused(field: str, why: str) -> Fault:
    return Fault("unsupported", f"{field}: {why}", feature=field)
