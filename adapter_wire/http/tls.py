"""TLS over any connection. This module is loaded by the first use of TLS.

The socket stays in plain hands, so a server's alert can still be read after a write has failed.
"""

from __future__ import annotations

import ssl
from contextlib import suppress

from ..faults import Fault
from ..late import LOADING
from .connection import READ_SIZE, Connection
from .reader import lost_connection

_TRUST_ADVICE = "for a private CA, pass ssl_context= or set SSL_CERT_FILE"
_IDENTITY_ADVICE = "if the server wants a client certificate, pass one that it accepts in ssl_context="
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)  # OpenSSL's X509_V_ERR codes


def default_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def check_context(context: object) -> None:
    advice = "make one with ssl.create_default_context(cafile=...)"
    if not isinstance(context, ssl.SSLContext):
        raise ValueError(f"ssl_context: expected an ssl.SSLContext, not {type(context).__name__}; {advice}")
    if context.protocol == ssl.PROTOCOL_TLS_SERVER:
        raise ValueError(f"ssl_context: this one is for a server; {advice}")
    if context.verify_mode == ssl.CERT_NONE:
        raise ValueError(f"ssl_context: this one would accept any certificate; {advice}")


def _fault(error: ssl.SSLError) -> Fault:
    advice = None
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = _TRUST_ADVICE if getattr(error, "verify_code", None) in _UNKNOWN_ISSUER else None
    elif "ALERT" in (getattr(error, "reason", None) or ""):
        advice = _IDENTITY_ADVICE
    return Fault("tls", f"TLS failed: {error}", advice=advice)


class TlsConnection(Connection):
    def __init__(self, plain: Connection, context: ssl.SSLContext, host: str) -> None:
        self._plain = plain
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        with LOADING:
            self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        #: Under TLS 1.3 the server judges our certificate only after our side of the handshake is over.
        self._accepted = False

    async def shake_hands(self, deadline: float) -> None:
        while True:
            try:
                with LOADING:  # it takes OpenSSL's own locks, which a forked child would find held for ever
                    self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self._flush(deadline)
            except ssl.SSLError as error:
                with suppress(OSError):
                    self._flush(deadline)  # the alert that tells the server why
                raise _fault(error) from None
            if not self._incoming.write(await self._plain.areceive(deadline)):
                self._incoming.write_eof()
        self._flush(deadline)
        if (protocol := self._tls.selected_alpn_protocol()) not in (None, "http/1.1"):
            raise Fault("tls", f"ssl_context asked the server for {protocol}, and only HTTP/1.1 is spoken")

    def _flush(self, deadline: float) -> None:
        if self._outgoing.pending:
            self._plain.send(self._outgoing.read(), deadline)

    def send(self, data: bytes, deadline: float) -> None:
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[self._tls.write(unsent[:READ_SIZE]) :]
            self._flush(deadline)

    def receive(self, deadline: float) -> bytes:
        while (data := self._decrypt(deadline)) is None:
            if not self._incoming.write(self._plain.receive(deadline)):
                return self._end()
        return data

    async def areceive(self, deadline: float) -> bytes:
        try:
            while (data := self._decrypt(deadline)) is None:
                if not self._incoming.write(await self._plain.areceive(deadline)):
                    return self._end()
        except ConnectionError:
            self._end()
            raise
        return data

    def _decrypt(self, deadline: float) -> bytes | None:
        """The next record's bytes, or None until a whole one has arrived."""
        if not self._incoming.pending:
            return None
        try:
            data = self._tls.read(READ_SIZE)
        except ssl.SSLWantReadError:
            self._flush(deadline)  # a server may ask for a certificate or new keys at any time
            return None
        except ssl.SSLZeroReturnError:
            return b""
        except ssl.SSLError as error:
            raise lost_connection() if self._accepted else _fault(error) from None
        self._accepted = True
        return data

    def _end(self) -> bytes:
        if not self._accepted:  # some servers refuse a certificate by hanging up, with no alert
            raise lost_connection(_IDENTITY_ADVICE) from None
        return b""

    def is_quiet(self) -> bool:
        return not self._incoming.pending and self._plain.is_quiet()

    def close(self) -> None:
        self._plain.close()

    def abort(self) -> None:
        self._plain.abort()
