"""`pyrtmod plugins`: list the plugins, and load none."""

from __future__ import annotations

import argparse

import pyrtmod
from pyrtmod.errors import printable


def run(options: argparse.Namespace) -> int:
    found = pyrtmod.discover_plugins()
    width = max((len(plugin.name) for plugin in found), default=0)
    for plugin in found:
        print(printable(f"{plugin.name:{width}}  {plugin.origin}"))
    if not found:
        print("no plugins were found")
    return 0
