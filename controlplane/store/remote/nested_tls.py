"""TLS to the server inside TLS to a proxy. OpenSSL can wrap a socket only once."""

import contextlib
import ssl

RECORD_BYTES = 2**16


class NestedTls:
    """It acts as a socket that does not block. A call that raised SSLWantWriteError must be repeated."""

    def __init__(self, outer: ssl.SSLSocket, tls: ssl.SSLContext, name: str) -> None:
        self.fileno, self.close = outer.fileno, outer.close
        self._outer = outer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._inner = tls.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
        self._unsent = b""  # encrypted
        self._taken = 0  # how much of the caller's data that stands for

    def do_handshake(self) -> None:
        while True:
            try:
                self._inner.do_handshake()
            except ssl.SSLWantReadError:
                self._flush()
                if not self._fill():
                    raise ConnectionError("the connection was closed") from None
            else:
                return self._flush()

    def send(self, data: memoryview) -> int:
        self._taken = self._taken or self._inner.write(data[:RECORD_BYTES])
        self._flush()
        taken, self._taken = self._taken, 0
        return taken

    def recv(self, size: int) -> bytes:
        """All that has arrived, whatever `size`: nothing would wake the caller for what was held back."""
        while True:
            parts = []
            with contextlib.suppress(ssl.SSLWantReadError):
                while part := self._inner.read(size):
                    parts.append(part)
                return b"".join(parts)  # The server has said that this is the end.
            if parts or not self._fill():
                return b"".join(parts)

    def _fill(self) -> int:
        return self._incoming.write(self._outer.recv(RECORD_BYTES))

    def _flush(self) -> None:
        while unsent := self._unsent or self._outgoing.read():
            self._unsent = unsent
            self._unsent = unsent[self._outer.send(unsent) :]
