"""The Kubernetes API over HTTPS, and the metrics port."""
