"""What makes two requests the same one, to the recorder and to the replay alike."""

from __future__ import annotations

import json
from typing import Any

from adapter_wire.redaction import distinctive_keys, redact
from adapter_wire.transport import HttpRequest

from ..wire_file import Entry


def request_in(request: HttpRequest) -> Any:
    return json.loads(redact(request.body.decode(), distinctive_keys(request.headers)) or "{}")


def key_of(entry: Entry) -> tuple[str, str, str]:
    return (
        entry.get("path", ""),
        entry.get("subject", ""),
        json.dumps(entry.get("request") or {}, sort_keys=True),
    )
