"""The controllers that react to the state of nodes."""
