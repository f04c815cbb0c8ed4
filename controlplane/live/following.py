"""Follow one kind of the store for the live page, in short turns.

This is a second watch loop beside the Informer, for two reasons. An informer takes its list in one piece,
which at 150,000 pods would stop every actor for a third of a second whenever somebody opens the page.
And an informer cannot be paused, while the page needs its view to stand still as it answers a question.
"""

from typing import NoReturn

import trio

from controlplane import turns
from controlplane.objects.kind import Kind
from controlplane.objects.meta import key_of
from controlplane.store.informer import Handler
from controlplane.store.memory import MemoryStore


async def follow(
    store: MemoryStore, kind: Kind, handler: Handler, still: trio.Lock, task_status: trio.TaskStatus[None]
) -> NoReturn:
    """Whoever holds `still` sees no call of the handler. Raises Expired if it falls too far behind.

    It lists a few keys at a time, in order, and only when it has taken in every change so far. A change to
    a key that the list has not reached is skipped, because the list will find the object as it then is.
    """
    table, since = store.database.tables[kind.resource], store.database.version
    passed, listing = "", True
    while True:
        if not listing:
            await store.changed(kind, since)
        async with still:
            for change in table.changes(since, turns.PAGE_CHANGES):
                since = change.version
                if not listing or change.key <= passed:
                    handler(change.old, None if change.type == "DELETED" else change.obj)
            if listing and since >= table.version:
                page = table.scan(after=passed, limit=turns.PAGE_OBJECTS)
                for obj in page:
                    passed = key_of(obj)
                    handler(None, obj)
                if len(page) < turns.PAGE_OBJECTS:
                    listing = False
                    task_status.started()
