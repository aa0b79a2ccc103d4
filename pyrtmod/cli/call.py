"""The call command: from words to arguments, and from results to text and .npy files."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import os
import re
from typing import Any

import pyrtmod
from pyrtmod.cabi.types import VOID, Char, CType, Pointer, WideChar
from pyrtmod.cli import npy
from pyrtmod.errors import printable, warn

_OUTPUT = re.compile(r"(?P<path>.+\.npy)=(?P<dtype>\w+)(?::(?P<shape>.*))?", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def run(options: argparse.Namespace) -> int:
    isolated = options.isolated or options.timeout is not None or None
    settings = {"abi": options.abi, "timeout": options.timeout, "isolated": isolated}
    module = pyrtmod.load_module(
        options.library, **{k: v for k, v in settings.items() if v is not None}
    )
    types: list[tuple[CType, str]] = []
    is_name = options.function.replace(".", "_").isidentifier()
    function = module[options.function] if is_name else module.declare(options.function)
    declaration = getattr(function, "declaration", None)
    if declaration:
        declaration.require_count(tuple(options.arguments))
        types = list(zip(declaration.parameters, declaration.labels, strict=True))

    input_names = getattr(function, "input_names", ())
    values = []
    outputs: list[tuple[str, Any]] = []
    named: dict[str, Any] = {}
    for index, word in enumerate(options.arguments):
        name, separator, rest = word.partition("=")
        is_text = bool(types) and _is_text(types[index][0])
        if not is_text and (output := _OUTPUT.fullmatch(word)):
            array = pyrtmod.empty(_shape(output["shape"], word), output["dtype"])
            outputs.append((output["path"], array))
            values.append(array)
        elif separator and input_names and (name in input_names or name.isidentifier()):
            if name in named:
                raise ValueError(f"the input {name!r} is given twice")
            named[name] = _value(rest)
        else:
            values.append(_c_value(word, *types[index]) if types else _value(word))
    paths = [path for path, _ in outputs] + options.output
    files = [os.path.realpath(path) for path in paths if not npy.is_stream(path)]
    if len(set(files)) < len(files):
        raise ValueError("one file is named for two results")
    for path in paths:
        npy.require_writable(path)

    result = function(*values, **named)
    for word, value in zip(options.arguments, values, strict=False):
        if not named and hasattr(value, "tobytes") and value.tobytes() != _value(word).tobytes():
            shown = printable(word)
            warn(f"the call wrote to {shown}, which is not saved; write {shown}=DTYPE:SHAPE")
    if options.output:
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        if len(results) != len(options.output):
            raise ValueError(
                f"the function has {len(results)} result(s), but -o names {len(options.output)}"
            )
        outputs += zip(options.output, results, strict=True)
    elif result is not None or (declaration and declaration.result is not VOID):
        is_address = declaration and isinstance(declaration.result, Pointer) and type(result) is int
        print(hex(result) if is_address else _shown(result))
    npy.save_all(outputs)
    return 0


def _shape(text: str | None, word: str) -> list[int]:
    lengths = re.split(r"[x,]", text) if text else []
    if not all(map(str.isdecimal, lengths)):
        raise ValueError(f"cannot read the shape in {word!r}; write it as in y.npy=float32:8x3")
    return [int(length) for length in lengths]


def _number(word: str) -> int | float | None:
    for parse in (int, lambda text: int(text, 0), float):
        with contextlib.suppress(ValueError):
            return parse(word)
    return None


def _value(word: str) -> Any:
    if word.lower().endswith(".npy"):
        return npy.load(word)
    number = _number(word)
    return _WORDS.get(word.lower(), word) if number is None else number


def _is_text(type: CType) -> bool:
    return isinstance(type, Pointer) and isinstance(type.target, (Char, WideChar)) and type.const


def _c_value(word: str, type: CType, label: str) -> Any:
    if isinstance(type, Pointer):
        if word == "NULL":
            return None
        if word.lower().endswith(".npy") and not _is_text(type):
            return _value(word)
        if isinstance(type.target, WideChar):
            return word
        if type.target is VOID or type.target.is_byte:
            return os.fsencode(word) if type.const else bytearray(os.fsencode(word) + b"\0")
        raise ValueError(f"{label}: expected a .npy file or NULL, not {word!r}")
    value = _value(word)
    if isinstance(value, str) and not isinstance(type, (Char, WideChar)):
        raise ValueError(f"{label}: expected a number, not {word!r}")
    return value


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return "\n".join(map(_shown, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, pyrtmod.Tensor):
        return str(npy.numpy().asarray(value))
    if isinstance(value, (ctypes._Pointer, ctypes.c_void_p)):
        return hex(ctypes.cast(value, ctypes.c_void_p).value or 0)
    return "NULL" if value is None else str(value)
