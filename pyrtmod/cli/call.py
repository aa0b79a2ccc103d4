"""The call command: from words to arguments, and from results to text and .npy files."""

from __future__ import annotations

import argparse
import ctypes
import itertools
import os
import re
from typing import Any

import pyrtmod
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.types import VOID, CType, Enum, Pointer
from pyrtmod.cabi.types.functions import NativeFunction
from pyrtmod.cli import npy, words
from pyrtmod.cli.files import is_stream
from pyrtmod.cli.header_options import header_options
from pyrtmod.errors import printable, warn

_OUTPUT = re.compile(r"(?P<path>.+\.npy)=(?P<dtype>\w+)(?::(?P<shape>.*))?", re.IGNORECASE)


def run(options: argparse.Namespace) -> int:
    isolated = options.isolated or options.timeout is not None or None
    settings = {"abi": options.abi, "timeout": options.timeout, "isolated": isolated}
    settings["search"] = options.search
    settings = {name: value for name, value in settings.items() if value is not None}
    module: Any = pyrtmod.load_module(options.library, **settings, **header_options(options))
    function = _find(module, options)
    if not callable(function):  # a constant or a variable
        if options.arguments or options.output:
            raise ValueError(f"{options.function} is not a function; name it alone to print it")
        print(_shown(function))
        return 0
    types, result_type = _c_types(function, module, options.arguments)

    input_names = getattr(function, "input_names", ())
    values = []
    outputs: list[tuple[str, Any]] = []
    named: dict[str, Any] = {}
    for index, word in enumerate(options.arguments):
        name, separator, rest = word.partition("=")
        is_text = bool(types) and words.is_text(types[index][0])
        if not is_text and (output := _OUTPUT.fullmatch(word)):
            array = pyrtmod.empty(_shape(output["shape"], word), output["dtype"])
            outputs.append((output["path"], array))
            values.append(array)
        elif separator and input_names and (name in input_names or name.isidentifier()):
            if name in named:
                raise ValueError(f"the input {name!r} is given twice")
            named[name] = words.value(rest)
        else:
            values.append(
                words.c_value(word, *types[index], module) if types else words.value(word)
            )
    paths = [path for path, _ in outputs] + options.output
    files = [os.path.realpath(path) for path in paths if not is_stream(path)]
    if len(set(files)) < len(files):
        raise ValueError("one file is named for two results")
    for path in paths:
        npy.require_writable(path)

    result = function(*values, **named)
    for word, value in zip(options.arguments, values, strict=False):
        if (
            not named
            and hasattr(value, "tobytes")
            and value.tobytes() != words.value(word).tobytes()
        ):
            shown = printable(word)
            warn(f"the call wrote to {shown}, which is not saved; write {shown}=DTYPE:SHAPE")
    if options.output:
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        if len(results) != len(options.output):
            raise ValueError(
                f"the function has {len(results)} result(s), but -o names {len(options.output)}"
            )
        outputs += zip(options.output, results, strict=True)
    elif result is not None or result_type not in (None, VOID):
        print(_shown(result, result_type))
    npy.save_all(outputs)
    return 0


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


def _c_types(
    function: Any, module: Any, arguments: list[str]
) -> tuple[list[tuple[CType | None, str]], CType | None]:
    """The type and label of each argument, and the result's type. What is not C has none."""
    if declaration := getattr(function, "declaration", None):
        declaration.require_count(arguments)
        types = itertools.chain(declaration.parameters, itertools.repeat(None))
        labels = map(declaration.label, range(len(arguments)))
        return list(zip(types, labels, strict=False)), declaration.result
    name = getattr(function, "__name__", "")
    if isinstance(module, CModule) and name in module.scope.definitions.macros:
        from pyrtmod.bindings.forwarding import forwarded_types

        forwarded, result = forwarded_types(name, len(arguments), module.scope)
        return [(type, f"{name}() argument {i}") for i, type in enumerate(forwarded, 1)], result
    return [], None


def _shape(text: str | None, word: str) -> list[int]:
    lengths = re.split(r"[x,]", text) if text else []
    if not all(map(str.isdecimal, lengths)):
        raise ValueError(f"cannot read the shape in {word!r}; write it as in y.npy=float32:8x3")
    return [int(length) for length in lengths]


def _shown(value: Any, type: CType | None = None) -> str:
    if isinstance(value, tuple):
        return "\n".join(map(_shown, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, pyrtmod.Tensor):
        return str(npy.numpy().asarray(value))
    if isinstance(value, (ctypes._Pointer, ctypes.c_void_p)):
        return hex(ctypes.cast(value, ctypes.c_void_p).value or 0)
    if isinstance(value, NativeFunction):
        return hex(value.address)
    if isinstance(type, Pointer) and isinstance(value, int):
        return hex(value)
    if isinstance(type, Enum):
        names = [name for name, number in type.enumerators.items() if number == value]
        return f"{value} ({names[0]})" if names else str(value)
    return "NULL" if value is None else str(value)
