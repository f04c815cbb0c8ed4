# The cluster's Deployment, with a new image and more replicas.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: web:2
        resources: {requests: {cpu: "1", memory: 2Gi}}
