"""The headline figures as an SVG. It has no background, and only colours that read on light and on dark."""

from collections.abc import Iterator
from html import escape

from bench.clients import FORMAT_TITLES, FORMATS
from bench.works import CHARTED, COLUMNS, Figures, Work, compare

_INK, _PEER = "#737d89", "#969faa"
_OURS = {"Ollama": "#2f81f7", "generic": "#1fa187"}
_LEGEND = {
    "model-adapters, on Ollama": _OURS["Ollama"],
    "model-adapters, generic server": _OURS["generic"],
    "fastest peer": _PEER,
}
_MARGIN, _LABEL_WIDTH, _COLUMN_WIDTH, _LONGEST_BAR = 8, 184, 230, 104
_HEAD_HEIGHT, _ROW_HEIGHT, _BAR_PITCH, _BAR_HEIGHT = 58, 54, 14, 9
_WIDTH = _LABEL_WIDTH + _COLUMN_WIDTH * len(FORMATS)
_TITLE = "Client overhead of model-adapters and the fastest peer. Shorter is better."


def svg(figures: Figures) -> str:
    shown = [work for work in CHARTED if any(compare(work, ours, figures) for ours in COLUMNS)]
    height = _HEAD_HEIGHT + _ROW_HEIGHT * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" role="img" font-family="Helvetica, Arial, sans-serif">',
        f"<title>{_TITLE}</title>",
        *_head(),
    ]
    for number, work in enumerate(shown):
        parts += _row(work, figures, _HEAD_HEIGHT + _ROW_HEIGHT * number)
    return "\n".join([*parts, "</svg>\n"])


def _head() -> Iterator[str]:
    yield _text(_MARGIN, 18, "Shorter is better", 12)
    for column, (api, (label, colour)) in enumerate(zip(FORMATS, _LEGEND.items(), strict=True)):
        left = _LABEL_WIDTH + _COLUMN_WIDTH * column
        yield _bar(left, 9, _BAR_HEIGHT, colour)
        yield _text(left + 14, 18, label, 12)
        yield _text(left, _HEAD_HEIGHT - 9, f"{FORMAT_TITLES[api]} format", 13, "bold")


def _row(work: Work, figures: Figures, top: int) -> Iterator[str]:
    yield f'<path d="M{_MARGIN} {top}H{_WIDTH - _MARGIN}" stroke="{_INK}" stroke-opacity=".3"/>'
    yield _text(_MARGIN, top + _ROW_HEIGHT / 2 + 4, work.title, 13, "bold")
    for column, api in enumerate(FORMATS):
        found = {e.guise: each for e in COLUMNS if e.api == api and (each := compare(work, e, figures))}
        bars = [(each.ours, _OURS[guise], "") for guise, each in found.items()]
        bars += {(each.theirs, _PEER, f" {each.rival}") for each in found.values()}
        left = _LABEL_WIDTH + _COLUMN_WIDTH * column
        for number, (value, colour, name) in enumerate(bars):
            y = top + (_ROW_HEIGHT - _BAR_HEIGHT) / 2 + _BAR_PITCH * (number - (len(bars) - 1) / 2)
            length = max(2, _LONGEST_BAR * value / max(bars)[0])
            yield _bar(left, y, length, colour)
            label = work.show(value) + name
            yield _text(left + length + 5, y + _BAR_HEIGHT - 0.5, label, 11, colour=_INK if name else colour)


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y:g}" width="{length:.1f}" height="{_BAR_HEIGHT}" rx="2" fill="{colour}"/>'


def _text(x: float, y: float, text: str, size: int, weight: str = "normal", colour: str = _INK) -> str:
    style = f'font-size="{size}" font-weight="{weight}" fill="{colour}"'
    return f'<text x="{x:.1f}" y="{y:g}" {style}>{escape(text)}</text>'
