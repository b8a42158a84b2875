"""What moved between two recordings or two manifests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from adapter_wire.json_text import dig
from adapter_wire.reply import over_limit
from adapters import Adapter, AdapterError, ChatResult, Embeddings, Provenance, TokenCount

from . import manifest, wire_file
from .cases import Ending, escaped_limit
from .exchanges import NO_MODEL, Exchange, Exchanges, exchanges_in
from .files import StrPath, read_json
from .manifest import Manifest
from .measures import SAME_VECTOR, Measured, is_measure, is_sound, likeness
from .names import check_known, plain_model
from .probe.catalogue import is_good
from .probe.findings import Finding
from .provenance import Recorded, moved
from .recording.player import Player
from .report import named_entries
from .verdict import is_expected
from .wire_file import Entry, Recording

Kind = Literal["REGRESSION", "improved", "changed", "added"]
Move = tuple[Kind, str, str]
Item = TypeVar("Item")
_Played = tuple[Entry, Ending | Measured]
_Case = _Played | Exchange
#: By model and format: what was measured, and each probe or case.
Side = dict[tuple[str, str], tuple[Provenance, Mapping[str, Item]]]


class Change(NamedTuple):
    kind: Kind
    model: str
    api: str
    #: A probe or a case.
    name: str
    old: str
    new: str
    #: What the new file says of it: a probe's evidence, or a case's error.
    why: str = ""


class Narrowing(NamedTuple):
    """What to compare. A part that is empty leaves everything in."""

    models: Sequence[str] = ()
    apis: Sequence[str] = ()
    #: Probes or cases.
    names: Sequence[str] = ()


_EVERYTHING = Narrowing()


class Diff(NamedTuple):
    #: The parts of the tuple that differ, which are no regression by themselves.
    moved: list[str]
    changes: list[Change]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.kind == "REGRESSION"]


def of_files(old: StrPath, new: StrPath, only: Narrowing = _EVERYTHING) -> Diff:
    """The first file says which kind both must be."""
    before, after = read_json(old), read_json(new)
    if dig(before, "manifests") is not None:
        return of_manifests(manifest.from_document(before, old), manifest.from_document(after, new), only)
    recordings = wire_file.from_document(before, old), wire_file.from_document(after, new)
    for path, recording in zip((old, new), recordings, strict=True):
        if not (recording.rows or Player(recording).measures() or exchanges_in(recording)):
            raise ValueError(f"{path} has no exchanges to compare")
    return of_recordings(*recordings, only=only)


def of_manifests(old: Sequence[Manifest], new: Sequence[Manifest], only: Narrowing = _EVERYTHING) -> Diff:
    sides = _narrowed(_probes(old), _probes(new), only, "probe")
    return _compare(
        *sides, _probe_moves, lambda name, found: is_good(name, found.state), lambda found: found.evidence
    )


def of_recordings(
    old: Recording, new: Recording, formats: Sequence[type[Adapter]] = (), only: Narrowing = _EVERYTHING
) -> Diff:
    before = exchanges_in(old)
    after = exchanges_in(new, like=before)
    was = _cases(Player(old, formats), _comparable(before, after))
    now = _cases(Player(new, formats), _comparable(after, before))
    return _compare(*_narrowed(was, now, only, "case"), _moves, _went_well, _error_message)


def _comparable(own: Exchanges, other: Exchanges) -> list[Exchange]:
    """Which look-ups a client makes depends on its release and on the server, so one may come or go."""
    names = {each.name for each in other.values()}
    return [each for each in own.values() if each.name in names or not each.may_be_a_look_up]


def _narrowed(old: Side[Item], new: Side[Item], only: Narrowing, noun: str) -> tuple[Side[Item], Side[Item]]:
    """The two sides, paired and without what was not asked for."""
    models = [plain_model(model) for model in only.models]
    check_known("model", models, (model for model, _ in (*old, *new)))
    check_known("format", only.apis, (api for _, api in (*old, *new)))
    check_known(noun, only.names, (name for _, items in (*old.values(), *new.values()) for name in items))
    was, now = _only_model(old), _only_model(new)
    if was and now and all(model != now for model, _ in old):  # one model against another
        old = {(now if model == was else model, api): measured for (model, api), measured in old.items()}
        models = [now if model == was else model for model in models]
    if not old.keys() & new.keys():
        raise ValueError(
            "the files have no model and format in common; to compare two models, give one in each"
        )
    kept: tuple[Side[Item], Side[Item]] = {}, {}
    for side, own in zip((old, new), kept, strict=True):
        for (model, api), (provenance, items) in side.items():
            chosen = {name: item for name, item in items.items() if name in (only.names or items)}
            if model in (models or [model]) and api in (only.apis or [api]) and (chosen or not only.names):
                own[model, api] = provenance, chosen
    if not any(kept):
        raise ValueError(f"neither file has that model, format and {noun} together")
    return kept


def _only_model(side: Side[Item]) -> str | None:
    """The model that a file is about, if that is one. A chat model may have an embedding model beside it."""
    main = {
        model
        for (model, _), (_, items) in side.items()
        if not items or not all(isinstance(item, Exchange) for item in items.values())
    }
    models = main or {model for model, _ in side} - {NO_MODEL}
    return min(models) if len(models) == 1 else None


def _compare(
    old: Side[Item],
    new: Side[Item],
    moves: Callable[[str, Item, Item], Iterable[Move]],
    was_good: Callable[[str, Item], bool],
    explain: Callable[[Item], str],
) -> Diff:
    parts: dict[str, None] = {}
    changes = []
    for key in old | new:
        if key not in new or key not in old:
            whole: Move = (
                ("REGRESSION", "present", "absent") if key in old else ("added", "absent", "present")
            )
            changes.append(Change(whole[0], *key, "(all)", *whole[1:]))
            continue
        (was, before), (now, after) = old[key], new[key]
        parts |= {(f"{key[0]}: " if p.startswith("digest") else "") + p: None for p in moved(was, now)}
        for name in {**before, **after}:
            found: Iterable[Move]
            if name not in before:
                found = [("added", "absent", "present")]
            elif name not in after:
                found = [("REGRESSION" if was_good(name, before[name]) else "changed", "present", "absent")]
            else:
                found = moves(name, before[name], after[name])
            why = explain(after[name]) if name in after else ""
            changes += [Change(kind, *key, name, first, second, why) for kind, first, second in found]
    return Diff(list(parts), changes)


def _kind(was_good: bool, is_now_good: bool) -> Kind:
    return "changed" if was_good == is_now_good else "REGRESSION" if was_good else "improved"


def _probes(manifests: Sequence[Manifest]) -> Side[Finding]:
    side: Side[Finding] = {}
    for provenance, _, probes in manifests:
        if (key := (plain_model(provenance.model), provenance.api)) in side:
            raise ValueError(f"one file has two manifests for {' on '.join(key)}; keep one to compare")
        side[key] = provenance, probes
    return side


def _probe_moves(name: str, old: Finding, new: Finding) -> Iterator[Move]:
    if old.state != new.state:
        yield _kind(is_good(name, old.state), is_good(name, new.state)), old.state, new.state


def _cases(player: Player, exchanges: Iterable[Exchange]) -> Side[_Case]:
    recorded = Recorded(player)
    found: dict[tuple[str, str], tuple[Provenance, dict[str, _Case]]] = {}
    entries = [*player.entries(), *player.measures()]
    plain = named_entries(entry | {"model": plain_model(entry["model"])} for entry in entries)
    for entry, (labels, name) in zip(entries, plain, strict=True):
        _, cases = found.setdefault((labels["model"], labels["adapter"]), (recorded.of(entry), {}))
        cases[name] = entry, player.measured(entry) if "exchanges" in entry else player.ending(entry)
    for each in exchanges:
        if (key := (plain_model(each.model), each.api)) not in found:
            found[key] = recorded.of({"model": each.model, "adapter": each.api}), {}
        found[key][1][each.name] = each
    return dict(found)


def _went_well(name: str, case: _Case) -> bool:
    if isinstance(case, Exchange):
        return not all(turn.failed for turn in case.turns)
    return _is_good(*case)


def _moves(name: str, old: _Case, new: _Case) -> Iterable[Move]:
    if not isinstance(old, Exchange) and not isinstance(new, Exchange):
        return _case_moves(old, new)
    if isinstance(old, Exchange) and isinstance(new, Exchange):
        return dict.fromkeys(_exchange_moves(old, new))
    raise ValueError(f"{name} is a standard case in one file, and an application's request in the other")


def _exchange_moves(old: Exchange, new: Exchange) -> Iterator[Move]:
    for at in range(max(len(old.turns), len(new.turns))):
        was, now = (each.turns[min(at, len(each.turns) - 1)] for each in (old, new))  # as a replay answers
        before, after = was.ending, now.ending
        if was.summary != now.summary:
            yield _kind(not was.failed, not now.failed), was.summary, now.summary
        if isinstance(before, Embeddings) and isinstance(after, Embeddings):
            yield from _vector_moves(before, after, same_texts=old.texts == new.texts)
            yield from _count_moves("input", before.input_tokens, after.input_tokens)
        elif isinstance(before, TokenCount) and isinstance(after, TokenCount):
            yield from _size_moves(before, after)
        elif isinstance(before, Embeddings) and not now.failed:
            yield "REGRESSION", "vectors", "vectors in another shape"


def _is_good(entry: Entry, ending: Ending | Measured) -> bool:
    if is_measure(entry) and not isinstance(ending, ChatResult):
        return is_sound(entry["case"], ending)
    return isinstance(ending, ChatResult | AdapterError) and is_expected(entry, ending)


def _case_moves(old: _Played, new: _Played) -> Iterator[Move]:
    (_, before), (entry, after) = old, new
    if isinstance(before, ChatResult) and isinstance(after, ChatResult):
        escaped = [escaped_limit(entry["case"], ending) for ending in (before, after)]
        if escaped[0] != escaped[1]:
            was, now = ("limit ignored" if each else "limit held" for each in escaped)
            yield _kind(not escaped[0], not escaped[1]), was, now
        else:
            yield from _finish_moves(before, after, _is_sampled(entry))
        yield from _result_moves(before, after)
        yield from _extra_moves(before, after, with_timings=entry["case"] in ("complete", "stream"))
    elif isinstance(before, Embeddings) and isinstance(after, Embeddings):
        yield from _vector_moves(before, after)
        if _is_good(*old) != _is_good(*new):
            was, now = ("text whole" if _is_good(*each) else "text cut" for each in (old, new))
            yield _kind(_is_good(*old), _is_good(*new)), was, now
        else:
            yield from _count_moves("input", before.input_tokens, after.input_tokens)
    elif isinstance(before, TokenCount) and isinstance(after, TokenCount):
        yield from _size_moves(before, after)
    elif (was := _summary(before)) != (now := _summary(after)):
        kind = _kind(_is_good(*old), _is_good(*new))
        if kind == "changed" and {was, now} == {"result", "unsupported"}:  # a case may allow either
            kind = _kind(was == "result", now == "result")
        yield kind, was, now


def _error_message(case: _Case) -> str:
    ending = case.worst.ending if isinstance(case, Exchange) else case[1]
    return ending.message if isinstance(ending, AdapterError) else ""


def _summary(ending: Ending | Measured) -> str:
    return ending.reason if isinstance(ending, AdapterError) else "result"


def _is_sampled(entry: Entry) -> bool:
    request = entry.get("request")
    return 0 not in (dig(request, "temperature"), dig(request, "options", "temperature"))


def _finish_moves(old: ChatResult[object], new: ChatResult[object], is_sampled: bool) -> Iterator[Move]:
    """Wording is not compared, and nor is its length, unless that shows a limit no longer holding."""
    limit = old.output_tokens if old.finish == "length" else None
    if limit and over_limit(new.output_tokens or 0, limit):
        yield "REGRESSION", f"ended by the limit at {limit} tokens", f"{new.output_tokens} tokens"
    elif old.finish != new.finish and "tool" not in (old.finish, new.finish):
        is_chance = is_sampled and "unknown" not in (old.finish, new.finish)
        # With no count, a reply that is now whole cannot be told from a limit that is now ignored.
        is_unclear = (old.finish, new.finish) == ("length", "stop") and new.output_tokens is None
        order = ("unknown", "length", "stop").index
        is_worse = order(new.finish) < order(old.finish)
        kind: Kind = "changed" if is_chance or is_unclear else _kind(is_worse, not is_worse)
        yield kind, f"finish {old.finish}", f"finish {new.finish}"


def _result_moves(old: ChatResult[object], new: ChatResult[object]) -> Iterator[Move]:
    if (was := _calls(old)) != (now := _calls(new)):
        yield "REGRESSION" if old.tool_calls else "changed", was, now
    if bool(old.thinking) != bool(new.thinking):
        yield "REGRESSION", *(("thinking", "no thinking") if old.thinking else ("no thinking", "thinking"))
    yield from _count_moves("input", old.input_tokens, new.input_tokens)
    if None in (old.output_tokens, new.output_tokens):
        yield from _count_moves("output", old.output_tokens, new.output_tokens)


def _count_moves(what: str, old: int | None, new: int | None) -> Iterator[Move]:
    if old != new:
        was, now = (f"{'unknown' if count is None else count} {what} tokens" for count in (old, new))
        yield _kind(old is not None, new is not None), was, now


def _size_moves(old: TokenCount, new: TokenCount) -> Iterator[Move]:
    yield from _count_moves("input", old.input_tokens, new.input_tokens)
    yield from _count_moves("context", old.context_tokens, new.context_tokens)


def _extra_moves(old: ChatResult[object], new: ChatResult[object], with_timings: bool) -> Iterator[Move]:
    """Only whether they are given: their values differ from run to run."""
    given = {"logprobs": [each.logprobs is not None for each in (old, new)]}
    if with_timings:
        given["timings"] = [each.evidence.generate_ms is not None for each in (old, new)]
    for what, (had, has) in given.items():
        if had != has:
            yield _kind(had, has), what if had else f"no {what}", what if has else f"no {what}"


def _vector_moves(old: Embeddings, new: Embeddings, same_texts: bool = True) -> Iterator[Move]:
    """Vectors that moved cannot be searched together with those already stored."""
    was, now = (f"{len(each.vectors[0])} dimensions" for each in (old, new))
    if was != now:
        yield "REGRESSION", was, now
    elif not same_texts:
        yield "changed", "texts", "other texts, so the vectors were not compared"
    elif (cosine := likeness(old, new)) < SAME_VECTOR:
        yield "REGRESSION", "vectors", f"other vectors (cosine {cosine:.4f})"


def _calls(result: ChatResult[object]) -> str:
    calls = sorted(f"{call.name}({', '.join(sorted(call.arguments))})" for call in result.tool_calls)
    return " ".join(calls) or "no tool call"
