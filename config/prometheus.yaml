# Scrapes `controlplane serve` on its default metrics port:
#   prometheus --config.file=config/prometheus.yaml
global:
  scrape_interval: 5s

scrape_configs:
  - job_name: controlplane
    static_configs:
      - targets: ["127.0.0.1:7480"]
