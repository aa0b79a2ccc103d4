"""The folders of pkg-config's .pc files. A cached header needs these, and not what reads the files."""

from __future__ import annotations

import os
import sys

from pyrtmod.dso.paths import folders_in


def search_path(library: str | None = None) -> list[str]:
    """The folders of .pc files: PKG_CONFIG_PATH's, those beside `library`, the environment's and the system's."""
    folders = folders_in("PKG_CONFIG_PATH")
    if library:
        beside = os.path.dirname(library)
        folders += [os.path.join(beside, "pkgconfig"), os.path.join(os.path.dirname(beside), "lib", "pkgconfig")]
    folders += folders_in("PKG_CONFIG_LIBDIR") if "PKG_CONFIG_LIBDIR" in os.environ else _default_folders()
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _default_folders() -> list[str]:
    prefixes = [p for p in (sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX")) if p and p != "/usr"]
    if sys.platform == "win32":
        prefixes = [os.path.join(prefix, "Library") for prefix in prefixes]
    else:
        prefixes += ["/opt/homebrew", "/opt/local"] if sys.platform == "darwin" else []
        prefixes += ["/usr/local", "/usr"]
    multiarch = getattr(sys.implementation, "_multiarch", "")
    places = (os.path.join("lib", multiarch), "lib64", "lib", "share")
    return [os.path.join(prefix, place, "pkgconfig") for prefix in prefixes for place in places]
