"""What Ollama declares about a model. Nothing here is inferred from its name."""

from __future__ import annotations

import re
from typing import Any

from ...driver import Plan
from ...features import Feature, ModelInfo
from ...json_text import dig, dump_json, items_of, load_json, positive, text_of
from ..site import Site

_CAPABILITIES = {
    Feature.CHAT: "completion",
    Feature.EMBED: "embedding",
    Feature.TOOLS: "tools",
    Feature.IMAGES: "vision",
    Feature.THINK: "thinking",
}
_LEAST_VISION_WINDOW = 2048


def is_cloud_name(model: str) -> bool:
    """Ollama forwards such a name to its own service, whether or not it was pulled."""
    _, colon, tag = model.rpartition(":")
    tag = tag.strip().lower()
    return bool(colon) and (tag == "cloud" or (tag.endswith("-cloud") and "/" not in tag))


def describe(site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
    tags = yield from site.look_up("/api/tags")
    entry = _entry(tags, model)
    digest = text_of(dig(entry, "digest"))
    remote = is_cloud_name(model) or bool(dig(entry, "remote_host") or dig(entry, "remote_model"))
    is_barred = remote and not site.allow_remote
    if digest and not is_barred and before is not None and before.exists and before.digest == digest:
        return before
    listed = ModelInfo(
        exists=True if entry else None,
        digest=site.label(digest, 100),
        size=positive(dig(entry, "size")),
        remote=remote,
    )
    if is_barred:  # /api/show would be forwarded too
        return listed
    shown = yield from site.look_up("/api/show", {"model": model}, edition=listed.digest)
    if not any(dig(shown, key) for key in ("capabilities", "model_info", "template", "details")):
        is_missing = type(dig(tags, "models")) is list and entry is None
        return listed._replace(exists=False if is_missing else None)
    sizes, parameters = dig(shown, "model_info"), text_of(dig(shown, "parameters")) or ""
    context = re.search(r"^num_ctx +([0-9]{1,9})$", parameters, re.MULTILINE)
    trained = positive(dig(sizes, f"{dig(sizes, 'general.architecture')}.context_length"))
    template, system = (text_of(dig(shown, key)) or "" for key in ("template", "system"))
    own_turns = items_of(dig(shown, "messages"))
    added = _without_actions(template) + system + (dump_json(own_turns) if own_turns else "")
    supports, levels = _supports(shown, template)
    # Its MLX runner is limited by the trained size alone, and reads no stop strings.
    is_mlx = dig(shown, "details", "format") == "safetensors"
    if is_mlx:
        supports |= {Feature.STOP: False, Feature.CONTEXT_TOKENS: False, Feature.SCHEMA: None}
    return listed._replace(
        exists=True,
        supports=supports,
        think_levels=levels,
        exempt=() if dig(shown, "projector_info") else (Feature.IMAGES_WEBP,),  # its own engine reads WebP
        trained_context=trained,
        context=trained if is_mlx else positive(context and int(context[1])),
        least_context=_LEAST_VISION_WINDOW if supports.get(Feature.IMAGES) else 0,
        never_cuts=is_mlx,
        stops=tuple(map(_go_string, re.findall(r'^stop +(".*")$', parameters, re.MULTILINE))),
        template_tokens=len(added.encode(errors="replace")),
        text_copies=max(2, len(re.findall(r"\.(?:Content|Prompt|Response)\b", template))),
        has_own_turns=bool(own_turns),
        runs_once="{%" in template and ".Messages" not in template,  # a Jinja template is left to the runner
        weights=_weights(shown),
        remote=listed.remote or bool(dig(shown, "remote_host")),
    )


def _supports(shown: Any, template: str) -> tuple[dict[Feature, bool | None], tuple[str, ...]]:
    """A model's abilities, and the thinking levels that it names."""
    capabilities, values = dig(shown, "capabilities"), items_of(dig(shown, "thinking", "values"))
    supports: dict[Feature, bool | None] = {}
    if type(capabilities) is list:
        supports = {ours: theirs in capabilities for ours, theirs in _CAPABILITIES.items()}
    if ".Think" in template:  # otherwise Ollama's own code writes the prompt, and may read the level
        supports[Feature.THINK_LEVEL] = ".ThinkLevel" in template
    levels = tuple(value for value in values if type(value) is str)
    if values:
        supports[Feature.THINK] = any(values)
        supports[Feature.THINK_LEVEL] = bool(levels)
        supports[Feature.THINK_OFF] = False in values
    return supports, levels


def _without_actions(template: str) -> str:
    """A Go template's own text, without its {{ actions }}."""
    return "".join(piece.split("}}", 1)[-1] for piece in template.split("{{"))


def _entry(listing: Any, model: str) -> Any:
    """A model's entry in /api/tags or /api/ps. Ollama ignores case, and fills in the tag and registry."""
    name = model.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    spellings = (name, f"{name}:latest")
    for entry in items_of(dig(listing, "models")):
        if type(entry) is dict and str(entry.get("name") or entry.get("model")).lower() in spellings:
            return entry
    return None


def loaded_windows(running: Any, model: str, info: ModelInfo) -> set[int | None] | None:
    """The contexts of the runners in /api/ps that may be this model's, or None if that is no listing.

    Models made from the same weights share a runner, which is listed under whichever came first.
    """
    if type(runners := dig(running, "models")) is not list:
        return None
    if own := _entry(running, model):
        return {positive(own.get("context_length"))}
    alike = [entry for entry in runners if info.weights and _weights(entry) == info.weights]
    return {positive(entry.get("context_length")) for entry in alike}


def _weights(entry: Any) -> str | None:
    parts = [
        text_of(dig(entry, "details", key)) for key in ("family", "parameter_size", "quantization_level")
    ]
    return " ".join(filter(None, parts)) or None


def _go_string(quoted: str) -> str:
    try:
        return str(load_json(quoted))
    except ValueError:  # Go also writes \a, \v, \xNN and \UNNNNNNNN, which JSON lacks
        return quoted[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")
