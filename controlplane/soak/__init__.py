"""The real actors on a virtual clock, under random faults, with their invariants checked all the way."""
