"""Run the fault scenarios through every client, with its defaults and with its opt-ins."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from bench import BenchError, mock
from bench.clients import ANTHROPIC, FLOOR, OURS, PEERS, Entrant, entrants
from bench.processes import Worker, working
from bench.rounds import Options
from bench.scenarios import CONTROLS, HONEST, LIVE_CONTROL, SCENARIOS, TRUNCATION, Outcome, Scenario, verdict
from lab import servers

DEFAULTS, OPT_INS = "defaults", "opt-ins"
#: Case -> its outcome, with the "verdict" and how often the request was "sent".
_Cases = dict[str, Outcome]
#: Settings -> entrant's title -> its cases.
Verdicts = dict[str, dict[str, _Cases]]
# Most of the time goes in waiting, but a starved client would time out on a healthy reply.
_AT_ONCE = 4


def measure(options: Options) -> Verdicts:
    field = entrants(set(options.clients) - {FLOOR})
    runs = [(entrant, False) for entrant in field]
    if not options.quick:
        runs += [(entrant, True) for entrant in field if entrant.client in PEERS]
    verdicts: Verdicts = {DEFAULTS: {}, OPT_INS: {}}
    with servers.ollama() as real, ThreadPoolExecutor(_AT_ONCE) as pool:
        found = pool.map(lambda run: _cases(run[0], run[1], real.url), runs)
        for (entrant, opt_ins), cases in zip(runs, found, strict=True):
            verdicts[OPT_INS if opt_ins else DEFAULTS][entrant.title] = cases
    return verdicts


def _cases(entrant: Entrant, opt_ins: bool, real_url: str) -> _Cases:
    cases: _Cases = {}
    with (
        mock.serving(entrant.guise) as server,
        mock.serving(entrant.guise) as other,
        working(entrant, server.url, other.url, real_url) as worker,
    ):
        for scenario in (*CONTROLS, *SCENARIOS):
            if _applies(scenario, entrant):
                cases |= _play(scenario, worker, server, other, opt_ins)
        if entrant.guise == "Ollama":
            for scenario in (TRUNCATION, LIVE_CONTROL):
                worker.open(scenario.ask, opt_ins=opt_ins, url=real_url)
                outcome = worker.attempt("call")
                cases |= _judged(scenario, "call", outcome, entrant)
                if "raised" not in outcome:  # an answer shows that the call works, so needs no control
                    break
    return cases


def _applies(scenario: Scenario, entrant: Entrant) -> bool:
    # Ollama ignores a schema on this format, so this library refuses any: that is no credit for the fault.
    is_refused = entrant == Entrant(OURS, ANTHROPIC) and (scenario.ask.schema or scenario.ask.person_class)
    return entrant.api in scenario.formats and not is_refused


def _play(scenario: Scenario, worker: Worker, server: mock.Mock, other: mock.Mock, opt_ins: bool) -> _Cases:
    cases: _Cases = {}
    other.script = scenario.script
    server.script = replace(scenario.script, redirect_to=other.url if scenario.detour == "redirect" else None)
    with ExitStack() as stack:
        if scenario.detour == "proxy":  # in a new process, as litellm keeps its connections for good
            env = {"HTTP_PROXY": other.url} | ({"NO_PROXY": "127.0.0.1"} if opt_ins else {})
            worker = stack.enter_context(working(worker.entrant, server.url, other.url, env=env))
        for method in scenario.methods:
            worker.open(scenario.ask, scenario.timeout, opt_ins, server.url + scenario.path)
            server.heard.clear()
            other.heard.clear()
            outcome = worker.attempt(method)
            sent = sum(heard.is_chat for heard in server.heard)
            has_strayed = any(heard.has_prompt for heard in other.heard)
            cases |= _judged(scenario, method, outcome, worker.entrant, sent, has_strayed)
    return cases


def _judged(
    scenario: Scenario,
    method: str,
    outcome: Outcome,
    entrant: Entrant,
    sent: int = 1,
    has_strayed: bool = False,
) -> _Cases:
    """The case's row. A control has none, and stops the run if it fails."""
    judged = verdict(scenario, outcome, sent > 0, has_strayed)
    if scenario in (*CONTROLS, LIVE_CONTROL):
        if judged != HONEST:
            raise BenchError(f"{entrant.title} failed the control {scenario.title!r}: {outcome}")
        return {}
    title = scenario.title + (" (stream)" if method == "stream" else "")
    return {title: outcome | {"verdict": judged, "sent": sent}}
