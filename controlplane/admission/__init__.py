"""Admission: the plugins that may change or refuse a write. `chain` has their order."""
