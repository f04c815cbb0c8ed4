# controlplane serve --scheduler-config config/scheduler.yaml
# A pod chooses a profile with spec.schedulerName.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler

  # Fill nodes up, so that the autoscaler can remove the others.
  - schedulerName: packer
    plugins:
      score:
        disabled: [{name: NodeResourcesBalancedAllocation}]
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy: {type: MostAllocated}

  # Two plugins written in Python.
  - schedulerName: batch
    plugins:
      multiPoint:
        enabled:
          - {name: "controlplane.examples.cheapest:Cheapest", weight: 5}
          - {name: "controlplane.examples.gang:Gang"}
    pluginConfig:
      - name: "controlplane.examples.gang:Gang"
        args: {seconds: 20}
