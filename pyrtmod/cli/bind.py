"""The bind command."""

from __future__ import annotations

import argparse
import os
import sys

from pyrtmod.cli import files
from pyrtmod.cli.header_options import header_options
from pyrtmod.errors import printable


def run(options: argparse.Namespace) -> int:
    from pyrtmod.bindings.writer import bindings_source

    output, folder = options.output, os.curdir
    if output is not None:
        files.require_writable(output)
        if os.path.realpath(output) in map(os.path.realpath, [options.library, *options.header]):
            raise ValueError(f"cannot write {printable(output)}: it is one of the inputs")
        if not files.is_stream(output):
            folder = os.path.dirname(os.path.realpath(output))
    search = options.search or ()
    source = bindings_source(options.library, header_options(options), folder, search).encode()
    if output is None:
        sys.stdout.buffer.write(source)
    else:
        files.write_all([(output, lambda file: file.write(source))])
    return 0
