"""Custom resources: their definitions, and the kinds, shapes and checks that a definition gives."""
