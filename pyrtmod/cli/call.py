"""`pyrtmod call`: call one function, and print or save its results."""

from __future__ import annotations

import argparse
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

import pyrtmod
from pyrtmod.bindings.forwarding import forwarded_types
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cli.npy import require_numpy, save_array
from pyrtmod.cli.options import header_options
from pyrtmod.cli.outputs import is_stream, require_writable, write_all
from pyrtmod.cli.values import c_value, format_result, is_text, plain_value
from pyrtmod.errors import printable, printable_lines, warn

_OUTPUT = re.compile(r"(?P<path>.+\.npy)=(?P<dtype>\w+)(?::(?P<shape>.*))?", re.IGNORECASE)


def run(options: argparse.Namespace) -> int:
    settings = {"abi": options.abi, "timeout": options.timeout, "search": options.search}
    settings["isolated"] = options.isolated or bool(options.timeout)
    given = {name: value for name, value in settings.items() if value}
    module: Any = pyrtmod.load_module(options.library, **given, **header_options(options))
    function = _find(module, options)
    if options.profile and not hasattr(function, "profile"):
        raise ValueError(f"--profile times the kernels of a model's function, and {options.function} is not one")
    if not callable(function):  # a constant or a variable
        if options.arguments or options.output:
            raise ValueError(f"{options.function} is not a function; name it alone to print it")
        print(format_result(function))
        return 0
    types, result_type = _c_types(function, module, options.arguments)
    values, named, outputs = _read_arguments(options.arguments, types, getattr(function, "input_names", ()), module)
    _require_room([path for path, _ in outputs] + options.output)

    result = function(*values, **named)
    if not named:
        _warn_of_lost_writes(options.arguments, values)
    if options.output:
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        if len(results) != len(options.output):
            raise ValueError(f"the function has {len(results)} result(s), but -o names {len(options.output)}")
        outputs += zip(options.output, results, strict=True)
    elif not options.profile and (result is not None or result_type not in (None, VOID)):
        print(format_result(result, result_type))
    write_all(outputs, save_array)
    if options.profile:  # of a second run, since the first also pays for reading the weights
        print(printable_lines(str(function.profile(*values, **named))))
    return 0


def _read_arguments(
    words: list[str], types: list[tuple[CType | None, str]], input_names: Sequence[str], module: Any
) -> tuple[list[Any], dict[str, Any], list[tuple[str, Any]]]:
    """The arguments by position and by name, and the arrays among them that are to be saved, with their paths."""
    values = []
    named: dict[str, Any] = {}
    outputs: list[tuple[str, Any]] = []
    for index, word in enumerate(words):
        name, separator, rest = word.partition("=")
        takes_text = bool(types) and is_text(types[index][0])
        if not takes_text and (output := _OUTPUT.fullmatch(word)):
            array = pyrtmod.empty(_shape(output["shape"], word), output["dtype"])
            outputs.append((output["path"], array))
            values.append(array)
        elif separator and input_names and (name in input_names or name.isidentifier()):
            if name in named:
                raise ValueError(f"the input {name!r} is given twice")
            named[name] = plain_value(rest)
        else:
            values.append(c_value(word, *types[index], module) if types else plain_value(word))
    return values, named, outputs


def _require_room(paths: list[str]) -> None:
    """Before the call, whose results would otherwise be lost."""
    targets = [os.path.realpath(path) for path in paths if not is_stream(path)]
    if len(set(targets)) < len(targets):
        raise ValueError("one file is named for two results")
    for path in paths:
        require_numpy()
        require_writable(path)


def _warn_of_lost_writes(words: list[str], values: list[Any]) -> None:
    for word, value in zip(words, values, strict=True):
        if hasattr(value, "tobytes") and value.tobytes() != plain_value(word).tobytes():
            shown = printable(word)
            warn(f"the call wrote to {shown}, which is not saved; write {shown}=DTYPE:SHAPE")


def _find(module: Any, options: argparse.Namespace) -> Any:
    name = options.function
    if not name.replace(".", "_").isidentifier():
        return module.declare(name)
    if not header_options(options):
        return module[name]
    definitions = module.scope.definitions
    if name in module and name not in definitions.index and name not in definitions.macros:
        return module[name]  # such as a kernel
    found = getattr(module.c, name)
    if isinstance(found, type):
        raise ValueError(f"{name} is a type, not a function")
    return found


def _c_types(function: Any, module: Any, arguments: list[str]) -> tuple[list[tuple[CType | None, str]], CType | None]:
    """The type and label of each argument, and the result's type. What is not C has none."""
    if declaration := getattr(function, "declaration", None):
        declaration.require_count(arguments)
        types = itertools.chain(declaration.parameters, itertools.repeat(None))
        labels = map(declaration.label, range(len(arguments)))
        return list(zip(types, labels, strict=False)), declaration.result
    name = getattr(function, "__name__", "")
    if isinstance(module, CModule) and name in module.scope.definitions.macros:
        forwarded, called = forwarded_types(name, len(arguments), module.scope)
        return [(type, f"{name}() argument {i}") for i, type in enumerate(forwarded, 1)], called and called.result.type
    return [], None


def _shape(text: str | None, word: str) -> list[int]:
    lengths = re.split(r"[x,]", text) if text else []
    if not all(map(str.isdecimal, lengths)):
        raise ValueError(f"cannot read the shape in {word!r}; write it as in y.npy=float32:8x3")
    return [int(length) for length in lengths]
