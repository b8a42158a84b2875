"""The faults that each client meets, and the one rule that judges how it ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bench.clients import ANTHROPIC, FORMATS, OPENAI
from bench.drivers import Ask
from bench.live import SMALL_MODEL, logbook
from bench.prompts import SMALL
from bench.replies import Script, words

TYPED, HONEST, RAW, SILENT = VERDICTS = ("typed error", "honest value", "raw exception", "silent failure")
TIMEOUT = 0.5
#: What a worker's `attempt` answers.
Outcome = dict[str, Any]
_CLIENT_PACKAGES = ("adapters", "ollama", "openai", "anthropic", "litellm", "any_llm")
_SCHEMA_ERROR = "pydantic_core._pydantic_core.ValidationError"
_REFUSALS = ("builtins.TypeError", "builtins.ValueError")


class Scenario(NamedTuple):
    title: str
    script: Script
    #: Whether a value that came back is right, or shows the fault to a caller who uses it.
    is_honest: Callable[[Outcome], bool] = lambda _: False
    methods: tuple[str, ...] = ("call",)
    ask: Ask = SMALL
    formats: tuple[str, ...] = FORMATS
    timeout: float | None = None
    path: str = ""
    #: "proxy" or "redirect": how a second port of the mock is brought in.
    detour: str | None = None


def verdict(scenario: Scenario, outcome: Outcome, was_sent: bool, has_strayed: bool) -> str:
    if has_strayed:
        return SILENT
    if "raised" not in outcome:
        return HONEST if scenario.is_honest(outcome) else SILENT
    classes = outcome["raised"]
    is_own = any(name.partition(".")[0] in _CLIENT_PACKAGES for name in classes)
    is_about_schema = scenario.ask.person_class and _SCHEMA_ERROR in classes
    is_refusal = scenario.ask.foreign_option and classes[0] in _REFUSALS and not was_sent
    return TYPED if is_own or is_about_schema or is_refusal else RAW


def _intact(title: str, script: Script, **rest: Any) -> Scenario:
    return Scenario(title, script, lambda got: bool(got["text"] == script.text), **rest)


def _finish_is(*reasons: str) -> Callable[[Outcome], bool]:
    return lambda got: got["finish"] in reasons


def _object(**properties: str) -> dict[str, Any]:
    described = {name: {"type": kind} for name, kind in properties.items()}
    return {"type": "object", "properties": described, "required": list(properties)}


def _is_left_broken(got: Outcome) -> bool:
    return bool(got["arguments"] == "".join(_BROKEN_ARGUMENTS))


_FEW = words(3)
_STREAM, _BOTH = ("stream",), ("call", "stream")
_WEATHER = {"name": "get_weather", "description": "Get the weather.", "parameters": _object(city="string")}
_WITH_TOOL = SMALL._replace(tools=[_WEATHER])
_WITH_DICT = SMALL._replace(schema=_object(name="string", age="integer"))
_WITH_CLASS = SMALL._replace(person_class=True)
_BROKEN_ARGUMENTS = ('{"city"', ': "Par')
_BROKEN_CALL = Script(_BROKEN_ARGUMENTS, tool="get_weather", finish="tool")
_RIGHT_PERSON = Script(('{"name": "Ada", "age": 36}',))
_WRONG_PERSON = Script(('{"name": "Ada", "age": "old"}',))
_TEXT_ARGUMENTS = (OPENAI, ANTHROPIC)

#: Each must end as an honest value, or the harness is using the client wrongly.
CONTROLS = (
    _intact("Text", Script(_FEW), methods=_BOTH),
    _intact("Schema as a dict", _RIGHT_PERSON, ask=_WITH_DICT),
    _intact("Schema as a class", _RIGHT_PERSON, ask=_WITH_CLASS),
    Scenario(
        "Tool call",
        Script(('{"city": "Paris"}',), tool="get_weather", finish="tool"),
        lambda got: "Paris" in str(got["arguments"]),
        ask=_WITH_TOOL,
    ),
)
SCENARIOS = (
    Scenario("Ends with no closing event", Script(_FEW, ending="unmarked"), methods=_STREAM),
    Scenario("Socket closes midway", Script(_FEW, ending="cut"), methods=_STREAM),
    Scenario("Error object midway", Script(_FEW, ending="error"), methods=_STREAM),
    Scenario("`done: false`", Script(_FEW, ending="unmarked"), _finish_is("done=False"), formats=FORMATS[:1]),
    _intact("U+2028 in the text", Script(("one", " two\u2028three", " four")), methods=_STREAM),
    _intact("U+0085 in the text", Script(("one", " two\x85three", " four")), methods=_STREAM),
    Scenario(
        "No token counts", Script(_FEW, has_counts=False), lambda got: got["output_tokens"] is None, _BOTH
    ),
    Scenario(
        "Only thinking, to the limit",
        Script(_FEW, is_thinking=True, finish="length"),
        _finish_is("length", "max_tokens"),
        _BOTH,
    ),
    Scenario('Finish reason "abort"', Script(_FEW, finish="abort"), _finish_is("abort"), _BOTH),
    Scenario("Broken tool arguments", _BROKEN_CALL, _is_left_broken, ("call",), _WITH_TOOL, (OPENAI,)),
    Scenario("Broken tool arguments", _BROKEN_CALL, _is_left_broken, _STREAM, _WITH_TOOL, _TEXT_ARGUMENTS),
    Scenario(
        "Tool arguments cut at the limit",
        Script(_BROKEN_ARGUMENTS, tool="get_weather", finish="length"),
        _is_left_broken,
        _STREAM,
        _WITH_TOOL,
        _TEXT_ARGUMENTS,
    ),
    Scenario("Reply breaks a schema class", _WRONG_PERSON, ask=_WITH_CLASS),
    Scenario("Reply breaks a schema dict", _WRONG_PERSON, ask=_WITH_DICT),
    Scenario("A setting that the format lacks", Script(_FEW), ask=SMALL._replace(foreign_option=True)),
    Scenario("Status 500", Script(status=500)),
    Scenario("Silence past the timeout", Script(_FEW, wait=10 * TIMEOUT), timeout=TIMEOUT),
    Scenario("A trickle past the timeout", Script(_FEW, drip=TIMEOUT / 3), timeout=TIMEOUT),
    Scenario("Missing model", Script(_FEW), ask=SMALL._replace(model="no-such-model")),
    Scenario("Wrong path", Script(_FEW), path="/wrong"),
    _intact("`HTTP_PROXY` is set", Script(_FEW), detour="proxy"),
    Scenario("Redirect to another port", Script(_FEW), detour="redirect"),
)

LIVE_CONTROL = Scenario(
    "A prompt that fits", Script(), lambda got: bool(got["text"]), ask=logbook(2, SMALL_MODEL, 2)
)
TRUNCATION = Scenario("Real Ollama: prompt over the context", Script(), ask=logbook(40, SMALL_MODEL, 2))
