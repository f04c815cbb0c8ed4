"""What each built-in invariant says, for readers of the report."""

from collections.abc import Mapping

INVARIANTS: Mapping[str, str] = {
    "bind-once": "A pod is bound once, and a binding never hits a later pod of the same name.",
    "bound-has-no-nomination": "A bound pod has no nominated node.",
    "placement-fits": "The scheduler puts a pod only where, by all that it has been told, there is room.",
    "nomination-respected": "No pod takes the room held for a nominee of its own or a higher priority.",
    "cache-adds-up": "Each node is charged for exactly the pods that are bound or assumed there.",
    "fits-gets-bound": "A pod that fits on some node does not stay pending.",
    "bound-gets-run": "A bound pod is started, and does not outlast its node.",
    "admission-fits": "The kubelet runs no more on a node than fits there.",
    "single-container": "No container runs twice at once.",
    "terminal-means-stopped": "A pod that is reported as ended runs nothing, and holds no room.",
    "no-spare-scale-up": "The autoscaler asks for no more nodes than pending pods could use.",
    "safe-scale-down": "No node is removed after the scheduler has chosen it for a pod.",
    "no-leftovers": "No assumption, nomination or autoscaler's mark outlives its purpose.",
    "settles": "When faults end, writes end too, and every actor's view agrees with the store.",
    "no-crash": "No actor or plugin raises.",
}
