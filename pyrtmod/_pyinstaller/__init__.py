"""Hooks that PyInstaller finds through the `pyinstaller40` entry point."""

from pyrtmod._pyinstaller.folders import hook_folders

__all__ = ["hook_folders"]
