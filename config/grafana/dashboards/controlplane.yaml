# Start Grafana with CONTROLPLANE_DASHBOARDS set to the absolute path of dashboards/.
apiVersion: 1
providers:
  - name: controlplane
    folder: controlplane
    type: file
    options:
      path: $CONTROLPLANE_DASHBOARDS
