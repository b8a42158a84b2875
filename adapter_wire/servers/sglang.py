"""SGLang, which has to be known because its imitation of Ollama's API hides a cut reply."""

from __future__ import annotations

from ..driver import Plan
from ..profiles import SGLANG
from .base import Backend, Identity, Signs


class SgLang(Backend):
    name = SGLANG.name

    def recognise(self, signs: Signs) -> Plan[Identity | None]:
        return Identity(SGLANG) if (yield from signs.owners()) == {"sglang"} else None
