"""A dump taken from a running cluster, with list calls alone."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import trio

from controlplane.objects.errors import ApiError, InputError, NotFound
from controlplane.plan.dump import KINDS
from controlplane.plan.files import Item
from controlplane.store.remote.store import open_store


def listed_items(kubeconfig: Path, context: str | None, report: Callable[[str], None]) -> list[Item]:
    """Raises InputError if any list fails: a plan for part of a cluster would mislead."""

    async def list_all() -> list[Item]:
        items: list[Item] = []
        with open_store(kubeconfig, context) as store:
            for kind in KINDS:
                place = f"{kubeconfig}: {kind.resource}"
                try:
                    with contextlib.suppress(NotFound):  # An older cluster does not serve the kind.
                        async for page, _ in store.pages(kind):
                            items += (Item(obj, place, {}) for obj in page)
                            report(f"listed {len(items):,} objects")
                except ApiError as error:
                    raise InputError(f"{place}: {error.message}") from None
        if not items:
            raise InputError(f"{kubeconfig}: its server is not a Kubernetes API: it lists nothing")
        return items

    return trio.run(list_all)
