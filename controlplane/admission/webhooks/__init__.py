"""Admission and conversion webhooks: where each is served, how it is called, and what its answer means."""
