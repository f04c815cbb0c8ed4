"""The rules of nodes, namespaces, priority classes and events."""

from controlplane.objects.errors import quote
from controlplane.objects.kind import Attributes, Rules
from controlplane.objects.meta import EMPTY, Json, dig, replace, replace_in
from controlplane.objects.rules.changes import changed, immutable
from controlplane.objects.validation import placement
from controlplane.objects.validation.causes import Causes, forbidden, invalid, required, under

NAMESPACES = ("default", "kube-public", "kube-system", "kube-node-lease")
PERMANENT_NAMESPACES = NAMESPACES[:3]
NAME_LABEL = "kubernetes.io/metadata.name"
SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
USER_PRIORITY_MAX = 1_000_000_000
NOTE_BYTES_MAX = 1024


class NodeRules(Rules):
    keeps_status_on_create = True

    def check(self, obj: Json, write: Attributes) -> Causes:
        if changed(obj, write, "spec", "taints"):  # Kubernetes also names `metadata` here.
            yield from under("metadata.taints", placement.taints(obj["spec"].get("taints", [])))
        for field, name in (("podCIDRs", "podCIDR"), ("providerID", "providerID")):
            if write.old and dig(write.old, "spec", field) and changed(obj, write, "spec", field):
                yield forbidden(
                    f"spec.{field}", f'node updates may not change {name} except from "" to valid'
                )


class NamespaceRules(Rules):
    def admit(self, obj: Json, write: Attributes) -> Json:
        meta = obj["metadata"]
        obj = replace_in(obj, "metadata", labels={**meta.get("labels", EMPTY), NAME_LABEL: meta["name"]})
        if write.old is None:
            finalizers = obj["spec"].get("finalizers", [])
            return replace_in(obj, "spec", finalizers=list(dict.fromkeys([*finalizers, "kubernetes"])))
        return obj if write.subresource == "finalize" else replace(obj, spec=write.old.get("spec", {}))

    def check(self, obj: Json, write: Attributes) -> Causes:
        deleting, phase = "deletionTimestamp" in obj["metadata"], dig(obj, "status", "phase")
        expected = "Terminating" if deleting else "Active"
        if write.subresource == "status" and phase != expected:
            why = f"may only be '{expected}' if `deletionTimestamp` is {'not ' if deleting else ''}empty"
            yield invalid("status.Phase", phase, why)

    def on_delete(self, obj: Json, write: Attributes) -> Json:
        if (name := obj["metadata"]["name"]) in PERMANENT_NAMESPACES:
            raise write.kind.forbidden(name, "this namespace may not be deleted")
        obj = replace_in(obj, "metadata", deletionGracePeriodSeconds=None)
        return replace_in(obj, "status", phase="Terminating")

    def held(self, obj: Json) -> bool:
        return super().held(obj) or bool(dig(obj, "spec", "finalizers"))


class PriorityClassRules(Rules):
    def check(self, obj: Json, write: Attributes) -> Causes:
        name = obj["metadata"]["name"]
        if write.old:
            if changed(obj, write, "value"):
                yield forbidden("value", "may not be changed in an update.")
            if "preemptionPolicy" in write.old:
                yield from immutable(obj, write, "preemptionPolicy")
        elif name.startswith("system-"):
            if SYSTEM_PRIORITIES.get(name) != obj["value"] or obj.get("globalDefault"):
                why = "priority class names with 'system-' prefix are reserved for system use only"
                yield forbidden(
                    "metadata.name", f"{why}. error: {quote(name)} is not a known system priority class"
                )
        elif obj["value"] > USER_PRIORITY_MAX:
            yield forbidden(
                "value", f"maximum allowed value of a user defined priority is {USER_PRIORITY_MAX}"
            )

    def on_delete(self, obj: Json, write: Attributes) -> Json:
        if (name := obj["metadata"]["name"]) in SYSTEM_PRIORITIES:
            raise write.kind.forbidden(name, "this is a system priority class and cannot be deleted")
        return obj


class EventRules(Rules):
    def check(self, obj: Json, write: Attributes) -> Causes:
        about = dig(obj, "involvedObject", "namespace", default="")
        if "eventTime" in obj:
            needed = ("reportingComponent", "reportingInstance", "action", "reason")
            yield from (required(field) for field in needed if not obj.get(field))
        elif (about or "default") != obj["metadata"]["namespace"]:
            yield invalid("involvedObject.namespace", about, "does not match event.namespace")


class NewEventRules(Rules):
    """An event written through events.k8s.io, where only its series and metadata may change."""

    def check(self, obj: Json, write: Attributes) -> Causes:
        if write.old:
            fields = sorted({*obj, *write.old} - {"metadata", "series"})
            yield from immutable(obj, write, *fields)
            return
        needed = ("eventTime", "type", "reportingController", "reportingInstance", "action", "reason")
        yield from (required(field) for field in needed if field not in obj)
        if obj.get("type", "Normal") not in ("Normal", "Warning"):
            yield invalid("type", obj["type"], "must be Normal or Warning")
        if len(obj.get("note", "").encode()) > NOTE_BYTES_MAX:
            yield invalid("note", "", f"can have at most {NOTE_BYTES_MAX} characters")
