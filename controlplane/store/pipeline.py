"""The one path of every write, whoever makes it.

    read old -> transform -> default -> mutate (may wait) -> default again -> validate (may wait) -> commit

If the object moved during a wait, the write starts again from its new version.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import trio

from controlplane import turns
from controlplane.objects.kind import STALE
from controlplane.objects.meta import Json, split_key
from controlplane.objects.users import ADMIN, API_SERVER, User
from controlplane.store.committing import Committer
from controlplane.store.committing import Result as Result
from controlplane.store.database import Database
from controlplane.store.drafts import Draft as Draft
from controlplane.store.group_commit import Commits
from controlplane.store.writes import Verbs, Write

TRIES_MAX = 100  # of one write whose object keeps moving


class Step(Protocol):
    """An admission step that may wait."""

    mutating: bool

    def matches(self, write: Write) -> bool: ...

    async def admit(self, draft: Draft) -> Json:
        """The object, which only a mutating step may have replaced. Raises an ApiError to refuse it."""


class Pipeline:
    def __init__(
        self, database: Database, commits: Commits | None = None, steps: Sequence[Step] = ()
    ) -> None:
        self.database = database
        self.commits = commits
        self.steps = steps
        # For the store's own writes. As upstream's, they are not admitted.
        self.own = Writer(database, self.execute, API_SERVER)
        self._committer = Committer(database, self.own)
        self._writes = 0

    def writer(self, user: User = ADMIN) -> "Writer":
        """For a caller that cannot wait. Its writes must match no step."""
        return Writer(self.database, self._submit_now, user)

    async def writable(self) -> None:
        """Hold a writer back while the journal is behind, and let other tasks run now and then."""
        self._writes += 1
        if self._writes % turns.WRITES == 0:
            await trio.lowlevel.checkpoint()
        while self.commits and self.commits.full:
            await self.commits.wait(self.database.version)

    async def submit(self, write: Write) -> Result:
        await self.writable()
        if not self.steps or not (steps := [step for step in self.steps if step.matches(write)]):
            return self.execute(write)
        for _ in range(TRIES_MAX):
            draft = Draft.of(self.database, write)
            for step in steps:
                if step.mutating and (mutated := await step.admit(draft)) is not draft.obj:
                    draft.default(mutated)
            if draft.is_stale():
                continue
            draft.validate()
            for step in steps:
                if not step.mutating:
                    await step.admit(draft)
            if not draft.is_stale():
                return self._committer.commit(draft)
        raise write.kind.conflict(split_key(write.key)[1], STALE)

    def execute(self, write: Write) -> Result:
        """Every stage but those that wait."""
        draft = Draft.of(self.database, write)
        draft.validate()
        return self._committer.commit(draft)

    def _submit_now(self, write: Write) -> Result:
        assert not any(step.matches(write) for step in self.steps), f"a {write.verb} would skip a step"
        return self.execute(write)


class Writer(Verbs[Json]):
    """Writes at once, as one user."""

    def __init__(self, database: Database, submit: Callable[[Write], Result], user: User) -> None:
        self.database = database
        self.user = user
        self._submit = submit

    def write(self, write: Write) -> Json:
        return self._submit(write).obj
