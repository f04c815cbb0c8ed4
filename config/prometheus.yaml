# Scrapes `controlplane serve` on its default metrics port, and loads the rules:
#   prometheus --config.file=config/prometheus.yaml --storage.tsdb.path="$(mktemp -d)"
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - recording-rules.yaml
  - alert-rules.yaml

scrape_configs:
  # A job is one cluster, and its name starts with "controlplane".
  # For `controlplane attach`, list every replica instead. Its default port is 7481.
  - job_name: controlplane
    static_configs:
      - targets: ["127.0.0.1:7480"]
