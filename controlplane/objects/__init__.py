"""Kubernetes objects: their kinds, their rules, and typed views of them. No I/O and no waiting."""
