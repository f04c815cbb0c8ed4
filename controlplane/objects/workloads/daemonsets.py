"""What a DaemonSet's pods look like, for its controller and for the autoscaler."""

from controlplane.objects.meta import Json

_FOR_EVER = ("not-ready", "unreachable")
_DESPITE = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


def daemon_pod_spec(daemon_set: Json) -> Json:
    """The template's pod spec, with the tolerations that the controller adds."""
    spec: Json = daemon_set["spec"]["template"]["spec"]
    despite = (*_DESPITE, "network-unavailable") if spec.get("hostNetwork") else _DESPITE
    tolerations = list(spec.get("tolerations", ()))
    for effect, names in (("NoExecute", _FOR_EVER), ("NoSchedule", despite)):
        for name in names:
            added = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
            # One that differs only in its `tolerationSeconds` is replaced where it stands.
            tolerations = [added if added.items() <= each.items() else each for each in tolerations]
            if added not in tolerations:
                tolerations.append(added)
    return {**spec, "tolerations": tolerations}
