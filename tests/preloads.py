"""Environments in which a process has another allocator."""

import ctypes.util
import subprocess

from support import unavailable


def preloading(name):
    if name == "jemalloc":
        return {"LD_PRELOAD": ctypes.util.find_library(name) or unavailable("needs libjemalloc2")}
    path = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if "/" not in path:
        unavailable("needs libasan")
    # ASan finds C++'s exception functions only if they are there at the start.
    return {"LD_PRELOAD": f"{path} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
