"""Checks of a pod and of its parts, which hold in a template too."""
