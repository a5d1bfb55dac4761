"""Masks, their inheritance, and hashing."""
