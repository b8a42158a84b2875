"""A loopback server that plays a Script. It runs in the harness's process, and the clients in their own."""

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from bench import hosted, replies
from bench.clients import EMBED_PATHS, NATIVE, PATHS
from bench.replies import MODEL, Script

_APIS = {path: api for api, path in PATHS.items()}
_PROMPT_CHECK = Script(replies.words(1), finish="length")
_DRIPPED_BYTES = 8
_POLL_SECONDS = 0.1


class Heard(NamedTuple):
    #: A chat request that is not one of this library's checks.
    is_chat: bool
    has_prompt: bool


class Mock(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, guise: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.guise = guise
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = Script()
        self.heard: list[Heard] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up at any time
            super().handle_error(request, client_address)


@contextmanager
def serving(guise: str) -> Iterator[Mock]:
    with Mock(guise) as mock:
        threading.Thread(target=mock.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield mock
        finally:
            mock.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Mock
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, path = json.loads(raw or "{}"), urlsplit(self.path).path  # as a proxy, it gets a whole URL
        guise, api = self.server.guise, _APIS.get(path)
        is_check = body.get("options", {}).get("num_predict") == 1 or body.get("messages") == []
        self.server.heard.append(Heard(api is not None and not is_check, "messages" in body))
        model = body.get("model", body.get("name", MODEL))
        if path not in hosted.PATHS[guise]:
            self._send(404, b"404 page not found", "text/plain")
        elif model not in (MODEL, hosted.EMBEDDER):
            self._refuse(api or NATIVE, 404, f"model '{model}' not found")
        elif path in EMBED_PATHS.values():
            self._send(200, hosted.embeddings(path, body))
        elif api is None:
            self._send(200, hosted.look_up(guise, path, model))
        elif (answer := hosted.without_generating(body)) is not None:
            self._send(200, replies.encode(answer))
        else:
            script = _PROMPT_CHECK if is_check else self.server.script
            self._chat(api, script, body.get("stream", api == NATIVE), hosted.count_tokens(body))

    do_GET = do_POST

    def _chat(self, api: str, script: Script, stream: bool, input_tokens: int) -> None:
        time.sleep(script.wait)
        if script.redirect_to:
            location = f"Location: {script.redirect_to}{self.path}\r\nContent-Length: 0"
            self.wfile.write(self._head(307, "text/plain", location))
        elif script.status != 200:
            self._refuse(api, script.status, "the runner stopped unexpectedly")
        elif stream:
            self._stream(api, script, _chunks(api, script, input_tokens))
        else:
            self._send(200, replies.whole(api, script, input_tokens), drip=script.drip)

    def _refuse(self, api: str, status: int, message: str) -> None:
        self._send(status, replies.encode(replies.error(api, status, message)))

    def _send(self, status: int, body: bytes, kind: str = "application/json", drip: float = 0) -> None:
        head = self._head(status, f"{kind}; charset=utf-8", f"Content-Length: {len(body)}")
        dripped = _DRIPPED_BYTES if drip else 0
        self._write(head, [*(bytes([byte]) for byte in body[:dripped]), body[dripped:]], drip)

    def _stream(self, api: str, script: Script, chunks: list[bytes]) -> None:
        kind = "application/x-ndjson" if api == NATIVE else "text/event-stream"
        self._write(self._head(200, kind, "Transfer-Encoding: chunked"), chunks, script.gap)
        if script.ending == "cut":
            self.close_connection = True

    def _write(self, head: bytes, pieces: list[bytes], gap: float) -> None:
        if not gap:
            self.wfile.write(b"".join([head, *pieces]))
            return
        self.wfile.write(head)
        for piece in pieces:
            time.sleep(gap)
            self.wfile.write(piece)

    def _head(self, status: int, kind: str, framing: str) -> bytes:
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"Content-Type: {kind}"]
        return "\r\n".join([*lines, f"Date: {self.date_time_string()}", framing, "\r\n"]).encode()


@lru_cache(maxsize=64)
def _chunks(api: str, script: Script, input_tokens: int) -> list[bytes]:
    """One HTTP chunk for each event, as Ollama sends them."""
    chunks = [b"%x\r\n%s\r\n" % (len(event), event) for event in replies.events(api, script, input_tokens)]
    if script.ending != "cut":
        chunks[-1] += b"0\r\n\r\n"
    return chunks
