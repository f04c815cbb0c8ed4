import json
from random import Random

import pytest

from controlplane.objects.errors import Expired
from controlplane.store import history
from controlplane.store import table as module
from controlplane.store.protocol import Change
from controlplane.store.table import Table


@pytest.mark.parametrize("seed", range(5))
def test_pages_of_any_past_version_add_up_to_what_was_there(seed, monkeypatch):
    monkeypatch.setattr(history, "DECODED_BYTES_MAX", 20_000)
    random, table, states = Random(seed), Table(0), {}
    for version in range(1, 120):
        key = f"{random.choice(['a', 'a-b', 'b'])}/{random.randrange(8)}"
        old, obj = table.objects.get(key), {"key": key, "version": version}
        type_ = random.choice(["MODIFIED", "DELETED"]) if old else "ADDED"
        table.apply(Change(type_, key, version, obj, old, json.dumps(obj).encode()))
        states[version] = sorted(table.objects.items())
    for version, state in states.items():
        namespace, found = random.choice(["", "a"]), []
        while page := table.scan(namespace, found[-1]["key"] if found else "", version, limit=3):
            found += page
        assert found == [obj for key, obj in state if key.startswith(namespace and f"{namespace}/")]


def test_history_is_bounded_in_bytes_and_says_when_it_has_forgotten(monkeypatch):
    monkeypatch.setattr(module, "HISTORY_BYTES_MAX", 350)
    table = Table(0)
    for version in range(1, 11):
        table.apply(Change("ADDED", str(version), version, {}, None, b"x" * 100))
    assert [change.version for change in table.changes(7)] == [8, 9, 10]
    with pytest.raises(Expired):
        table.changes(6)
