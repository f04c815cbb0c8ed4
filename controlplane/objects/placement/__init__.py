"""Pods, nodes and volumes as typed values, for those who place or run pods."""
