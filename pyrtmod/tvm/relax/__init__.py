"""Relax models: their executable, and the virtual machine that runs it."""
