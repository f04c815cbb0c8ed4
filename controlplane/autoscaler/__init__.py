"""Add nodes for pods that fit nowhere, and remove nodes that are not needed."""
