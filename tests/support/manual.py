"""The pages of the manual, and the snippets in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"(?ms)^(?:<!-- run by ([^\n]*) -->\n)?```(\w*)\n(.*?)^```")


class Snippet(NamedTuple):
    #: What the comment above it names. Without one, tests/live/test_docs.py runs it.
    run_by: str
    language: str
    code: str


def snippets(page):
    return [Snippet(*found) for found in FENCE.findall(page.read_text("utf-8"))]
