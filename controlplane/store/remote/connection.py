"""One HTTP/1.1 connection, on a bare socket: trio's SSLStream would cost more than placing a pod."""

import socket
import ssl
from collections.abc import Callable
from typing import TypeVar

import httptools
import trio

READ_BYTES = 2**16
READS_PER_TURN = 8
HEAD_BYTES_MAX = 2**20

T = TypeVar("T")


class Connection:
    """Its methods raise OSError once the server is gone, or has broken the rules of TLS or HTTP."""

    def __init__(self, plain: socket.socket) -> None:
        self.status = 0  # of the current answer, once its head is whole
        self.retry_after_s: int | None = None
        self.complete = False
        self.reusable = False
        self.tls: ssl.SSLContext | None = None
        self._socket = plain
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []
        self._head_bytes = 0
        self._faults: list[OSError] = []  # at most one, found but not yet raised

    @classmethod
    async def open(cls, host: str, port: int) -> "Connection":
        stream = await trio.open_tcp_stream(host, port)
        plain = socket.socket(fileno=stream.socket.detach())
        plain.setblocking(False)
        return cls(plain)

    async def tunnel(self, request: bytes) -> None:
        await self.ask(request)
        if self.status != 200:
            raise ConnectionError(f"the proxy answered with HTTP status {self.status}")
        self._parser, self.reusable = httptools.HttpResponseParser(self), False

    async def secure(self, tls: ssl.SSLContext, name: str) -> None:
        self.tls = tls
        self._socket = tls.wrap_socket(self._socket, server_hostname=name, do_handshake_on_connect=False)
        await self._when_ready(self._socket.do_handshake)

    def is_quiet(self) -> bool:
        """Whether the server has neither closed it nor spoken out of turn while it was idle."""
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    async def ask(self, request: bytes) -> None:
        """Send a request, at once, and wait for the head of its answer."""
        self.status, self.retry_after_s, self._head_bytes = 0, None, 0
        self.complete = self.reusable = False
        rest = memoryview(request)
        while rest:
            rest = rest[await self._when_ready(self._socket.send, rest) :]
        while not self.status:
            await self._receive()
            if self._head_bytes > HEAD_BYTES_MAX:
                raise ConnectionError("the answer's head is too long")

    async def read(self) -> bytes:
        """More of the body. Nothing at its end."""
        while not (self._body or self.complete):
            await self._receive()
        data = b"".join(self._body)
        self._body.clear()
        return data

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def _receive(self) -> None:
        if self._faults:
            raise self._faults.pop()
        await trio.lowlevel.wait_readable(self._socket)
        try:
            self._take_in()
        except OSError as fault:  # What came before it is handed over first.
            self._faults.append(fault)
            self.reusable = False

    def _take_in(self) -> None:
        for _ in range(READS_PER_TURN):
            try:
                data = self._socket.recv(READ_BYTES)  # a whole TLS record, so OpenSSL holds nothing back
            except (BlockingIOError, ssl.SSLWantReadError):
                return
            if not data:
                raise ConnectionError("the connection was closed")
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise ConnectionError("the answer is not HTTP") from None
            self._head_bytes += 0 if self.status else len(data)
            if self.complete:
                return

    async def _when_ready(self, act: Callable[..., T], *args: memoryview) -> T:
        while True:
            try:
                return act(*args)
            except ssl.SSLWantReadError:
                await trio.lowlevel.wait_readable(self._socket)
            except (BlockingIOError, ssl.SSLWantWriteError):
                await trio.lowlevel.wait_writable(self._socket)

    # The parser calls these.

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after" and value.isdigit() and len(value) < 10:
            self.retry_after_s = int(value)

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.reusable = True, self._parser.should_keep_alive()
