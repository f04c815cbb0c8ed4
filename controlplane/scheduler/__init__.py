"""Decides where pods run. `core` and its parts decide, and `actor` connects them to the store."""
