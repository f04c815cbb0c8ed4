"""Addresses and their ports, packed into the subsets of Endpoints."""

import itertools
import math
from collections.abc import Hashable

from controlplane.controllers.network.backends import Port
from controlplane.objects.meta import Json, dig, replace

ADDRESSES_MAX = 1000
READY, NOT_READY = "addresses", "notReadyAddresses"

Ports = tuple[Port, ...]
Group = dict[str, dict[Hashable, Json]]  # the addresses that have the same ports, under READY and NOT_READY


class Subsets:
    def __init__(self) -> None:
        self.changed = True  # Whoever stores the packed subsets clears this.
        self._entries: dict[Hashable, tuple[Ports, str, Json]] = {}
        self._groups: dict[Ports, Group] = {}

    def put(self, name: Hashable, ports: Ports, field: str, address: Json) -> None:
        if self._entries.get(name) != (entry := (ports, field, address)):
            self.remove(name)
            self._entries[name], self.changed = entry, True
            self._groups.setdefault(ports, {READY: {}, NOT_READY: {}})[field][name] = address

    def remove(self, name: Hashable) -> None:
        if entry := self._entries.pop(name, None):
            ports, field, _ = entry
            del self._groups[ports][field][name]
            if not any(self._groups[ports].values()):
                del self._groups[ports]
            self.changed = True

    def packed(self) -> tuple[list[Json], bool]:
        """The subsets, and whether addresses were left out to stay within the limit.

        Ready addresses go first, and each subset gets its share of the room. Those that are kept have been
        there longest, so that a change among the others causes no write.
        """
        packs = self._packs()
        subsets: list[Json] = [
            {"ports": [_spelled(port) for port in ports]} if ports else {} for ports, _ in packs
        ]
        room, truncated = ADDRESSES_MAX, False
        for field in (READY, NOT_READY):
            sizes = [sum(len(group[field]) for group in groups) for _, groups in packs]
            total, allowed = sum(sizes), room
            truncated |= total > allowed
            for subset, (_, groups), size in zip(subsets, packs, sizes, strict=True):
                if share := size and min(size, math.ceil(size * allowed / total), room):
                    addresses = (each for group in groups for each in group[field].values())
                    subset[field] = sorted(itertools.islice(addresses, share), key=_order)
                    room -= share
        return [subset for subset in subsets if READY in subset or NOT_READY in subset], truncated

    def _packs(self) -> list[tuple[list[Port], list[Group]]]:
        """As upstream, a subset holds the ports that are served by exactly the same addresses."""
        groups = sorted(self._groups, key=lambda ports: [(port.name, port.number) for port in ports])
        servers: dict[Port, list[int]] = {}  # the positions of the groups that serve each port
        for position, group in enumerate(groups):
            for port in group:
                servers.setdefault(port, []).append(position)
        packs: dict[tuple[int, ...], list[Port]] = {(0,): []} if () in self._groups else {}
        for port, positions in servers.items():
            packs.setdefault(tuple(positions), []).append(port)
        return [(ports, [self._groups[groups[at]] for at in positions]) for positions, ports in packs.items()]


def _spelled(port: Port) -> Json:
    return replace(port.spelled(), name=port.name or None)


def _order(address: Json) -> tuple[str, str]:
    return address["ip"], dig(address, "targetRef", "uid", default="")
