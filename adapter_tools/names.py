"""Names that a user types: when two are one model's, and which was meant by one that is mistyped."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from difflib import get_close_matches


def plain_model(model: str) -> str:
    """A name without the tag that Ollama and Docker fill in."""
    return model.removesuffix(":latest")


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message about `name`, or nothing if it is known or like no known one."""
    meant = [] if name in known else get_close_matches(name.lower(), known, 1)
    return "".join(f" (did you mean {each}?)" for each in meant)


def check_known(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(dict.fromkeys(known))
    for name in names:
        if name not in choices:
            advice = suggestion(name, choices) or f"; choose from {', '.join(choices)}"
            raise ValueError(f"there is no {what} named {name}{advice}")
