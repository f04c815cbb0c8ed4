"""The controllers: one a file, on shared caches and one work queue. `catalog.py` lists them."""
