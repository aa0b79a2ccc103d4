"""The command's arguments, and its one way of reporting errors."""

from __future__ import annotations

import argparse
import contextlib
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import pyrtmod
from pyrtmod import registry
from pyrtmod.cli import bind, call, reports
from pyrtmod.cli.header_options import add_header_options
from pyrtmod.errors import printable, printable_lines

# argparse takes "-1e5" and "-inf" for options. No real argument can hold a NUL.
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf(inity)?$|nan$)", re.IGNORECASE)
_SHIELD = "\0"


def _unshielded(text: str) -> str:
    return text.removeprefix(_SHIELD)


def _seconds(word: str) -> float:
    text = _unshielded(word)
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message.replace(_SHIELD, "")))


def _add_search(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-L",
        dest="search",
        action="append",
        type=_unshielded,
        metavar="FOLDER",
        help="search it first for the library and its dependencies; may be repeated",
    )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pyrtmod", description=pyrtmod.__doc__)
    parser.add_argument("--version", action="version", version=f"pyrtmod {pyrtmod.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, run: object) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser

    calling = command("call", "call a C function, a kernel or a model", call.run)
    calling.add_argument("library", help="a path, or a name such as z")
    calling.add_argument(
        "function", help="a C prototype, or a name that a header or the library describes"
    )
    calling.add_argument(
        "arguments",
        nargs="*",
        type=_unshielded,
        metavar="argument",
        help="a number, a C constant, text, x.npy, name=x.npy, or an output as y.npy=float32:8x3",
    )
    calling.add_argument(
        "-o",
        "--output",
        action="append",
        type=_unshielded,
        default=[],
        metavar="FILE.npy",
        help="save a result; repeat for several",
    )
    calling.add_argument(
        "--header",
        action="append",
        default=[],
        help="a name such as zlib.h, or a path; may be repeated",
    )
    add_header_options(calling)
    _add_search(calling)
    calling.add_argument("--abi", choices=sorted(registry.ABIS), help="where detection cannot tell")
    calling.add_argument(
        "--isolated", action="store_true", help="report a crash instead of sharing it"
    )
    calling.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="implies --isolated",
    )

    binding = command("bind", "write a typed Python module for a C library", bind.run)
    binding.add_argument("library", help="a path, or a name such as z")
    binding.add_argument("header", nargs="+", help="a name such as zlib.h, or a path")
    add_header_options(binding)
    _add_search(binding)
    binding.add_argument(
        "-o", "--output", type=_unshielded, metavar="FILE.py", help="by default it is printed"
    )

    inspecting = command("inspect", "describe a library without running it", reports.inspect)
    subject = inspecting.add_mutually_exclusive_group(required=True)
    subject.add_argument("library", nargs="?", help="a path, or a name such as z")
    subject.add_argument(
        "--package",
        metavar="NAME",
        help="check every native file of an installed package, without importing it",
    )
    _add_search(inspecting)
    inspecting.add_argument("--json", action="store_true", help="print the whole report as JSON")

    command("plugins", "list the plugins that would be loaded", reports.plugins)

    caching = command(
        "cache", "show or clear the copies of libraries and the records of headers", reports.cache
    )
    caching.add_argument("--clear", action="store_true", help="remove them all")
    return parser


def _show_warning(message: object, *details: Any, **more: Any) -> None:
    print(f"pyrtmod: warning: {printable_lines(str(message))}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    options = _parser().parse_args([_SHIELD + w if _NEGATIVE_NUMBER.match(w) else w for w in words])
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status: int = options.run(options)
            sys.stdout.flush()
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            sys.stdout = None
            return 1
        except Exception as error:  # a kernel's failure can be of any built-in kind
            message = printable_lines(str(error) or type(error).__name__)
            print(f"pyrtmod: error: {message}", file=sys.stderr)
            return 1
    return status
