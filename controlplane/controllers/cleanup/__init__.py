"""The controllers that delete what is left over."""
