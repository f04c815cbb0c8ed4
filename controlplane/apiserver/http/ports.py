"""Open a port, or say in one line why not."""

import socket

import trio

from controlplane.objects.errors import UserError

LOOPBACK = "127.0.0.1"
BACKLOG = 4096  # connections that may wait to be accepted


def listen(port: int, flag: str, address: str = LOOPBACK) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(f"cannot listen on {address}:{port}: {cause}; choose another {flag}") from None


def listener(listening: socket.socket) -> trio.SocketListener:
    return trio.SocketListener(trio.socket.from_stdlib_socket(listening))
