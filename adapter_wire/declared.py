"""What Ollama and llama-server declare about a model. Nothing here is inferred from its name."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .courier import Plan
from .faults import Fault
from .text import dig, dump_json, load_json, one_line

LookUp = Callable[..., Plan[Any]]
_OLLAMA_CAPABILITIES = {"chat": "completion", "tools": "tools", "images": "vision", "think": "thinking"}
# llama-server has no flag for thinking, but a template that can think has to spell one of these.
_THINKING_MARKS = ("think", "reasoning", "<|channel|>")
_LEAST_VISION_WINDOW = 2048


class Declared(NamedTuple):
    """None, or a missing entry, is what the server did not say."""

    exists: bool | None = None
    digest: str | None = None
    can: Mapping[str, bool] = MappingProxyType({})
    #: The context that the model was trained for, and the one that it is set to run with.
    trained_context: int | None = None
    context: int | None = None
    #: The server raises a smaller context to this.
    least_context: int = 0
    #: The model's own stop strings, which a request's would replace.
    stops: tuple[str, ...] = ()
    #: The most that the template and the model's own system text and turns add to a prompt.
    template_tokens: int = 0
    #: Every name that the server answers for, where it would answer for any other too.
    names: tuple[str, ...] = ()
    weights: str | None = None
    #: The model runs elsewhere, so this server neither loads it nor knows its window.
    remote: bool = False
    server_version: str | None = None


NOTHING = Declared()


def by_ollama(look_up: LookUp, model: str, before: Declared | None) -> Plan[Declared]:
    tags = yield from look_up("/api/tags")
    digest = one_line(_text(dig(ollama_entry(tags, model), "digest")) or "", 100) or None
    if digest and before is not None and before.exists and before.digest == digest:
        return before
    shown = yield from look_up("/api/show", {"model": model})
    if not any(dig(shown, key) for key in ("capabilities", "model_info", "template", "details")):
        is_missing = type(dig(tags, "models")) is list and ollama_entry(tags, model) is None
        return Declared(exists=False if is_missing else None, digest=digest)
    capabilities, info = dig(shown, "capabilities"), dig(shown, "model_info")
    parameters = _text(dig(shown, "parameters")) or ""
    context = re.search(r"^num_ctx +([0-9]{1,9})$", parameters, re.MULTILINE)
    template, system = (_text(dig(shown, key)) or "" for key in ("template", "system"))
    can = {}
    if type(capabilities) is list:
        can = {ours: theirs in capabilities for ours, theirs in _OLLAMA_CAPABILITIES.items()}
    if ".Think" in template:  # otherwise Ollama's own code writes the prompt, and may read the level
        can["think.level"] = ".ThinkLevel" in template
    own_turns = _items(dig(shown, "messages"))
    added = _without_actions(template) + system + (dump_json(own_turns) if own_turns else "")
    return Declared(
        exists=True,
        digest=digest,
        can=can,
        trained_context=positive(dig(info, f"{dig(info, 'general.architecture')}.context_length")),
        context=positive(context and int(context[1])),
        least_context=_LEAST_VISION_WINDOW if can.get("images") else 0,
        stops=tuple(map(_go_string, re.findall(r'^stop +(".*")$', parameters, re.MULTILINE))),
        template_tokens=len(added.encode(errors="replace")),
        weights=_weights(shown),
        remote=bool(dig(shown, "remote_host")),
    )


def _without_actions(template: str) -> str:
    """A Go template's own text, without its {{ actions }}."""
    return "".join(piece.split("}}", 1)[-1] for piece in template.split("{{"))


def set_window(facts: Declared, asked: int | None) -> int | None:
    """The window that a request or the model sets, as the server adjusts it. None if neither sets one."""
    size = asked or facts.context
    if size is None:
        return None
    size = max(size, facts.least_context)
    return min(size, facts.trained_context or size)


