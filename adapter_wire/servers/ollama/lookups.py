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
    Feature.TOOLS: "tools",
    Feature.IMAGES: "vision",
    Feature.THINK: "thinking",
}
_LEAST_VISION_WINDOW = 2048


def describe(site: Site, model: str, before: ModelInfo | None) -> Plan[ModelInfo]:
    tags = yield from site.look_up("/api/tags")
    digest = site.label(dig(_entry(tags, model), "digest"), 100)
    if digest and before is not None and before.exists and before.digest == digest:
        return before
    shown = yield from site.look_up("/api/show", {"model": model})
    if not any(dig(shown, key) for key in ("capabilities", "model_info", "template", "details")):
        is_missing = type(dig(tags, "models")) is list and _entry(tags, model) is None
        return ModelInfo(exists=False if is_missing else None, digest=digest)
    capabilities, info = dig(shown, "capabilities"), dig(shown, "model_info")
    parameters = text_of(dig(shown, "parameters")) or ""
    context = re.search(r"^num_ctx +([0-9]{1,9})$", parameters, re.MULTILINE)
    template, system = (text_of(dig(shown, key)) or "" for key in ("template", "system"))
    supports = {}
    if type(capabilities) is list:
        supports = {ours: theirs in capabilities for ours, theirs in _CAPABILITIES.items()}
    if ".Think" in template:  # otherwise Ollama's own code writes the prompt, and may read the level
        supports[Feature.THINK_LEVEL] = ".ThinkLevel" in template
    own_turns = items_of(dig(shown, "messages"))
    added = _without_actions(template) + system + (dump_json(own_turns) if own_turns else "")
    return ModelInfo(
        exists=True,
        digest=digest,
        supports=supports,
        trained_context=positive(dig(info, f"{dig(info, 'general.architecture')}.context_length")),
        context=positive(context and int(context[1])),
        least_context=_LEAST_VISION_WINDOW if supports.get(Feature.IMAGES) else 0,
        stops=tuple(map(_go_string, re.findall(r'^stop +(".*")$', parameters, re.MULTILINE))),
        template_tokens=len(added.encode(errors="replace")),
        weights=_weights(shown),
        remote=bool(dig(shown, "remote_host")),
    )


def _without_actions(template: str) -> str:
    """A Go template's own text, without its {{ actions }}."""
    return "".join(piece.split("}}", 1)[-1] for piece in template.split("{{"))


def _entry(listing: Any, model: str) -> Any:
    """A model's entry in /api/tags or /api/ps. Ollama ignores case, and fills in the tag and registry."""
    name = model.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    spellings = (name, f"{name}:latest")
    for entry in items_of(dig(listing, "models")):
        if str(dig(entry, "name") or dig(entry, "model")).lower() in spellings:
            return entry
    return None


def loaded_windows(running: Any, model: str, info: ModelInfo) -> set[int | None] | None:
    """The contexts of the runners in /api/ps that may be this model's, or None if that is no listing.

    Models made from the same weights share a runner, which is listed under whichever came first.
    """
    if type(runners := dig(running, "models")) is not list:
        return None
    own = _entry(running, model)
    alike = [entry for entry in runners if info.weights and _weights(entry) == info.weights]
    return {positive(dig(entry, "context_length")) for entry in ([own] if own else alike)}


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
