# The nodes that may be added. Give as capacity what such a node reports as allocatable.
nodeGroups:
- name: general
  maxSize: 4
  capacity: {cpu: 3920m, memory: 14Gi}
  labels: {topology.kubernetes.io/zone: a}
