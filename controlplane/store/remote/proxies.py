"""Which proxy leads to a server, by Go's rules, and how each sort of proxy is asked for the way."""

import base64
import contextlib
import ipaddress
import os
import re
import ssl
import urllib.parse
from pathlib import Path

import attrs

from controlplane.store.remote.connection import RemoteConnection
from controlplane.store.remote.kubeconfig import Place, Target, split_url

PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
ENVIRONMENT = Place(Path(), "the environment")
# SOCKS 5 is RFC 1928, and its passwords are RFC 1929.
SOCKS, SOCKS_CONNECT = 5, 1
SOCKS_OPEN, SOCKS_PASSWORD = 0, 2
SOCKS_IPV4, SOCKS_NAME, SOCKS_IPV6 = 1, 3, 4

Url = urllib.parse.SplitResult


def address_of(url: Url) -> tuple[str, int]:
    return url.hostname or "", url.port or PORTS[url.scheme]


@attrs.frozen(repr=False)  # Its URL may hold a password.
class Proxy:
    _url: Url
    _server: Url

    @property
    def name(self) -> str:
        return f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}"

    @property
    def address(self) -> tuple[str, int]:
        return address_of(self._url)

    @property
    def forwards(self) -> bool:
        """Whether it is sent each request, with the whole URL. Otherwise it carries a tunnel."""
        return self._server.scheme == "http" and self._url.scheme in ("http", "https")

    @property
    def authorization(self) -> str:
        """A line for the head of a request, or nothing."""
        secret = base64.b64encode(b":".join(self._account)).decode()
        return f"Proxy-Authorization: Basic {secret}\r\n" if any(self._account) else ""

    @property
    def _account(self) -> list[bytes]:
        return [
            urllib.parse.unquote_to_bytes(each or "") for each in (self._url.username, self._url.password)
        ]

    async def lead_on(self, connection: RemoteConnection, tls: ssl.SSLContext | None, tls_name: str) -> None:
        """Make a new connection to the proxy lead to the server. Raises OSError.

        As in Go, an HTTPS proxy is verified with the server's own settings.
        """
        if self._url.scheme.startswith("socks"):
            await self._ask_socks(connection)
            return
        if self._url.scheme == "https":
            await connection.secure(tls or ssl.create_default_context(), tls_name or self.address[0])
        if not self.forwards:
            host, port = address_of(self._server)
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            head = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{self.authorization}\r\n"
            await connection.tunnel(head.encode())

    async def _ask_socks(self, connection: RemoteConnection) -> None:
        async def ask(message: bytes, answer_bytes: int) -> bytes:
            await connection.send(message)
            return await connection.receive_exactly(answer_bytes)

        methods = bytes((SOCKS_OPEN, SOCKS_PASSWORD) if any(self._account) else (SOCKS_OPEN,))
        version, method = await ask(bytes((SOCKS,)) + _counted(methods), 2)
        if version != SOCKS or method not in methods:
            raise ConnectionError("the proxy does not speak SOCKS 5, or wants other credentials")
        if method == SOCKS_PASSWORD and (await ask(b"\1" + b"".join(map(_counted, self._account)), 2))[1]:
            raise ConnectionError("the proxy does not accept its user name and password")
        host, port = address_of(self._server)
        if ip := _ip(host):
            where = bytes((SOCKS_IPV4 if ip.version == 4 else SOCKS_IPV6,)) + ip.packed
        else:  # The proxy looks the name up.
            where = bytes((SOCKS_NAME,)) + _counted(host.encode())
        _, error, _, sort = await ask(bytes((SOCKS, SOCKS_CONNECT, 0)) + where + port.to_bytes(2), 4)
        if error:
            raise ConnectionError(f"the proxy answered with SOCKS error {error}")
        size = {SOCKS_IPV4: 4, SOCKS_IPV6: 16}.get(sort) or (await connection.receive_exactly(1))[0]
        await connection.receive_exactly(size + 2)  # the address and port of its own end


def find_proxy(target: Target, server: Url) -> Proxy | None:
    """`proxy-url` always holds, and the environment unless it exempts the server. Raises InputError."""
    place, field, text = target.cluster_place, "proxy-url", target.cluster.proxy_url
    if not text and not is_exempt(server, _variable("NO_PROXY")[1]):
        place, (field, text) = ENVIRONMENT, _variable(f"{server.scheme.upper()}_PROXY")
    return Proxy(split_url(text, place, field, tuple(PORTS)), server) if text else None


def is_exempt(server: Url, no_proxy: str) -> bool:
    """Whether the server is on loopback, or is in this list of domains, addresses and networks."""
    host, port = address_of(server)
    ip = _ip(host)
    if host == "localhost" or (ip and ip.is_loopback):
        return True
    for entry in (each.strip().lower() for each in no_proxy.split(",")):
        with_port = re.fullmatch(r"\[(.*)\]:(\d*)|([^:]*):(\d*)", entry)
        name, only_port = (
            (with_port[1] or with_port[3], with_port[2] or with_port[4]) if with_port else (entry, "")
        )
        if entry == "*" or (name and only_port in ("", None, str(port)) and _covers(name, host)):
            return True
    return False


def _covers(entry: str, host: str) -> bool:
    if ip := _ip(host):
        with contextlib.suppress(ValueError):
            return ip in ipaddress.ip_network(entry, strict=False)
        return False
    if entry.startswith((".", "*.")):  # Only its subdomains.
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")


def _variable(name: str) -> tuple[str, str]:
    """The spelling that is set, capitals first, and its value."""
    name = name if os.environ.get(name) else name.lower()
    return name, os.environ.get(name, "")


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _counted(data: bytes) -> bytes:
    if len(data) > 255:
        raise ConnectionError("a name or password is over the 255 bytes that SOCKS can carry")
    return bytes((len(data),)) + data
