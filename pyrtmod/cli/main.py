"""The command's arguments, and its one way of reporting errors."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import pyrtmod
from pyrtmod.catalog import ABIS
from pyrtmod.errors import printable, printable_lines

# argparse takes "-1e5" and "-inf" for options. No real argument can hold a NUL.
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf(inity)?$|nan$)", re.IGNORECASE)
_SHIELD = "\0"


def _seconds(word: str) -> float:
    text = word.removeprefix(_SHIELD)
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message.replace(_SHIELD, "")))


def _add_repeated(parser: argparse.ArgumentParser, *flags: str, help: str, **more: Any) -> None:
    parser.add_argument(*flags, action="append", default=[], help=f"{help}; may be repeated", **more)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pyrtmod", description=pyrtmod.__doc__)
    parser.add_argument("--version", action="version", version=f"pyrtmod {pyrtmod.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.register("type", None, lambda word: word.removeprefix(_SHIELD))
        return subparser

    library, header = "a path, or a name such as z", "a name such as zlib.h, or a path"
    call = command("call", "call a C function, a kernel or a model")
    call.add_argument("library", help=library)
    call.add_argument("function", help="a C prototype, or a name that a header or the library describes")
    call.add_argument(
        "arguments",
        nargs="*",
        metavar="argument",
        help="a number, a C constant, text, x.npy, name=x.npy, or an output as y.npy=float32:8x3",
    )
    _add_repeated(call, "-o", "--output", metavar="FILE.npy", help="save a result")
    _add_repeated(call, "--header", help=header)
    call.add_argument("--abi", choices=sorted(ABIS), help="where detection cannot tell")
    call.add_argument("--isolated", action="store_true", help="report a crash instead of sharing it")
    call.add_argument("--profile", action="store_true", help="print a model's time in each kernel, not its results")
    call.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="implies --isolated")

    bind = command("bind", "write a typed Python module for a C library")
    bind.add_argument("library", help=library)
    bind.add_argument("header", nargs="+", help=header)
    bind.add_argument("-o", "--output", metavar="FILE.py", help="by default it is printed")

    inspect = command("inspect", "describe a library without running it")
    subject = inspect.add_mutually_exclusive_group(required=True)
    subject.add_argument("library", nargs="?", help=library)
    subject.add_argument(
        "--package", metavar="NAME", help="check every native file of an installed package, without importing it"
    )
    inspect.add_argument("--json", action="store_true", help="print the whole report as JSON")

    for reading in (call, bind):
        help = "search it for headers first"
        _add_repeated(reading, "-I", dest="include_dirs", metavar="FOLDER", help=help)
        help = "define a macro before the headers, by default as 1"
        _add_repeated(reading, "-D", dest="defines", metavar="NAME[=VALUE]", help=help)
    for loading in (call, bind, inspect):
        help = "search it first for the library and its dependencies"
        _add_repeated(loading, "-L", dest="search", metavar="FOLDER", help=help)

    command("plugins", "list the plugins that would be loaded")
    cache = command("cache", "show or clear the copies of libraries and the records of headers")
    cache.add_argument("--clear", action="store_true", help="remove them all")
    return parser


def _show_warning(message: object, *details: Any, **more: Any) -> None:
    print(f"pyrtmod: warning: {printable_lines(str(message))}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    options = _parser().parse_args([_SHIELD + w if _NEGATIVE_NUMBER.match(w) else w for w in words])
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            # Each command has a file of its name, and pays only for its own imports.
            status: int = importlib.import_module(f"pyrtmod.cli.{options.command}").run(options)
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
