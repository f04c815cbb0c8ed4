"""Faults. Each wraps the store, the runtime or the provider from outside, or acts as a client."""
