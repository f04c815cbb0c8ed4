# alert-rules.yaml reads these. A quantile is NaN while nothing happens.
groups:
  - name: controlplane.records
    rules:
      - record: instance:controlplane_binding_latency_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(controlplane_binding_latency_seconds_bucket[5m]))
      - record: instance:controlplane_pod_scheduling_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(controlplane_pod_scheduling_seconds_bucket[5m]))
      - record: instance:controlplane_journal_commit_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(controlplane_journal_commit_seconds_bucket[5m]))
      - record: instance:controlplane_cache_fixes:increase5m
        expr: sum without (reason) (increase(controlplane_cache_fixes_total[5m]))
      - record: instance_reason:controlplane_nominations_cleared:rate5m
        expr: rate(controlplane_nominations_cleared_total[5m])
      - record: instance:controlplane_event_loop_busy:ratio_rate5m
        expr: rate(controlplane_event_loop_lag_seconds_sum[5m])
