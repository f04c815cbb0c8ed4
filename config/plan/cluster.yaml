# A small cluster, in the shape that `kubectl get ... -A -o yaml` prints, less what a plan does not read.
apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: general-1
    labels: {kubernetes.io/hostname: general-1, topology.kubernetes.io/zone: a, cloud.google.com/gke-nodepool: general}
  status: &ready
    allocatable: {cpu: 3920m, memory: 14Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: general-2
    labels: {kubernetes.io/hostname: general-2, topology.kubernetes.io/zone: b, cloud.google.com/gke-nodepool: general}
  status: *ready
- apiVersion: v1
  kind: Node
  metadata:
    name: gpu-1
    labels: {kubernetes.io/hostname: gpu-1, topology.kubernetes.io/zone: b, cloud.google.com/gke-nodepool: gpu}
  spec:
    taints: [{key: gpu, effect: NoSchedule}]
  status: *ready
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, namespace: default, uid: web}
  spec:
    replicas: 2
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec:
        containers: &web [{name: web, image: "web:1", resources: {requests: {cpu: "1", memory: 2Gi}}}]
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web-6b8f7c9d54
    namespace: default
    uid: web-6b8f7c9d54
    labels: &labels {app: web, pod-template-hash: 6b8f7c9d54}
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: web, controller: true}]
  spec:
    replicas: 2
    selector: {matchLabels: *labels}
    template:
      metadata: {labels: *labels}
      spec: {containers: *web}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-6b8f7c9d54-h2x7q
    namespace: default
    labels: *labels
    ownerReferences: &owner
    - {apiVersion: apps/v1, kind: ReplicaSet, name: web-6b8f7c9d54, uid: web-6b8f7c9d54, controller: true}
  spec: {nodeName: general-1, containers: *web}
  status: &running {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: web-6b8f7c9d54-r9k4z, namespace: default, labels: *labels, ownerReferences: *owner}
  spec: {nodeName: general-2, containers: *web}
  status: *running
- apiVersion: v1
  kind: Pod
  metadata: {name: cache, namespace: default}
  spec:
    nodeName: general-2
    containers: [{name: cache, image: "cache:7", resources: {requests: {cpu: 2320m, memory: 8Gi}}}]
  status: *running
- apiVersion: v1
  kind: Pod
  metadata: {name: report, namespace: default}
  spec:
    containers: [{name: report, image: "report:3", resources: {requests: {cpu: "3", memory: 6Gi}}}]
  status: {phase: Pending}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: web, namespace: default}
  spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}
kind: List
