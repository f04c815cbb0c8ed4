"""The scheduler's state, and every change to it. Nothing here waits or reads a clock."""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Sequence
from random import Random
from typing import Protocol

from controlplane.actors.context import Observer
from controlplane.actors.messages import BindRefusal, BindRequest
from controlplane.objects.gates import Gates
from controlplane.objects.placement.views import Pod
from controlplane.scheduler.assumption import Assumption, AttemptPermits
from controlplane.scheduler.decision import Failure, decide
from controlplane.scheduler.explain import NodeVerdict, explain
from controlplane.scheduler.intent import Intent
from controlplane.scheduler.plugin import PluginError
from controlplane.scheduler.preemption import Candidate
from controlplane.scheduler.profile import Framework, Profile
from controlplane.scheduler.queue import Entry, Queue
from controlplane.scheduler.state.cache import SchedulerCache

RESENDS_MAX = 3  # of a binding that got no answer, before its pod gives the room up


class Reports(Protocol):
    """What the core tells its actor."""

    def scheduled(self) -> None: ...

    def failed(self, pod: Pod, message: str, error: bool) -> None: ...

    def bound_elsewhere(self, pod: Pod, assumed: str) -> None: ...

    def intent_changed(self, uid: str) -> None: ...


class Core:
    """Each live, unbound pod of our profiles is either in the queue or assumed, and never both."""

    def __init__(
        self, profiles: Sequence[Profile], gates: Gates, random: Random, reports: Reports, observer: Observer
    ) -> None:
        self.frameworks = {profile.name: Framework(profile) for profile in profiles}
        self.queue = Queue()
        self.cache = SchedulerCache(self.queue)
        self.intents: dict[str, Intent] = {}
        self.outbox: deque[BindRequest] = deque()
        self._assumptions: dict[str, Assumption] = {}
        self._held: dict[str, Assumption] = {}  # those that wait for a permit, or for their nomination
        # A heap, with UID and permit plugin, or no plugin for a resend. Some are stale.
        self._deadlines: list[tuple[float, str, str]] = []
        self._gates = gates
        self._random = random
        self._reports = reports
        self._observer = observer

    # What the watch shows

    def set_pod(self, pod: Pod) -> None:
        if pod.terminal or (pod.terminating and not pod.node):
            self.remove_pod(pod.uid)
        elif pod.node:
            if wrong := self.cache.confirm(pod):
                self._reports.bound_elsewhere(pod, wrong)
            self._settle(pod.uid)
        else:
            if intent := self.intents.get(pod.uid):
                intent.observe(pod)
                self._reports.intent_changed(pod.uid)
            if assumption := self._assumptions.get(pod.uid):
                assumption.request.pod = pod
                self.cache.assume(pod, assumption.request.node)
                self._submit_if_ready(pod.uid)
                return
            if pod.spec.scheduler_name in self.frameworks:
                self.queue.put(pod)
            self._hold_room(pod)

    def remove_pod(self, uid: str) -> None:
        self._forget(uid)
        self._settle(uid)

    def _settle(self, uid: str) -> None:
        """The pod needs nothing more from us."""
        self.queue.remove(uid)
        self.intents.pop(uid, None)
        self._end_assumption(uid)

    def _hold_room(self, pod: Pod) -> None:
        intent = self.intents.get(pod.uid)
        if self.cache.nominate(pod, intent.nominated if intent else pod.nominated):
            self.queue.mark_changed(pod.uid)

    # Attempts

    @property
    def next_deadline(self) -> float:
        return min(self.queue.next_deadline, self._deadlines[0][0] if self._deadlines else math.inf)

    def attempt(self, entry: Entry, now: float) -> Iterator[None]:
        """Try a pod that was popped from the queue. Pods and nodes may change at each yield."""
        pod, table = entry.pod, self.cache.table
        framework = self.frameworks[pod.spec.scheduler_name]
        intent = self.intents.get(pod.uid)
        nominated = intent.nominated if intent else pod.nominated
        has_victims = bool(intent and any(self.cache.node_of(uid) == nominated for uid in intent.victims))
        self.cache.lift(pod.uid)
        outcome: str | Failure | PluginError | None
        try:
            outcome = yield from decide(framework, pod, table, nominated, has_victims, self._random)
        except PluginError as error:
            outcome = error
        self.cache.lift("")
        if pod.uid not in self.queue.entries:  # It was bound or deleted meanwhile.
            return
        if isinstance(outcome, str):
            self.queue.remove(pod.uid)
            self._assume(Assumption(BindRequest(entry.pod, outcome, now), framework, entry.failures), now)
        elif isinstance(outcome, PluginError):
            self.queue.remove(pod.uid)
            self._retry_later(entry.pod, entry.failures, str(outcome), True, now)
        elif outcome is None or entry.changed:
            self.queue.mark_changed(pod.uid)
            self.queue.park(entry, now, None, ())
        else:
            self._park(entry, outcome, framework, now)

    def abandon(self, uid: str) -> None:
        """Undo an attempt that raised. A binding that is on its way keeps its room."""
        self.cache.lift("")
        if uid in self._held or uid not in self._assumptions:
            self.remove_pod(uid)

    def _park(self, entry: Entry, failure: Failure, framework: Framework, now: float) -> None:
        pod, intent = entry.pod, self._intent(entry.pod)
        # A pod that was woken in vain costs nothing outside: no write, no event and no longer backoff.
        if failure.candidate or not entry.failures or failure.reasons != entry.reasons:
            entry.failures, entry.reasons = entry.failures + 1, failure.reasons
            self._report_failure(intent, failure.message, error=False)
        nominated = intent.nominated
        if failure.candidate:
            self._preempt(intent, failure.candidate, now)
        elif intent.wanted and not failure.keeps_nomination:
            self._withdraw(intent)
        with self.queue.own_doing():
            self.cache.nominate(pod, intent.nominated)
        entry.changed = not failure.candidate and nominated != intent.nominated
        key = failure.signature(framework, pod, nominated), failure.reasons
        self.queue.park(entry, now + _backoff_s(framework.profile, entry.failures), key, failure.wakes_on)

    def _preempt(self, intent: Intent, candidate: Candidate, now: float) -> None:
        """The actor evicts the victims once the nomination is stored, so that nobody takes their room."""
        pod, table = intent.pod, self.cache.table
        victims = [victim for victim in candidate.victims if victim.uid not in self._held]
        intent.wanted, intent.victims = candidate.node, {victim.uid: victim for victim in victims}
        intent.unevicted = [victim for victim in victims if not victim.terminating]
        self._observer.nominated(pod, candidate.node)
        for other in table.nominated_to(table.rows[candidate.node]):
            if other.spec.priority < pod.spec.priority and other.uid in self.intents:
                self._withdraw(self.intents[other.uid])
                self._hold_room(self.intents[other.uid].pod)
        for victim in candidate.victims:
            if victim.uid in self._held:  # It has not started, so it need only give its room back.
                self._unassume(victim.uid, f"preempted by pod {pod.uid}", False, now)

    def _intent(self, pod: Pod) -> Intent:
        if pod.uid not in self.intents:
            self.intents[pod.uid] = Intent(pod)
        return self.intents[pod.uid]

    def _withdraw(self, intent: Intent) -> None:
        if intent.wanted:
            self._observer.nominated(intent.pod, "")
        intent.withdraw()
        self._reports.intent_changed(intent.pod.uid)

    def _report_failure(self, intent: Intent, message: str, error: bool) -> None:
        intent.failure = "SchedulerError" if error else "Unschedulable", message
        self._reports.failed(intent.pod, message, error)
        self._reports.intent_changed(intent.pod.uid)

    def _retry_later(self, pod: Pod, failures: int, message: str, error: bool, now: float) -> None:
        intent = self._intent(pod)
        self._withdraw(intent)
        if message:  # It is empty if the failure has been reported.
            self._report_failure(intent, message, error)
        profile = self.frameworks[pod.spec.scheduler_name].profile
        self.queue.delay(Entry(pod, 0, failures=failures + 1), now + _backoff_s(profile, failures + 1))
        self._hold_room(pod)

    # Assumptions

    def adopt(self, request: BindRequest) -> None:
        """Take over a binding that an earlier life of the scheduler sent, and that may yet land."""
        # One with steps left has sent nothing, and its steps rest on the earlier life's view. Start it again.
        if not request.steps and (entry := self.queue.remove(request.pod.uid)):
            request.pod = entry.pod
            self._observer.assumed(entry.pod, request.node)
            self.cache.assume(entry.pod, request.node)
            self._assumptions[entry.pod.uid] = Assumption(
                request, self.frameworks[entry.pod.spec.scheduler_name]
            )
        else:
            request.close()

    def _assume(self, assumption: Assumption, now: float) -> None:
        request, table = assumption.request, self.cache.table
        pod = request.pod
        self._observer.assumed(pod, request.node)
        self.cache.assume(pod, request.node)
        self._assumptions[pod.uid] = self._held[pod.uid] = assumption
        if intent := self.intents.get(pod.uid):
            intent.failure, intent.victims, intent.unevicted = None, {}, []
        permits = AttemptPermits(table, self._held)
        try:
            assumption.reserve(table)
            if rejection := assumption.permit(permits, now):
                self._unassume(pod.uid, rejection.reason, False, now)
            else:
                self._await_or_submit(assumption)
        except PluginError as error:
            self._unassume(pod.uid, str(error), True, now)
        for uid, reason in permits.rulings.items():
            if reason is None:
                self._submit_if_ready(uid)
            elif uid in self._held:
                self._unassume(uid, reason, False, now)

    def _await_or_submit(self, assumption: Assumption) -> None:
        pod, node = assumption.request.pod, assumption.request.node
        self._reports.scheduled()
        for name, (deadline, _) in assumption.waits.items():
            heapq.heappush(self._deadlines, (deadline, pod.uid, name))
        if (assumption.waits or assumption.request.steps) and self._gates.nominated_node_name_for_expectation:
            # The binding is some way off. Let an autoscaler see that the node is spoken for.
            assumption.announced, self._intent(pod).wanted = True, node
            self._observer.nominated(pod, node)
            self._reports.intent_changed(pod.uid)
        self._submit_if_ready(pod.uid)

    def _submit_if_ready(self, uid: str) -> None:
        assumption = self._held.get(uid)
        if assumption and not assumption.waits and (not assumption.announced or self.intents[uid].committed):
            self.outbox.append(self._held.pop(uid).request)

    def refused(self, refusal: BindRefusal, now: float) -> None:
        assumption = self._assumptions.get(uid := refusal.request.pod.uid)
        if assumption and assumption.request is refusal.request:
            if refusal.request.unknown:
                self.review(uid, now)
            elif assumption.resends:
                self._report_failure(self._intent(refusal.request.pod), refusal.message, refusal.error)
                self._resend_later(assumption, now)
            else:
                self._unassume(uid, refusal.message, refusal.error, now)

    def review(self, uid: str, now: float) -> None:
        """If this pod's binding is in doubt, act on what the watch has shown of the pod.

        A binding names the pod's version. So once the watch shows a later version that is still unbound,
        the binding can never land. Our report of the failure makes such a version.
        """
        if not ((assumption := self._assumptions.get(uid)) and (unknown := assumption.request.unknown)):
            return
        request, first = assumption.request, not assumption.outcome_reported
        intent, assumption.outcome_reported = self._intent(request.pod), True
        if first:
            intent.failure, intent.must_write = ("SchedulerError", unknown.message), True
            self._reports.intent_changed(uid)
            if not unknown.conflict:
                self._reports.failed(request.pod, unknown.message, True)
        if request.pod.raw["metadata"]["resourceVersion"] == request.version:
            return
        intent.must_write = False
        if unknown.conflict and intent.failure:  # Our report did not land, so the pod had only been edited.
            intent.failure = None
            assumption.renew_request()
            self._resend(assumption, now)
            return
        if unknown.conflict:
            self._reports.failed(request.pod, unknown.message, True)
        self._resend_later(assumption, now)

    def _resend_later(self, assumption: Assumption, now: float) -> None:
        """A passing error should not cost a pod the room that it preempted or waited for."""
        uid = assumption.request.pod.uid
        if assumption.resends >= RESENDS_MAX:
            self._unassume(uid, "", True, now)
            return
        assumption.renew_request()
        assumption.resends, assumption.failures = assumption.resends + 1, assumption.failures + 1
        assumption.resend_at = now + _backoff_s(assumption.framework.profile, assumption.failures)
        heapq.heappush(self._deadlines, (assumption.resend_at, uid, ""))

    def _resend(self, assumption: Assumption, now: float) -> None:
        request, assumption.resend_at = assumption.request, math.inf
        if assumption.still_fits(self.cache.table):
            self.outbox.append(request)
        else:  # It is tried again at once, having waited already.
            self._forget(request.pod.uid)
            self._end_assumption(request.pod.uid)
            self._withdraw(self._intent(request.pod))
            self.queue.delay(Entry(request.pod, 0, failures=assumption.failures), now)
            self._hold_room(request.pod)

    def pass_deadlines(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            _, uid, name = heapq.heappop(self._deadlines)
            wait = self._held[uid].waits.get(name) if uid in self._held else None
            if wait and wait[0] <= now:
                message = f"rejected due to timeout after waiting {wait[1]:g}s at plugin {name}"
                self._unassume(uid, message, False, now)
            elif (assumption := self._assumptions.get(uid)) and assumption.resend_at <= now:
                self._resend(assumption, now)

    def _unassume(self, uid: str, message: str, error: bool, now: float) -> None:
        """Free the room and requeue the pod, in one step."""
        pod, failures = self.cache.table.placed.pod(uid), self._assumptions[uid].failures
        self._forget(uid)
        self._end_assumption(uid)
        self._retry_later(pod, failures, message, error, now)

    def _forget(self, uid: str) -> None:
        if node := self.cache.assumed.get(uid):
            self._observer.forgot(self.cache.table.placed.pod(uid), node)
        self.cache.forget(uid)

    def _end_assumption(self, uid: str) -> None:
        if assumption := self._assumptions.pop(uid, None):
            self._held.pop(uid, None)
            assumption.request.close()
            self.cache.announce(assumption.unreserve(self.cache.table))

    # Questions

    def holding_room(self, node: str) -> list[Pod]:
        """The pods that are bound to, assumed on or nominated to a node. Ask between attempts."""
        table = self.cache.table
        row = table.rows.get(node)
        return [] if row is None else [*table.placed.on_row(row).values(), *table.nominated_to(row)]

    def explain(self, pod: Pod) -> list[NodeVerdict]:
        """How each node would judge the pod now, if it were not placed yet."""
        return explain(self.frameworks[pod.spec.scheduler_name], pod, self.cache.table)


def _backoff_s(profile: Profile, failures: int) -> float:
    return min(profile.backoff_first_s * 2.0 ** min(failures - 1, 32), profile.backoff_max_s)
