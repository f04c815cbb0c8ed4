"""What the kinds that run pods from a template have in common."""
