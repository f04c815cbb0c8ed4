# For `promtool test rules`. A sample a minute. A histogram needs only the buckets that bound its values.
rule_files:
  - ../../config/recording-rules.yaml
  - ../../config/alert-rules.yaml
evaluation_interval: 1m
group_eval_order: [controlplane.records, controlplane.alerts]

tests:
  - name: Slow bindings fire. Fast ones, none at all, and a single slow one do not.
    interval: 1m
    input_series:
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="slow", le="1.0"}', values: 0+0x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="slow", le="2.5"}', values: 0+60x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="slow", le="+Inf"}', values: 0+60x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="fast", le="1.0"}', values: 0+60x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="fast", le="+Inf"}', values: 0+60x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="idle", le="1.0"}', values: 0+0x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="idle", le="+Inf"}', values: 0+0x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="once", le="2.5"}', values: 0+0x20}
      - {series: 'controlplane_binding_latency_seconds_bucket{instance="once", le="+Inf"}', values: 0+0x7 1+0x12}
    alert_rule_test:
      - {eval_time: 10m, alertname: ControlplaneBindingsSlow, exp_alerts: []}
      - eval_time: 11m
        alertname: ControlplaneBindingsSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow}
            exp_annotations:
              summary: Bindings are slow.
              description: On slow the 99th percentile is 2.485s.
              runbook_url: docs/runbook.md#controlplanebindingsslow

  - name: A leader and its standby give one alert for a stuck pod. A short wait gives none.
    interval: 1m
    input_series:
      - {series: 'controlplane_longest_pending_seconds{job="stuck", instance="a"}', values: 0+60x17 0}
      - {series: 'controlplane_longest_pending_seconds{job="stuck", instance="b"}', values: 0+60x17 0}
      - {series: 'controlplane_longest_pending_seconds{job="busy", instance="c"}', values: 120+0x18}
    alert_rule_test:
      - {eval_time: 16m, alertname: ControlplanePodsStuckPending, exp_alerts: []}
      - eval_time: 17m
        alertname: ControlplanePodsStuckPending
        exp_alerts:
          - exp_labels: {severity: warning, job: stuck}
            exp_annotations:
              summary: A pod is stuck pending.
              description: In stuck a pod has waited 17m 0s for a node.
              runbook_url: docs/runbook.md#controlplanepodsstuckpending
      - {eval_time: 18m, alertname: ControlplanePodsStuckPending, exp_alerts: []}

  - name: A burst of cache fixes fires and then ends. A trickle, and a count that restarts, do not fire.
    interval: 1m
    input_series:
      - {series: 'controlplane_cache_fixes_total{instance="burst", reason="bound_elsewhere"}', values: 0+0x5 0+4x5 20+0x8}
      - {series: 'controlplane_cache_fixes_total{instance="trickle", reason="bound_elsewhere"}', values: 0+1x20}
      - {series: 'controlplane_cache_fixes_total{instance="restarted", reason="bound_elsewhere"}', values: 500+0x8 0+0x11}
    alert_rule_test:
      - eval_time: 11m
        alertname: ControlplaneCacheFixBurst
        exp_alerts:
          - exp_labels: {severity: warning, instance: burst}
            exp_annotations:
              summary: Something else is binding this scheduler's pods.
              description: burst fixed its cache about 20 times in 5 minutes.
              runbook_url: docs/runbook.md#controlplanecachefixburst
      - {eval_time: 18m, alertname: ControlplaneCacheFixBurst, exp_alerts: []}

  - name: An actor that crashes at the longest backoff fires. One that crashed twice does not.
    interval: 1m
    input_series:
      - {series: 'controlplane_actor_restarts_total{instance="a", actor="scheduler"}', values: 0+2x12}
      - {series: 'controlplane_actor_restarts_total{instance="a", actor="kubelet"}', values: 0+0x5 2+0x6}
    alert_rule_test:
      - {eval_time: 1m, alertname: ControlplaneActorRestarting, exp_alerts: []}
      - eval_time: 12m
        alertname: ControlplaneActorRestarting
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, actor: scheduler}
            exp_annotations:
              summary: An actor keeps crashing.
              description: On a the actor scheduler restarted about 20 times in 10 minutes.
              runbook_url: docs/runbook.md#controlplaneactorrestarting

  - name: An object that stays set aside fires. One that was soon deleted does not.
    interval: 1m
    input_series:
      - {series: 'controlplane_objects_set_aside{instance="a", actor="scheduler"}', values: 2+0x3}
      - {series: 'controlplane_objects_set_aside{instance="a", actor="kubelet"}', values: 1 0+0x2}
    alert_rule_test:
      - {eval_time: 0m, alertname: ControlplaneObjectsSetAside, exp_alerts: []}
      - eval_time: 2m
        alertname: ControlplaneObjectsSetAside
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, actor: scheduler}
            exp_annotations:
              summary: An actor has failed on some objects, and leaves them alone.
              description: On a the actor scheduler has set aside 2.
              runbook_url: docs/runbook.md#controlplaneobjectssetaside

  - name: A slow journal fires. A fast one, and the idle one of attach, do not.
    interval: 1m
    input_series:
      - {series: 'controlplane_journal_commit_seconds_bucket{instance="slow", le="0.5"}', values: 0+0x20}
      - {series: 'controlplane_journal_commit_seconds_bucket{instance="slow", le="1.0"}', values: 0+60x20}
      - {series: 'controlplane_journal_commit_seconds_bucket{instance="slow", le="+Inf"}', values: 0+60x20}
      - {series: 'controlplane_journal_commit_seconds_bucket{instance="fast", le="0.5"}', values: 0+60x20}
      - {series: 'controlplane_journal_commit_seconds_bucket{instance="fast", le="+Inf"}', values: 0+60x20}
      - {series: 'controlplane_journal_commit_seconds_bucket{instance="idle", le="0.5"}', values: 0+0x20}
      - {series: 'controlplane_journal_commit_seconds_bucket{instance="idle", le="+Inf"}', values: 0+0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: ControlplaneJournalSlow, exp_alerts: []}
      - eval_time: 11m
        alertname: ControlplaneJournalSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow}
            exp_annotations:
              summary: Writes are slow to reach the disk.
              description: On slow the 99th percentile is 995ms.
              runbook_url: docs/runbook.md#controlplanejournalslow

  - name: A commit that hangs fires at once. One of a few seconds does not.
    interval: 1m
    input_series:
      - {series: 'controlplane_journal_open_commit_seconds{instance="a"}', values: 0 5 65 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: ControlplaneJournalStalled, exp_alerts: []}
      - eval_time: 2m
        alertname: ControlplaneJournalStalled
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: No write is reaching the disk.
              description: On a one commit has taken 1m 5s so far.
              runbook_url: docs/runbook.md#controlplanejournalstalled

  - name: A daemon that stays down fires. One missed scrape, and another program, do not.
    interval: 1m
    input_series:
      - {series: 'up{job="controlplane-staging", instance="a"}', values: 1 0 1 0 0}
      - {series: 'up{job="node", instance="b"}', values: 0+0x4}
    alert_rule_test:
      - {eval_time: 1m, alertname: ControlplaneDown, exp_alerts: []}
      - eval_time: 4m
        alertname: ControlplaneDown
        exp_alerts:
          - exp_labels: {severity: critical, job: controlplane-staging, instance: a}
            exp_annotations:
              summary: A daemon does not answer.
              description: Prometheus cannot scrape a.
              runbook_url: docs/runbook.md#controlplanedown

  - name: The loss of the last target fires. A target that is only down does not.
    interval: 1m
    input_series:
      - {series: 'up{job="controlplane", instance="a"}', values: 0+0x6 stale}
      - {series: 'up{job="node", instance="b"}', values: 1+0x12}
    alert_rule_test:
      - {eval_time: 6m, alertname: ControlplaneAbsent, exp_alerts: []}
      - eval_time: 12m
        alertname: ControlplaneAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus knows of no daemon.
              description: No job whose name starts with controlplane has a target.
              runbook_url: docs/runbook.md#controlplaneabsent

  - name: The records that no alert reads.
    interval: 1m
    input_series:
      - {series: 'controlplane_pod_scheduling_seconds_bucket{le="100"}', values: 0+60x10}
      - {series: 'controlplane_pod_scheduling_seconds_bucket{le="+Inf"}', values: 0+60x10}
      - {series: 'controlplane_nominations_cleared_total{reason="bound"}', values: 0+120x10}
      - {series: controlplane_event_loop_lag_seconds_sum, values: 0+15x10}
    promql_expr_test:
      - expr: round(instance:controlplane_pod_scheduling_seconds:p99_5m, 0.5)
        eval_time: 10m
        exp_samples: [{labels: '{}', value: 99}]
      - expr: round(instance_reason:controlplane_nominations_cleared:rate5m, 0.5)
        eval_time: 10m
        exp_samples: [{labels: '{reason="bound"}', value: 2}]
      - expr: round(instance:controlplane_event_loop_busy:ratio_rate5m, 0.125)
        eval_time: 10m
        exp_samples: [{labels: '{}', value: 0.25}]
