"""The READY, STATUS and RESTARTS of `kubectl get pods`."""

from collections.abc import Sequence

from controlplane.apiserver.tables.cells import NONE, since
from controlplane.objects.meta import EMPTY, Json, condition_of, dig, is_true
from controlplane.objects.placement.resources import is_sidecar


def ready(pod: Json) -> str:
    sidecars = _sidecar_names(pod)
    passed, blocker = _init_progress(pod)
    count = sum(bool(each.get("ready")) for each in passed if not _has_succeeded(each))
    if _has_begun(pod, blocker):
        count += sum(map(_is_up, _containers(pod)))
    return f"{count}/{len(pod['spec'].get('containers', ())) + len(sidecars)}"


def status(pod: Json) -> str:
    reason, phase = (dig(pod, "status", field, default="") for field in ("reason", "phase"))
    if "deletionTimestamp" in pod["metadata"]:
        if reason == "NodeLost":
            return "Unknown"
        if phase not in ("Succeeded", "Failed"):
            return "Terminating"
    word = reason or phase
    if condition_of(pod, "PodScheduled").get("reason") == "SchedulingGated":
        word = "SchedulingGated"
    passed, blocker = _init_progress(pod)
    if blocker:
        ended, waiting = dig(blocker, "state", "terminated"), dig(blocker, "state", "waiting", "reason")
        progress = f"{len(passed)}/{len(pod['spec'].get('initContainers', ()))}"
        stage = progress if waiting in (None, "PodInitializing") else waiting
        word = f"Init:{stage if ended is None else _ending(ended)}"
    return _after_init(pod, word) if _has_begun(pod, blocker) else word


def restarts(pod: Json, now: float) -> str:
    passed, blocker = _init_progress(pod)
    counted = [*passed, blocker] if blocker else passed
    if _has_begun(pod, blocker):
        sidecars = _sidecar_names(pod)
        counted = [*(each for each in counted if each.get("name") in sidecars), *_containers(pod)]
    count = sum(each.get("restartCount", 0) for each in counted)
    ends = (dig(each, "lastState", "terminated", "finishedAt", default="") for each in counted)
    return f"{count} ({since(last, now)} ago)" if count and (last := max(ends)) else str(count)


def readiness_gates(pod: Json) -> str:
    gates = pod["spec"].get("readinessGates")
    return f"{sum(is_true(pod, gate['conditionType']) for gate in gates)}/{len(gates)}" if gates else NONE


def _containers(pod: Json) -> Sequence[Json]:
    return pod.get("status", EMPTY).get("containerStatuses") or ()


def _sidecar_names(pod: Json) -> set[str]:
    return {each["name"] for each in pod["spec"].get("initContainers", ()) if is_sidecar(each)}


def _init_progress(pod: Json) -> tuple[Sequence[Json], Json | None]:
    """The init containers that are done or are started sidecars, up to the first that is neither."""
    inits = dig(pod, "status", "initContainerStatuses", default=())
    sidecars = _sidecar_names(pod) if inits else ()
    for index, container in enumerate(inits):
        if not (
            _has_succeeded(container) or (container.get("started") and container.get("name") in sidecars)
        ):
            return inits[:index], container
    return inits, None


def _has_begun(pod: Json, blocker: Json | None) -> bool:
    return blocker is None or is_true(pod, "Initialized")


def _has_succeeded(container: Json) -> bool:
    ended = dig(container, "state", "terminated")
    return ended is not None and not ended.get("exitCode")


def _is_up(container: Json) -> bool:
    return bool(container.get("ready")) and "running" in container.get("state", EMPTY)


def _after_init(pod: Json, word: str) -> str:
    """The first container with something to say has the word, but `Completed` waits for the rest."""
    for container in reversed(_containers(pod)):
        if waiting := dig(container, "state", "waiting", "reason"):
            word = waiting
        elif (ended := dig(container, "state", "terminated")) is not None:
            word = _ending(ended)
    if word == "Completed" and any(map(_is_up, _containers(pod))):
        return "Running" if is_true(pod, "Ready") else "NotReady"
    return word


def _ending(terminated: Json) -> str:
    signal, code = terminated.get("signal"), terminated.get("exitCode", 0)
    return terminated.get("reason") or (f"Signal:{signal}" if signal else f"ExitCode:{code}")