def ollama_entry(listing: Any, model: str) -> Any:
    """A model's entry in /api/tags or /api/ps. Ollama ignores case, and fills in the tag and registry."""
    name = model.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    spellings = (name, f"{name}:latest")
    for entry in _items(dig(listing, "models")):
        if str(dig(entry, "name") or dig(entry, "model")).lower() in spellings:
            return entry
    return None


def loaded_windows(running: Any, model: str, facts: Declared) -> set[int | None] | None:
    """The contexts of the runners in /api/ps that may be this model's, or None if that is no listing.

    Models made from the same weights share a runner, which is listed under whichever came first.
    """
    if type(runners := dig(running, "models")) is not list:
        return None
    own = ollama_entry(running, model)
    alike = [entry for entry in runners if facts.weights and _weights(entry) == facts.weights]
    return {positive(dig(entry, "context_length")) for entry in ([own] if own else alike)}


def _weights(entry: Any) -> str | None:
    parts = [_text(dig(entry, "details", key)) for key in ("family", "parameter_size", "quantization_level")]
    return " ".join(filter(None, parts)) or None


def by_llama_cpp(look_up: LookUp, model: str) -> Plan[Declared]:
    entries = _by_name((yield from look_up("/v1/models")))
    if entries and model not in entries:
        raise Fault("model_not_found", f"llama-server does not serve {model!r}; it has {', '.join(entries)}")
    props = yield from look_up("/props")
    if dig(props, "role") == "router":
        from urllib.parse import quote

        props = yield from look_up(f"/props?model={quote(model, safe='')}")
        if not dig(entries.get(model), "meta"):  # it is listed only once the model is loaded, as it now is
            entries = _by_name((yield from look_up("/v1/models")))
    template, meta = _text(dig(props, "chat_template")), dig(entries.get(model), "meta")
    thinks = template and any(mark in template.lower() for mark in _THINKING_MARKS)
    can = {
        "tools": dig(props, "chat_template_caps", "supports_tools"),
        "images": dig(props, "modalities", "vision"),
        "think": thinks,
        "think.level": thinks,  # as a budget, which the server enforces for any template
    }
    version = _text(dig(props, "build_info"))
    return Declared(
        exists=True if entries else None,
        digest=_fingerprint(_text(dig(props, "model_path")), meta, template),
        can={feature: able for feature, able in can.items() if type(able) is bool},
        context=positive(dig(props, "default_generation_settings", "n_ctx") or dig(meta, "n_ctx")),
        names=tuple(entries),
        server_version=version and one_line(version, 60),
    )


def _by_name(listing: Any) -> dict[str, Any]:
    return {
        name: entry
        for entry in _items(dig(listing, "data"))
        for name in (dig(entry, "id"), *_items(dig(entry, "aliases")))
        if type(name) is str
    }


def _fingerprint(path: str | None, meta: Any, template: str | None) -> str | None:
    """llama-server has no digest. The file's name and size, its shape and the template stand in."""
    if not (path and template):
        return None
    from hashlib import sha256

    shape = [positive(dig(meta, key)) for key in ("size", "n_params", "n_vocab", "n_embd", "n_ctx_train")]
    described = dump_json([re.split(r"[/\\]", path)[-1], shape, template])
    return "fingerprint:" + sha256(described.encode()).hexdigest()[:32]


def listed_names(listing: Any) -> list[str] | None:
    """The names in a model list of any format, or None if it is not one."""
    for key, fields in (("data", ("id",)), ("models", ("name", "model"))):
        if type(listing) is dict and key in listing and type(listing[key] or []) is list:
            names = [dig(entry, fields[0]) or dig(entry, fields[-1]) for entry in listing[key] or []]
            return names if all(type(name) is str for name in names) else None
    return None


def positive(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def _text(value: object) -> str | None:
    return value if type(value) is str and value else None


def _items(value: object) -> list[Any]:
    return value if type(value) is list else []


def _go_string(quoted: str) -> str:
    try:
        return str(load_json(quoted))
    except ValueError:  # Go also writes \a, \v, \xNN and \UNNNNNNNN, which JSON lacks
        return quoted[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")
