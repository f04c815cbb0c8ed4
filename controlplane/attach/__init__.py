"""The actors on a real API server: one leader at a time, and only what is theirs to touch."""
