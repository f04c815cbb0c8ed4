"""The live page: a read-only view of the cluster for a browser."""
