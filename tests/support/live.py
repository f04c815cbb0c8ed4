"""The live page's answers, with no socket and no browser."""

import contextlib
import json

import trio

from controlplane.apiserver.http.messages import Request
from controlplane.live.page import Page
from controlplane.metrics import ACTORS
from controlplane.scheduler.config import default_profiles
from tests.support.wire import HEALTHY


@contextlib.asynccontextmanager
async def looking(world):
    """Gives `ask(question, query)`."""
    page = Page(world.store, default_profiles(), ACTORS, world.metrics, HEALTHY, "secret")

    async def ask(question, query=""):
        headers = {b"authorization": b"Bearer secret"}
        request = Request(target=f"/live/{question}?{query}".encode(), headers=headers)
        return json.loads((await page.respond(request)).body)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(page.run)
        yield ask
        nursery.cancel_scope.cancel()
