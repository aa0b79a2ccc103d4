"""Ownership of native resources: handles, and resources known by name."""
