apiVersion: v1
kind: PodList
items:
  - metadata: {name: web-1, labels: {app: web}}
    spec: &web
      containers:
        - name: web
          image: nginx:1.27
          resources:
            requests: {cpu: 250m, memory: 128Mi}
  - {metadata: {name: web-2, labels: {app: web}}, spec: *web}
  - {metadata: {name: web-3, labels: {app: web}}, spec: *web}
  - {metadata: {name: web-4, labels: {app: web}}, spec: *web}
  - {metadata: {name: web-5, labels: {app: web}}, spec: *web}
  - {metadata: {name: web-6, labels: {app: web}}, spec: *web}
  - {metadata: {name: web-7, labels: {app: web}}, spec: *web}
  - {metadata: {name: web-8, labels: {app: web}}, spec: *web}
---
# No node has a GPU, so the autoscaler adds one. The pod ends after a minute, and later its node goes.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  annotations:
    controlplane.local/run-for: 1m
spec:
  restartPolicy: Never
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: trainer
      image: trainer:1
      resources:
        requests: {cpu: "8", memory: 32Gi}
        limits: {nvidia.com/gpu: "1"}
