"""`serve`: replay a recording over HTTP to any client, or stand in front of a server and record."""

from __future__ import annotations

import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from adapter_wire.http.address import locate
from adapter_wire.redaction import printable
from adapter_wire.transport import Transport
from adapters import settings_from_env

from .. import wire_file
from ..recording import Recorder, Replay
from ..recording.server import WireServer

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="the recording")
    add("--port", type=port, default=0, metavar="N", help="on 127.0.0.1 (default: any free one)")
    add = parser.add_argument_group("recording").add_argument
    add("--record-from", metavar="URL", help="pass requests on to this server, and save them on exit")
    add("--allow-remote", action="store_true", help="allow a host that is not local")
    add("--timeout", type=seconds, default=300, metavar="SECONDS", help="for each reply (default: 300)")


def port(text: str) -> int:
    if not 0 <= (number := int(text)) <= 65535:
        raise ValueError
    return number


def seconds(text: str) -> float:
    if not 0 < (number := float(text)) <= 10**6:
        raise ValueError
    return number


def run(arguments: Namespace) -> int:
    return _replay(arguments) if arguments.record_from is None else _record(arguments)


def _replay(arguments: Namespace) -> int:
    if not Path(arguments.file).exists():
        raise ValueError(f"there is no {arguments.file}; to record it, add --record-from URL")
    replay = Replay(arguments.file)
    root = str(replay.recording.environment.get("root", ""))
    if misses := _serve(replay, arguments.port, f"replaying {arguments.file}", root=root).misses:
        _tell(f"requests that {arguments.file} lacks: {misses}")
    return 1 if misses else 0


def _record(arguments: Namespace) -> int:
    allow_remote = arguments.allow_remote or settings_from_env()["allow_remote"]
    try:
        address, root, _ = locate(arguments.record_from, "/v1/chat/completions", allow_remote)
    except ValueError as error:
        raise ValueError(str(error).replace("base_url", "--record-from", 1)) from None
    if address.host in ("127.0.0.1", "localhost") and address.port == arguments.port:
        raise ValueError("--record-from names this command's own port")
    if Path(arguments.file).is_file() and Path(arguments.file).stat().st_size:
        wire_file.load(arguments.file)  # only a recording is replaced
    with Recorder(arguments.file) as recorder:
        if root:
            recorder.environment["root"] = root
        doing = f"recording {address.url(root)} to {arguments.file}"
        server = _serve(
            recorder, arguments.port, doing, address=address, root=root, timeout=arguments.timeout
        )
        if not server.requests:
            raise ValueError(f"no request was made to {server.url}, so {arguments.file} was not written")
    if recorder.is_saved:
        _tell(f"requests saved in {arguments.file}: {server.requests}")
    return 0 if recorder.is_saved else 1


def _serve(transport: Transport, port: int, doing: str, **settings: Any) -> WireServer:
    """Serve until a signal comes."""
    try:
        server = WireServer(transport, port, tell=_tell, **settings)
    except OSError as error:
        raise ValueError(f"cannot listen on port {port}: {error.strerror}") from None
    caught: list[int] = []
    for name in _STOP_SIGNALS:  # they stay caught, so that a second Ctrl-C does not lose the recording
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), lambda number, _: caught.append(number))
    with server:
        print(server.url, flush=True)
        _tell(f"{doing}; Ctrl-C ends it")
        while not caught:
            time.sleep(0.05)
    if caught[0] == signal.SIGINT and sys.stderr.isatty():
        _tell("")  # the terminal has echoed ^C
    return server


def _tell(line: str) -> None:
    with suppress(OSError):  # a terminal that has gone must not cost the recording
        sys.stderr.write(printable(line) + "\n")
