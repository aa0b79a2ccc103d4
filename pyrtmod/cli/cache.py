"""`pyrtmod cache`: list or clear the cache."""

from __future__ import annotations

import argparse
import os

from pyrtmod.dso import cache
from pyrtmod.errors import printable


def run(options: argparse.Namespace) -> int:
    if options.clear:
        print(f"removed {cache.clear()} file(s)")
    entries = cache.entries()
    folder = printable(cache.folder())
    total = sum(status.st_size for _, status in entries)
    print(f"{folder}: {len(entries)} file(s), {total} of at most {cache.MAX_BYTES} bytes")
    for path, status in entries:
        print(f"  {os.path.basename(path)}  {status.st_size}")
    return 0
