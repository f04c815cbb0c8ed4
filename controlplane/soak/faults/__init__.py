"""Faults. Each hooks into the store, the runtime or the provider, or acts as a client."""
