"""Lists that may be too long for one answer: the matches of a search, and the pods that wait."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from controlplane import turns
from controlplane.live.view import PageView
from controlplane.live.waiting import WaitCause
from controlplane.objects.meta import Json
from controlplane.objects.placement.views import Pod

PAGE_ROWS_MAX = 200

T = TypeVar("T")


def page_of(items: Sequence[T], start: int, row: Callable[[T], object], total: int = 0) -> Json:
    """The rows from `start`, or the last page if the list has shrunk. Give `total` if `items` is a part."""
    total = total or len(items)
    start = min(start, max(total - 1, 0) // PAGE_ROWS_MAX * PAGE_ROWS_MAX)
    rows = [row(each) for each in items[start : start + PAGE_ROWS_MAX]]
    return {"rows": rows, "start": start, "size": PAGE_ROWS_MAX, "total": total}


async def search(nodes: Iterable[str], pods: Iterable[str], text: str, start: int) -> Json:
    """The keys that hold the text. Whatever has just that name comes first, and then the shortest."""
    named: list[str] = []
    shortest: list[str] = []
    total, ending = 0, f"/{text}"
    async for batch in turns.batches([*nodes, *pods], turns.SEARCHED_NAMES):
        found = [key for key in batch if text in key]
        total += len(found)
        named += [key for key in found if key == text or key.endswith(ending)]
        shortest = heapq.nsmallest(start + PAGE_ROWS_MAX, shortest + found, key=len)
    best = list(dict.fromkeys(named + shortest))
    return page_of(best, start, lambda key: {"kind": "pod" if "/" in key else "node", "name": key}, total)


async def waiting(view: PageView, name: str, text: str, start: int) -> Json:
    """The pods that `Waiting.among` gives for the name, if the text is in their key, node or reasons."""
    found: list[tuple[WaitCause, Pod]] = []
    async with view.still:
        async for batch in turns.batches(view.waiting.among(name), turns.SEARCHED_NAMES):
            found += (each for each in batch if not text or _mentions(*each, text))
    return page_of(found, start, lambda each: _waiting_row(*each))


def _mentions(cause: WaitCause, pod: Pod, text: str) -> bool:
    return text in pod.key or text in pod.node or any(text in reason.lower() for reason in cause.reasons)


def _waiting_row(cause: WaitCause, pod: Pod) -> Json:
    created = pod.raw["metadata"].get("creationTimestamp")
    return {"key": pod.key, "node": pod.node, "created": created, **cause._asdict()}
