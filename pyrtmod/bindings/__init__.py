"""Modules written by `pyrtmod bind`. Users commit those, so `install` keeps its name here."""

from pyrtmod.bindings.importing import install

__all__ = ["install"]
