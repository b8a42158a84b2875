"""Read a function's description, and its parameters', from a Google, Sphinx or NumPy docstring."""

import re
from collections.abc import Mapping
from functools import lru_cache

_PARAMETER_TITLES = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters"
_OTHER_TITLES = "Returns?|Yields?|Raises|Examples?|Notes?|Warnings?|See Also|Attributes|References|Todo"
_SECTION_START = (
    rf"(?m)^(?=(?:{_PARAMETER_TITLES}):|(?:{_OTHER_TITLES}):[ ]*$|(?:Returns|Yields|Raises):"  # Google
    r"|\w[\w ]*\n-{3,}[ ]*$"  # NumPy
    r"|:\w[^:\n]*:(?!`))"  # Sphinx, but not a role such as :class:`Name`
)


@lru_cache(4096)
def read_docstring(docstring: str) -> tuple[str, Mapping[str, str]]:
    """The text before the first section, and each parameter's description."""
    description, *sections = re.split(_SECTION_START, docstring)
    notes: list[tuple[str, str]] = []
    for section in sections:
        if sphinx := re.match(r":(?:param|parameter|arg|argument|key|keyword) (?:[^:]* )?(\w+):", section):
            notes += [(sphinx[1], _entries(section[sphinx.start(1) :])[0].partition(":")[2])]
        elif google := re.match(rf"(?:{_PARAMETER_TITLES}):", section):
            for entry in _entries(section[google.end() :]):
                notes += re.findall(r"(?s)\A(\w+) *(?:\(.*?\))? *:(.*)", entry)
        elif numpy := re.match(rf"(?:{_PARAMETER_TITLES})\n-+", section):
            for entry in _entries(section[numpy.end() :]):
                heading, _, text = entry.partition("\n")
                notes += [(name.strip(), text) for name in heading.partition(":")[0].split(",")]
    return description.strip(), {name: " ".join(text.split()) for name, text in notes}


def _entries(body: str) -> list[str]:
    """Split a section at each line that is indented no further than its first."""
    indent = len(body.lstrip("\n")) - len(body.lstrip())
    return [entry.strip() for entry in re.split(rf"\n(?= {{0,{indent}}}\S)", body.lstrip("\n"))]
