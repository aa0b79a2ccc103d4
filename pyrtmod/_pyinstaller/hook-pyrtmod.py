"""Collect what PyInstaller cannot see: modules that are imported by name, the built-in headers, and entry points."""

from PyInstaller.utils.hooks import collect_data_files, collect_entry_point, collect_submodules

datas, hiddenimports = collect_entry_point("pyrtmod.functions")
datas += collect_data_files("pyrtmod", excludes=["_pyinstaller"])
hiddenimports += collect_submodules("pyrtmod", lambda name: not name.startswith("pyrtmod._"))
