"""Fuzz the wire layer with atheris, which has to be installed. A finding belongs in tests/.

    python3 -m bench.fuzz http|framing|reply [-max_total_time=120] [other libFuzzer options]

http holds the response reader to http.client, framing holds both stream framings to themselves however the
bytes are split, and reply lets nothing but a result or an AdapterError out of any format.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["adapter_wire", "adapters", "http"]):
    from adapter_tools.canned import CannedResponse, CannedTransport
    from adapter_tools.cases import CASES, ask
    from adapter_tools.wire_file import body_bytes, is_stream, load
    from adapter_wire.decoder import FRAMINGS
    from adapters import ADAPTERS, AdapterError
    from tests.support.loopback import gist
    from tests.wire.http.test_reader import BROKEN, COMPRESSED, USABLE, WELL_FORMED, check_agreement, split

_CASES = [CASES["complete"], next(case for case in CASES.values() if case.request.tools)]
#: The reply target's first byte picks one of these.
_SETTINGS = list(product(ADAPTERS, (200, 400), (False, True), _CASES))


def _cuts(data: bytes) -> range:
    return range(0, len(data), 1 + len(data) % 23 + len(data) // 32)


def fuzz_http(data: bytes) -> None:
    check_agreement(data, _cuts(data))


def fuzz_framing(data: bytes) -> None:
    for framing in FRAMINGS.values():
        payloads = []
        for pieces in ([data], split(data, _cuts(data))):
            feed = framing().feed
            payloads.append([payload for piece in (*filter(None, pieces), b"") for payload in feed(piece)])
        assert payloads[0] == payloads[1] and all(payloads[0])


def fuzz_reply(data: bytes) -> None:
    api, status, stream, case = _SETTINGS[sum(data[:1]) % len(_SETTINGS)]

    def ending(pieces: list[bytes]) -> object:
        transport = CannedTransport(lambda request: CannedResponse(status, pieces))
        adapter = ADAPTERS[api]("127.0.0.1:1", server="generic", transport=transport)
        ended = ask(adapter, "fuzzed", case._replace(stream=stream))
        (ended.message if isinstance(ended, AdapterError) else ended.text).encode()  # it can be printed
        return gist(ended)

    body = data[1:]
    whole = ending([body])
    assert not stream or whole == ending(split(body, _cuts(body)))


def _recorded_seeds() -> list[bytes]:
    """The start and the end of each recorded reply, after the byte that picks its setting."""
    root = Path(__file__).parent.parent
    seeds = []
    for path in (root / "wire-record.json", *root.glob("evidence/*.recording.json")):
        for row in load(path).rows:
            status, case = 200 if row["status"] == 200 else 400, _CASES["tools" in row["request"]]
            setting = bytes([_SETTINGS.index((row["adapter"], status, is_stream(row), case))])
            body = body_bytes(row)
            seeds += [setting + body[:800], setting + body[-800:].partition(b"\n")[2]]
    return seeds


TARGETS: dict[str, tuple[Callable[[bytes], None], Callable[[], list[bytes]]]] = {
    "http": (fuzz_http, lambda: list((WELL_FORMED | USABLE | COMPRESSED | BROKEN).values())),
    "framing": (fuzz_framing, _recorded_seeds),
    "reply": (fuzz_reply, _recorded_seeds),
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    target, seeds = TARGETS[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp(prefix="adapters-fuzz-"))  # it stays, with any finding in it
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = ["-max_total_time=120", "-max_len=1000", f"-artifact_prefix={corpus}/", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *options, str(corpus)], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
