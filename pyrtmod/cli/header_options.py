"""-I and -D, as a compiler takes them."""

from __future__ import annotations

import argparse
from typing import Any


def add_header_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-I",
        dest="include_dirs",
        action="append",
        default=[],
        metavar="FOLDER",
        help="search it for headers first; may be repeated",
    )
    parser.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="define a macro before the headers, by default as 1; may be repeated",
    )


def header_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as `load_module` takes them."""
    parts = (word.partition("=") for word in options.defines)
    defines = {name: value if separator else "1" for name, separator, value in parts}
    given = {"header": options.header, "include_dirs": options.include_dirs, "defines": defines}
    return {name: value for name, value in given.items() if value}
