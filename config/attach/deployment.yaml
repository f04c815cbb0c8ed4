# A leader and a warm standby. Build the image from the Dockerfile here, push it, and name it below.
apiVersion: apps/v1
kind: Deployment
metadata: {name: controlplane, namespace: kube-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: controlplane}
  template:
    metadata:
      labels: {app.kubernetes.io/name: controlplane}
    spec:
      serviceAccountName: controlplane
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: controlplane}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controlplane
          image: controlplane:local
          args: [attach, --metrics-address=0.0.0.0]
          ports:
            - {name: metrics, containerPort: 7481}
          # Readiness fails while the API server is away. Liveness does not: a restart would not help.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            initialDelaySeconds: 15
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
