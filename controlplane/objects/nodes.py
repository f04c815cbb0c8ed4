"""What a simulated node is like, whether the provider boots it or the kubelet first reports on it."""

from ipaddress import IPv4Network

NODE_NETWORK = IPv4Network("172.16.0.0/12")
DEFAULT_PODS = "110"
# The type, status, reason and message of each condition.
HEALTHY = (
    ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
)
