"""Custom resources: their definitions, and the rows, shapes and checks that a definition gives."""
