"""Reach zlib by all three routes. Run with a Python that has pyrtmod installed."""

import sys
import zlib
from importlib.metadata import entry_points

import pyrtmod

KEY = "runtime.module.loadfile_so"
PROTOTYPE = "unsigned long crc32(unsigned long, const char *, unsigned)"

assert pyrtmod.__file__.startswith(sys.prefix), "this is the checkout, not an installation"
assert pyrtmod.DSOLibrary("z").get_symbol("crc32")
(entry_point,) = entry_points(group="pyrtmod.functions", name=KEY)
(plugin,) = (plugin for plugin in pyrtmod.discover_plugins() if plugin.name == KEY)
for load in (pyrtmod.get_global_func(KEY), entry_point.load(), plugin.load()):
    for options in ({}, {"isolated": True}):
        assert load("z", **options).declare(PROTOTYPE)(0, "hello", 5) == zlib.crc32(b"hello")
print("all three routes work")
