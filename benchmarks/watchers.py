"""Watches on pods that search the bytes of an event and never decode it."""

import re
import time

from benchmarks import Failure
from benchmarks.shapes import PODS
from benchmarks.wire import Address, Connection, Loop

BOUND_ONLY = "&fieldSelector=spec.nodeName!%3D"
HAS_NODE = b'"nodeName":"'
_POD = re.compile(rb'"name":"p(\d+)"')
_NODE = re.compile(HAS_NODE + rb'n(\d+)"')
_VERSION = re.compile(rb'"resourceVersion":"(\d+)"')


class Bindings:
    """When and where each pod was first seen bound, by its number and in that order."""

    def __init__(self, loop: Loop, address: Address, version: str, query: str) -> None:
        self.seen_at: dict[int, float] = {}
        self.node_of: dict[int, int] = {}
        self._address, self._version, self._query = address, version, query
        self._last = self._partial = b""
        self._connection = Connection(loop, address, self._take, self._watch)
        self._watch()

    def _watch(self) -> None:
        """Again whenever the server ends it, as kube-apiserver does to a watcher that lags."""
        if found := _VERSION.search(self._last):
            self._version = found[1].decode()
        self._partial = b""
        self._connection.send(_request(self._address, self._version, self._query))

    def _take(self, data: bytes) -> None:
        *events, self._partial = (self._partial + data).split(b"\n")
        now = time.monotonic()
        for event in events:
            if event.startswith(b'{"type":"ERROR"'):
                raise Failure(f"the watch failed: {event.decode()}")
            self._last = event
            if (pod := _POD.search(event)) and (node := _NODE.search(event)):
                self.seen_at.setdefault(int(pod[1]), now)
                self.node_of[int(pod[1])] = int(node[1])


class Follower:
    """Reads every change, and counts those that show a pod with a node."""

    def __init__(self, loop: Loop, address: Address, version: str) -> None:
        self.bound = 0
        self._tail = b""
        Connection(loop, address, self._take, self._ended).send(_request(address, version, ""))

    def _take(self, data: bytes) -> None:
        data = self._tail + data
        self.bound += data.count(HAS_NODE)
        self._tail = data[1 - len(HAS_NODE) :]

    def _ended(self) -> None:
        raise Failure(f"the server ended a watch after {self.bound} bindings")


def _request(address: Address, version: str, query: str) -> bytes:
    return address.encode("GET", f"{PODS}?watch=1&resourceVersion={version}{query}")
