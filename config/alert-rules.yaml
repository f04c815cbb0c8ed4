# Needs recording-rules.yaml. Each runbook_url is a path in this repository: see docs/monitoring.md.
groups:
  - name: controlplane.alerts
    rules:
      # One slow binding holds the quantile up for five minutes, so `for` is longer than that.
      - alert: ControlplaneBindingsSlow
        expr: instance:controlplane_binding_latency_seconds:p99_5m > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Bindings are slow.
          description: On {{ $labels.instance }} the 99th percentile is {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#controlplanebindingsslow

      # A standby sees the same pods as its leader, so this is one alert for the job.
      - alert: ControlplanePodsStuckPending
        expr: max without (instance) (controlplane_longest_pending_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A pod is stuck pending.
          description: In {{ $labels.job }} a pod has waited {{ $value | humanizeDuration }} for a node.
          runbook_url: docs/runbook.md#controlplanepodsstuckpending

      - alert: ControlplaneCacheFixBurst
        expr: instance:controlplane_cache_fixes:increase5m > 10
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Something else is binding this scheduler's pods.
          description: '{{ $labels.instance }} fixed its cache about {{ $value | printf "%.0f" }} times in 5 minutes.'
          runbook_url: docs/runbook.md#controlplanecachefixburst

      - alert: ControlplaneActorRestarting
        expr: increase(controlplane_actor_restarts_total[10m]) > 3
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An actor keeps crashing.
          description: >-
            On {{ $labels.instance }} the actor {{ $labels.actor }} restarted about
            {{ $value | printf "%.0f" }} times in 10 minutes.
          runbook_url: docs/runbook.md#controlplaneactorrestarting

      - alert: ControlplaneObjectsSetAside
        expr: controlplane_objects_set_aside > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An actor has failed on some objects, and leaves them alone.
          description: On {{ $labels.instance }} the actor {{ $labels.actor }} has set aside {{ $value }}.
          runbook_url: docs/runbook.md#controlplaneobjectssetaside

      - alert: ControlplaneJournalSlow
        expr: instance:controlplane_journal_commit_seconds:p99_5m > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes are slow to reach the disk.
          description: On {{ $labels.instance }} the 99th percentile is {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#controlplanejournalslow

      # A commit that never ends is in no quantile.
      - alert: ControlplaneJournalStalled
        expr: controlplane_journal_open_commit_seconds > 30
        labels: {severity: critical}
        annotations:
          summary: No write is reaching the disk.
          description: On {{ $labels.instance }} one commit has taken {{ $value | humanizeDuration }} so far.
          runbook_url: docs/runbook.md#controlplanejournalstalled

      - alert: ControlplaneDown
        expr: up{job=~"controlplane.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A daemon does not answer.
          description: Prometheus cannot scrape {{ $labels.instance }}.
          runbook_url: docs/runbook.md#controlplanedown

      # Service discovery drops a target that has gone, and then no `up` is left to be 0.
      - alert: ControlplaneAbsent
        expr: absent(up{job=~"controlplane.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no daemon.
          description: No job whose name starts with controlplane has a target.
          runbook_url: docs/runbook.md#controlplaneabsent
