"""Comparing rows of the lake with the source while it changes, and repairing them."""
