"""Upstream's four volume plugins."""
