"""`pyrtmod bind`: write a module of bindings."""

from __future__ import annotations

import argparse
import os
import sys

from pyrtmod.bindings.writer import bindings_source
from pyrtmod.cli.options import header_options
from pyrtmod.cli.outputs import is_stream, require_writable, write_all
from pyrtmod.errors import printable


def run(options: argparse.Namespace) -> int:
    output, folder = options.output, os.curdir
    if output is not None:
        require_writable(output)
        if os.path.realpath(output) in map(os.path.realpath, [options.library, *options.header]):
            raise ValueError(f"cannot write {printable(output)}: it is one of the inputs")
        if not is_stream(output):
            folder = os.path.dirname(os.path.realpath(output))
    source = bindings_source(options.library, header_options(options), folder, options.search).encode()
    if output is None:
        sys.stdout.buffer.write(source)
    else:
        write_all([(output, source)], lambda file, content: file.write(content))
    return 0
