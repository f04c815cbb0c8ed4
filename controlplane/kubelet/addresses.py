"""Addresses for pods and for nodes."""

import zlib
from collections import deque
from ipaddress import IPv4Network

from controlplane.objects.meta import Json, dig
from controlplane.objects.nodes import NODE_NETWORK
from controlplane.objects.validation.ips import is_plain_ip

POD_NETWORK = IPv4Network("10.128.0.0/9")  # far more addresses than there is memory for pods


class PodAddresses:
    """No address is held twice. Those that were released are given out again, oldest first."""

    def __init__(self) -> None:
        self._held: set[str] = set()
        self._released: deque[str] = deque()
        self._fresh = map(str, POD_NETWORK.hosts())

    def claim(self, ip: str) -> bool:
        """Hold this address, unless it is held already."""
        free = ip not in self._held
        self._held.add(ip)
        return free

    def take(self) -> str:
        while True:
            ip = self._released.popleft() if self._released else next(self._fresh)
            if self.claim(ip):
                return ip

    def release(self, ip: str) -> None:
        self._held.remove(ip)
        self._released.append(ip)


def host_ip(node: Json) -> str:
    """The node's own address, or one made from its name, so that it is the same after a restart."""
    for type_ in ("InternalIP", "ExternalIP"):
        for each in dig(node, "status", "addresses", default=()):
            if each.get("type") == type_ and is_plain_ip(each.get("address", "")):  # It may be any text.
                return str(each["address"])
    return str(NODE_NETWORK[zlib.crc32(node["metadata"]["name"].encode()) % NODE_NETWORK.num_addresses])
