"""The command's options as `load_module` takes them."""

from __future__ import annotations

import argparse
from typing import Any


def header_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those of --header, -I and -D that were given."""
    parts = (word.partition("=") for word in options.defines)
    defines = {name: value if separator else "1" for name, separator, value in parts}
    given = {"header": options.header, "include_dirs": options.include_dirs, "defines": defines}
    return {name: value for name, value in given.items() if value}
