"""What is particular to each kind: admission, what may change, and how deletion goes."""
