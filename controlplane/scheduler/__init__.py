"""Decides where pods run. `core` holds the decisions, and `actor` connects them to the store."""
