"""The response reader against http.client, on the same scripted bytes."""

import gzip
import http.client
import io
import random
import re
import unittest
import zlib
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

from adapter_wire.faults import Fault
from adapter_wire.http.reader import ResponseReader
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
    "separator for a reason": b"HTTP/1.1 200 \x1e\r\n" + SIZED,
    "much folding": OK + b"Warning: one\r\n" + b" more\r\n" * 100 + SIZED,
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
    "chunk longer than its size": OK + CHUNKS + b"2\r\nriXX3\r\nver\r\n0\r\n\r\n",
    "chunk shorter than its size": OK + CHUNKS + b"3\r\nri\r\n3\r\nver\r\n0\r\n\r\n",
    "bare LF after a chunk": OK + CHUNKS + b"5\r\nriver\n0\r\n\r\n",
    "bare LF after a size": OK + CHUNKS + b"5\nriver\r\n0\r\n\r\n",
    "chunks after the last": OK + CHUNKS + b"2\r\nri\r\n0\r\n3\r\nver\r\n0\r\n\r\n",
    **{
        f"chunk size {size}": OK + CHUNKS + size.encode() + b"\r\nriver\r\n0\r\n\r\n"
        for size in ("0x5", "+5", "0_5", " 5", "5 5", "", "5;a\rb")
    },
    "length of 5000 digits": OK + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n",
}
GZIP = gzip.compress(b"river", mtime=0)
COMPRESSED = {
    "gzip": OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(GZIP) + GZIP,
    "deflate to the close": OK + b"Content-Encoding: deflate\r\n\r\n" + zlib.compress(b"river"),
    "two members in chunks": OK
    + b"Content-Encoding: gzip\r\n"
    + CHUNKS
    + b"".join(chunk(gzip.compress(part, mtime=0)) for part in (b"ri", b"ver"))
    + chunk(b""),
}


class Read(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes
    failure: str | None = None


def by_reader(pieces, reader=None):
    reader, body, pieces = reader or ResponseReader(), b"", filter(None, pieces)
    try:
        while not reader.done:
            body += reader.take() if reader.holds else reader.feed(next(pieces, b""))
    except Fault as fault:
        return Read(reader.status, reader.headers, body, fault.reason)
    return Read(reader.status, reader.headers, body)


def by_http_client(data):
    """The status, the body, and whether the connection stays open."""
    with http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(data))) as reply:
        reply.begin()
        return reply.status, reply.read(), not reply.will_close


def split(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]


def check_agreement(data, cuts):
    """On any bytes at all: splitting changes nothing, and what is read is what http.client reads."""
    whole, in_pieces = by_reader([data]), by_reader(split(data, cuts), ResponseReader(by_chunk=True))
    if "content-encoding" in whole.headers:  # zlib drops the output of the step that fails
        assert whole.failure == in_pieces.failure and (whole.failure or whole == in_pieces), (data, cuts)
        return
    assert whole == in_pieces, (data, cuts)
    if not whole.failure and not _is_misread_by_http_client(data, whole):
        assert (whole.status, whole.body) == by_http_client(data)[:2], data


def _is_misread_by_http_client(data, read):
    plain = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(data)))
    with plain:
        try:
            plain.begin()
        except http.client.BadStatusLine as error:
            if re.search("[\x1c-\x1f]", error.line):  # it splits at these, and then cannot read the number
                return True
            raise
        except http.client.HTTPException as error:
            if "more than 100 headers" in str(error):  # it counts each line of a folded one
                return True
            raise
    is_chunked, length = (
        read.headers.get("transfer-encoding", "").lower() == "chunked",
        read.headers.get("content-length", ""),
    )
    return (
        plain.status < 200  # it skips no interim reply but 100
        or plain.chunked != (is_chunked and read.status not in (204, 304))  # it keeps spaces after a value
        or (not is_chunked and length != "" and not length.isdecimal())  # it reads +5 and 0_5, but not "5, 5"
    )


class SameBytes(unittest.TestCase):
    def test_well_formed_replies_mean_what_they_do_to_http_client(self):
        for name, data in WELL_FORMED.items():
            read = by_reader([data], reader := ResponseReader())
            with self.subTest(name):
                self.assertEqual((read.status, read.body, reader.reusable), by_http_client(data))

    def test_splitting_the_bytes_changes_nothing(self):
        for name, data in (WELL_FORMED | USABLE | COMPRESSED | BROKEN).items():
            expected = by_reader([data])
            with self.subTest(name):
                self.assertEqual(expected.failure, "malformed" if name in BROKEN else None)
                for cuts in (range(len(data)), *([at] for at in range(min(len(data), 150)))):
                    self.assertEqual(by_reader(split(data, cuts)), expected)

    def test_what_http_client_would_misread_or_leave_compressed_is_read(self):
        self.assertEqual({by_reader([data]).body for data in (USABLE | COMPRESSED).values()}, {b"river"})

    def test_a_reply_cut_before_its_last_chunk_or_byte_is_never_whole(self):
        for data in (WELL_FORMED["length"], WELL_FORMED["chunks"][:-2], *list(COMPRESSED.values())[:1]):
            self.assertIsNone(by_reader([data]).failure)
            self.assertEqual({by_reader([data[:end]]).failure for end in range(len(data))}, {"cut"})
        self.assertEqual(by_reader([COMPRESSED["deflate to the close"][:-1]]).failure, "cut")

    def test_what_came_before_a_broken_chunk_is_given_and_the_break_is_seen_at_once(self):
        reader = ResponseReader()
        self.assertEqual(reader.feed(OK + CHUNKS + b"2\r\nriX"), b"ri")
        self.assertEqual((reader.status, reader.holds, reader.reusable), (200, True, False))
        self.assertRaisesRegex(Fault, "chunk", reader.take)

    def test_chunks_that_arrive_together_are_one_piece_unless_they_are_wanted_apart(self):
        self.assertEqual(ResponseReader().feed(WELL_FORMED["chunks"]), b"river")
        reader = ResponseReader(by_chunk=True)
        pieces = [reader.feed(WELL_FORMED["chunks"]), reader.take(), reader.take()]
        self.assertEqual((pieces, reader.done, reader.reusable), ([b"ri", b"ver", b""], True, True))

    def test_bytes_after_the_end_rule_out_reuse(self):
        for data in (WELL_FORMED["length"], WELL_FORMED["chunks"], COMPRESSED["gzip"]):
            read = by_reader([data + b"H"], reader := ResponseReader())
            self.assertEqual((read.body, read.failure, reader.reusable), (b"river", None, False))

    def test_corrupted_bytes_are_refused_or_read_as_http_client_reads_them(self):
        chance, samples = random.Random(1), list((WELL_FORMED | USABLE | COMPRESSED).values())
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
