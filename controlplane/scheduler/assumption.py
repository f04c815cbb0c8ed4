"""A pod between the choice of its node and its binding: reserve, permit and pre-bind."""

import functools
import math
from collections.abc import Mapping

import attrs

from controlplane.actors.messages import BindRequest, PreBindFailed
from controlplane.objects.placement.constraints import PodQuery
from controlplane.objects.selectors import Selector, equal_to
from controlplane.scheduler.infos import Pod
from controlplane.scheduler.plugin import (
    PLUGIN_ERRORS,
    WAIT_MAX_S,
    PluginError,
    Rejection,
    Step,
    Wait,
    as_rejection,
)
from controlplane.scheduler.profile import Framework
from controlplane.scheduler.state.ledger import MatchingPods
from controlplane.scheduler.state.table import NodeTable
from controlplane.scheduler.topics import Topic
from controlplane.store.protocol import Store


@attrs.define(eq=False)
class Assumption:
    request: BindRequest
    framework: Framework
    failures: int = 0  # of the pod's earlier attempts
    waits: dict[str, tuple[float, float]] = attrs.Factory(dict)  # by permit plugin: its deadline and length
    announced: bool = False  # whether its nomination must be stored before it goes to the binder
    outcome_reported: bool = False  # whether a write is due that will show what became of its failed binding
    resends: int = 0
    resend_at: float = math.inf

    def renew_request(self) -> None:
        """The old one can no longer land. The new one has no steps, since those are done."""
        old, self.outcome_reported = self.request, False
        old.close()
        self.request = BindRequest(old.pod, old.node, old.decided_at)

    def still_fits(self, table: NodeTable) -> bool:
        """Whether its node is there, and passes every filter as things now stand."""
        pod, node = self.request.pod, self.request.node
        table.unplace(pod.uid)
        try:
            return node in table.rows and self.framework.fits(pod, table, table.rows[node])
        except PluginError:
            return False
        finally:
            table.place(pod, node)

    def reserve(self, table: NodeTable) -> None:
        request, steps = self.request, []
        for name in self.framework.profile.pre_bind:
            try:
                step = self.framework.plugins[name].reserve(request.pod, request.node, table)
            except PLUGIN_ERRORS as error:
                raise PluginError("Reserve", name, error) from error
            if step:
                steps.append(functools.partial(_run_step, name, step))
        request.steps = steps

    def unreserve(self, table: NodeTable) -> list[Topic]:
        plugins = (self.framework.plugins[name] for name in self.framework.profile.pre_bind)
        return [topic for plugin in plugins for topic in plugin.unreserve(self.request.pod, table)]

    def permit(self, permits: "AttemptPermits", now: float) -> Rejection | None:
        for name in self.framework.profile.permit:
            permits.plugin = name
            try:
                answer = self.framework.plugins[name].permit(
                    Pod(self.request.pod), self.request.node, permits
                )
                if isinstance(answer, Wait):
                    length_s = min(answer.seconds, WAIT_MAX_S)
                    self.waits[name] = now + length_s, length_s
                elif answer is not None:
                    return as_rejection(answer)
            except PLUGIN_ERRORS as error:
                raise PluginError("Permit", name, error) from error
            finally:
                permits.plugin = ""
        return None


@attrs.define
class AttemptPermits:
    """The `Permits` of one attempt. What a plugin rules takes effect after it returns."""

    _table: NodeTable
    _held: Mapping[str, Assumption]  # those that have not gone to the binder
    plugin: str = ""  # the one that is being called
    rulings: dict[str, str | None] = attrs.Factory(dict)  # by UID: a rejection, or None for an allowance

    def placed(self, namespace: str, labels: Mapping[str, str]) -> list[Pod]:
        query = PodQuery(Selector.of(equal_to(labels)), (namespace,))
        return list(map(Pod, self._table.placed.members(MatchingPods((query,), terminating=False))))

    def waiting(self) -> list[Pod]:
        caller = self._caller()
        return [Pod(each.request.pod) for each in self._held.values() if caller in each.waits]

    def allow(self, pod: Pod) -> None:
        if self._waits(pod):
            del self._held[pod.uid].waits[self.plugin]
            self.rulings.setdefault(pod.uid, None)

    def reject(self, pod: Pod, reason: str) -> None:
        if self._waits(pod):
            self.rulings[pod.uid] = Rejection(reason).reason

    def _waits(self, pod: Pod) -> bool:
        return self._caller() in (self._held[pod.uid].waits if pod.uid in self._held else ())

    def _caller(self) -> str:
        """A later ruling would never be acted on, and its pod would wait for ever."""
        if not self.plugin:
            raise RuntimeError("permits can be used only until permit() returns")
        return self.plugin


async def _run_step(name: str, step: Step, store: Store) -> None:
    try:
        rejection = await step(store)
    except PreBindFailed:
        raise
    except PLUGIN_ERRORS as error:
        raise PreBindFailed(str(PluginError("PreBind", name, error)), error=True) from error
    if rejection:
        raise PreBindFailed(rejection.reason, error=False)
