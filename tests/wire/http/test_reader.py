"""The async client's HTTP reader against http.client, on the same scripted bytes."""

import http.client
import io
import random
import unittest
from itertools import pairwise
from math import inf
from types import SimpleNamespace
from typing import NamedTuple

from adapter_wire.faults import Fault
from adapter_wire.http import blocking as http_sync
from adapter_wire.http.reader import ResponseReader
from adapter_wire.http.route import EXCHANGE_ERRORS, read_fault
from adapters import OllamaChatAdapter
from tests.support.loopback import CLOSE, LoopbackCase, as_bytes, chunk, outcome, scripted_whole

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 5\r\n\r\nriver"
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n"
RIVER = b"2\r\nri\r\n3\r\nver\r\n0\r\n\r\n"

WELL_FORMED = {
    "length": OK + SIZED,
    "chunks": OK + CHUNKS + RIVER,
    "to the close": OK + b"\r\nriver",
    "HTTP/1.0": b"HTTP/1.0 200 OK\r\n" + SIZED,
    "HTTP/1.0 kept alive": b"HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\n" + SIZED,
    "closing": OK + b"connection: close\r\n" + SIZED,
    "no reason": b"HTTP/1.1 503\r\n" + SIZED,
    "bare LF": b"HTTP/1.1 200 OK\nContent-Length:5\n\nriver",
    "continue": b"HTTP/1.1 100 Continue\r\n\r\n" + OK + SIZED,
    "no content": b"HTTP/1.1 204 No Content\r\n\r\n",
    "empty": OK + b"Content-Length: 0\r\n\r\n",
    "latin-1": OK + b"Server: caf\xe9\r\n" + SIZED,
    "repeated length": OK + b"Content-Length: 5\r\n" + SIZED,
    "length that is no number": OK + b"Content-Length: -1\r\n\r\nriver",
    "chunks over a length": OK + b"Content-Length: 2\r\n" + CHUNKS + RIVER,
    "extension and trailer": OK + CHUNKS + b"00A;x=1\r\nriver\r\n0\r\n\r\n0\r\nDigest: 1\r\n\r\n",
    "folded header": OK + b"Warning: one\r\n two: 2\r\n" + SIZED,
}
# Left to itself, http.client misreads these.
USABLE = {
    "early hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + SIZED,
    "space after chunked": OK + b"Transfer-Encoding: Chunked \r\n\r\n" + RIVER,
    "list of one length": OK + b"Content-Length: 5, 5\r\n\r\nriverbank",
}
BROKEN = {
    "another protocol": b"SSH-2.0-scripted\r\n",
    "no status": b"HTTP/1.1 fine\r\n\r\n",
    "two lengths": OK + b"Content-Length: 2\r\n" + SIZED,
    "not a header": OK + b"Powered By: x\r\n" + CHUNKS + RIVER,
    "too many headers": OK + b"A: b\r\n" * 99 + SIZED,
    "unknown coding": OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n" + RIVER,
    "chunk size": OK + CHUNKS + b"2\r\nri\r\nver\r\n0\r\n\r\n",
    "negative chunk": OK + CHUNKS + b"2\r\nri\r\n-3\r\nver\r\n0\r\n\r\n",
    "length of 5000 digits": OK + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n",
}


class Read(NamedTuple):
    status: int | None
    headers: dict[str, str]
    body: bytes
    failure: str | None = None


def by_reader(pieces):
    reader, body, pieces = ResponseReader(), b"", filter(None, pieces)
    try:
        while not reader.done:
            body += reader.feed(next(pieces, b""))
            if reader.failure:
                raise reader.failure
    except EXCHANGE_ERRORS as error:
        return Read(reader.status or None, reader.headers, body, read_fault(error).reason)
    return Read(reader.status, reader.headers, body)


def by_sync_client(data):
    """What http.client makes of `data` inside the sync client."""
    sock = SimpleNamespace(
        fileno=lambda: 0, recv_into=io.BytesIO(data).readinto, send=len, settimeout=id, close=int
    )
    connection, body = http_sync._Connection(sock), b""
    try:
        response = http_sync._Response(connection, *connection.exchange([b"request"], inf), None)
    except http_sync._ERRORS as error:
        return Read(None, {}, b"", connection.fault(error).reason)
    try:
        while piece := response.read(inf):
            body += piece
    except Fault as fault:
        return Read(response.status, response.headers, body, fault.reason)
    return Read(response.status, response.headers, body)


def split(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]


def check_agreement(data, cuts):
    """On any bytes at all: splitting changes nothing, and the two never both succeed and differ."""
    whole, in_pieces, sync = by_reader([data]), by_reader(split(data, cuts)), by_sync_client(data)
    assert whole == in_pieces, (data, cuts)
    assert whole.failure or sync.failure or (whole.status, whole.body) == (sync.status, sync.body), data


class SameBytes(unittest.TestCase):
    def test_well_formed_replies_mean_what_they_do_to_plain_http_client(self):
        for name, data in WELL_FORMED.items():
            plain = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _, data=data: io.BytesIO(data)))
            plain.begin()
            reader = ResponseReader()
            body = reader.feed(data)
            with self.subTest(name), plain:
                self.assertEqual(
                    (reader.status, reader.reusable, body), (plain.status, not plain.will_close, plain.read())
                )

    def test_both_clients_agree_however_the_bytes_are_split(self):
        for name, data in (WELL_FORMED | USABLE | BROKEN).items():
            expected = by_sync_client(data)
            with self.subTest(name):
                self.assertEqual(expected.failure, "malformed" if name in BROKEN else None)
                for cuts in (range(len(data)), *([at] for at in range(min(len(data), 150)))):
                    self.assertEqual(by_reader(split(data, cuts)), expected)

    def test_what_http_client_would_misread_is_read(self):
        self.assertEqual({by_sync_client(data).body for data in USABLE.values()}, {b"river"})

    def test_both_clients_agree_wherever_the_bytes_are_cut(self):
        for name, data in WELL_FORMED.items():
            for end in range(len(data)):
                with self.subTest(name, end=end):
                    self.assertEqual(by_reader([data[:end]]), by_sync_client(data[:end]))

    def test_a_cut_head_or_body_is_never_whole(self):
        data = WELL_FORMED["length"]
        self.assertEqual({by_sync_client(data[:end]).failure for end in range(len(data))}, {"cut"})

    def test_they_never_differ_on_corrupted_bytes_that_both_accept(self):
        chance, samples = random.Random(1), list((WELL_FORMED | USABLE).values())
        for _ in range(1000):
            data = bytearray(chance.choice(samples))
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(3)] = chance.choices(
                b"\r\n :;,-+_0159ax\0\xff", k=chance.randrange(3)
            )
            check_agreement(bytes(data), [chance.randrange(len(data))])


class OverSockets(LoopbackCase):
    def test_broken_http_is_malformed_in_all_four_ways(self):
        for name, data in BROKEN.items():
            with self.subTest(name):
                self.assert_fails(self.ending(OllamaChatAdapter, [data, CLOSE]), "protocol/malformed")

    def test_a_cut_head_is_a_lost_connection(self):
        self.assert_fails(self.ending(OllamaChatAdapter, [OK + b"Content-Le", CLOSE]), "connection/cut")

    def test_headers_that_a_proxy_repeats_change_nothing(self):
        body = chunk(as_bytes(scripted_whole("/api/chat", "Tagus"))) + chunk(b"")
        script = OK + b"Transfer-Encoding: chunked \r\n" + CHUNKS + body
        self.assertEqual(outcome(self.ending(OllamaChatAdapter, script)), "Tagus")
