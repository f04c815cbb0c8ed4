"""One kubelet for all nodes, over a simulated container runtime."""
