"""Small, complete uses of the public API, to run as they are or to copy."""
