"""Checks of volumes, and of the kinds that provide them."""
