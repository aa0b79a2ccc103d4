"""Where this platform keeps headers."""

from __future__ import annotations

import os
import sys

from pyrtmod.cabi.target import this_target


def header_folders(library_path: str | None) -> list[str]:
    """Where to look for a library's headers: beside it, in the environment, and in the system.

    Folders that do not exist are listed too, so that a cache notices when a header appears there.
    """
    folders = []
    if library_path:
        for path in (os.path.abspath(library_path), os.path.realpath(library_path)):
            folders += _folders_beside(os.path.dirname(path))
    system = _system_folders()
    is_system_library = any(folder in system for folder in folders)
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    environment = []
    for prefix in filter(None, (sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX"))):
        environment.append(os.path.join(prefix, "include"))
        if sys.platform == "win32":
            environment.append(os.path.join(prefix, "Library", "include"))
    # The environment may hold the header of another version of a system library.
    if not is_system_library:
        folders += environment
    # As in gcc, a system folder keeps its place even if it was named earlier.
    own = [folder for folder in map(os.path.abspath, folders) if folder not in system]
    return list(dict.fromkeys(own + system + environment))


def _folders_beside(folder: str) -> list[str]:
    parent = os.path.dirname(folder)
    if os.path.basename(parent) not in ("lib", "lib64", "bin"):
        return [os.path.join(parent, "include")]
    include = os.path.join(os.path.dirname(parent), "include")  # as for lib/x86_64-linux-gnu
    return [os.path.join(include, os.path.basename(folder)), include]


def _system_folders() -> list[str]:
    if sys.platform == "win32":
        return []
    if sys.platform == "darwin":
        kits = [
            os.environ.get("SDKROOT"),
            "/Library/Developer/CommandLineTools/SDKs/MacOSX.sdk",
            "/Applications/Xcode.app/Contents/Developer/Platforms/MacOSX.platform/Developer/SDKs/MacOSX.sdk",
        ]
        packages = ["/usr/local/include", "/opt/homebrew/include", "/opt/local/include"]
        return packages + [f"{kit}/usr/include" for kit in kits if kit]
    triplet = getattr(sys.implementation, "_multiarch", f"{this_target().processor}-linux-gnu")
    return ["/usr/local/include", f"/usr/include/{triplet}", "/usr/include"]
