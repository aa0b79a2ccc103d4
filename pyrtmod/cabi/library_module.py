"""Moved to pyrtmod.cabi.module."""

from pyrtmod.cabi.module import LibraryModule as LibraryModule
