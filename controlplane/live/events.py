"""Events for the page, straight from the store's table: there are too many to keep a second view of."""

from collections.abc import Iterable

from controlplane.live.waiting import cut
from controlplane.objects.meta import Json, dig, make_key, version_of
from controlplane.store.table import Table

SHOWN_MAX = 40
SEARCHED_MAX = 2000  # how many events one question may look through
NAME_PREFIX_MAX = 57  # A generated name keeps at least this much of its prefix.


def recent(table: Table) -> Json:
    """The newest events since the daemon started, and the newest warnings, which the rest would bury."""
    latest = {change.key: change for change in table.newest(SEARCHED_MAX)}
    events = [change.obj for change in latest.values() if change.type != "DELETED"]
    return {
        "all": _newest(events),
        "warnings": _newest(each for each in events if each.get("type") == "Warning"),
    }


def about(table: Table, obj: Json) -> list[Json]:
    """An event's name begins with that of its object, so those about one object sort together."""
    meta = obj["metadata"]
    namespace, prefix = meta.get("namespace", "default"), meta["name"][:NAME_PREFIX_MAX]
    near = table.scan(namespace, after=make_key(namespace, prefix), limit=SEARCHED_MAX)
    return _newest(each for each in near if dig(each, "involvedObject", "uid") == meta["uid"])


def _newest(events: Iterable[Json]) -> list[Json]:
    return [_shown(each) for each in sorted(events, key=version_of, reverse=True)[:SHOWN_MAX]]


def _shown(event: Json) -> Json:
    subject = event.get("involvedObject", {})
    return {
        "uid": event["metadata"]["uid"],
        "kind": subject.get("kind", ""),
        "key": make_key(subject.get("namespace", ""), subject.get("name", "")),
        "warning": event.get("type") == "Warning",
        "reason": cut(event.get("reason", "")),
        "message": cut(event.get("message", "")),
        "count": event.get("count", 1),
        "time": event.get("lastTimestamp") or event["metadata"].get("creationTimestamp"),
    }
