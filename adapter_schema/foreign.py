"""Types that bring their own schema and validator: pydantic's, and classes that look like its models.

pydantic is never imported. Whoever holds one of its objects has loaded it already.
"""

import json
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .check import checker
from .values import clip


class Judge(NamedTuple):
    """How such a type describes itself, and how it checks and builds a JSON value."""

    describe: Callable[[], dict[str, Any]]
    validate: Callable[[Any], Any]


def comes_from(package: str, thing: object) -> bool:
    return any(cls.__module__.partition(".")[0] == package for cls in type(thing).__mro__)


def is_pydantic_type(hint: object) -> bool:
    if "pydantic" not in sys.modules:
        return False
    if isinstance(hint, type) and (
        hasattr(hint, "__pydantic_validator__") or hasattr(hint, "__get_pydantic_core_schema__")
    ):
        return True
    return str(getattr(hint, "__module__", "")).startswith("pydantic.") and hasattr(hint, "__name__")


def judges_itself(hint: object) -> bool:
    return _is_adapter(hint) or _is_model(hint) or is_pydantic_type(hint)


def _is_adapter(hint: object) -> bool:
    return not isinstance(hint, type) and hasattr(hint, "validate_json") and hasattr(hint, "json_schema")


def _is_model(hint: object) -> bool:
    return isinstance(hint, type) and hasattr(hint, "model_json_schema")


def judge_of(hint: Any) -> Judge:
    """May raise anything that pydantic does for a type that it cannot take."""
    # In JSON mode a strict model takes a string for a date, and an array for a tuple.
    if not _is_model(hint):
        adapter = hint if _is_adapter(hint) else sys.modules["pydantic"].TypeAdapter(hint)
        return Judge(adapter.json_schema, lambda value: adapter.validate_json(json.dumps(value)))
    # Nothing says that a look-alike's validator enforces its schema.
    problem = None if is_pydantic_type(hint) else checker(hint.model_json_schema())

    def validate(value: object) -> object:
        if problem and (found := problem(value)):
            raise ValueError(found)
        if hasattr(hint, "model_validate_json"):
            return hint.model_validate_json(json.dumps(value))
        return hint.model_validate(value)

    return Judge(hint.model_json_schema, validate)


def problems_in(error: Any) -> list[tuple[tuple[str | int, ...], str]]:
    """Each place and reason that an exception holds."""
    if isinstance(error, RecursionError):
        return [((), "it is nested too deeply")]
    if comes_from("pydantic_core", error) and hasattr(error, "errors"):
        # Its own text runs to three lines and a link for each problem.
        return [(problem["loc"], problem["msg"]) for problem in error.errors()[:10]]
    return [((), str(error) or type(error).__name__)]


def cause_of(error: BaseException) -> str:
    return clip("; ".join(reason for _, reason in problems_in(error)), 400)
