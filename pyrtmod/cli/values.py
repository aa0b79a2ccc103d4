"""From a word on the command line to an argument, and from a result to text."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Any

import pyrtmod
from pyrtmod.cabi.constants import constant_of
from pyrtmod.cabi.ffi.function import NativeFunction
from pyrtmod.cabi.lexer import tokenize
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Char, Enum, WideChar
from pyrtmod.cli.npy import load_array, require_numpy

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def plain_value(word: str) -> Any:
    if word.lower().endswith(".npy"):
        return load_array(word)
    for parse in (int, lambda text: int(text, 0), float):
        with contextlib.suppress(ValueError):
            return parse(word)
    return _WORDS.get(word.lower(), word)


def is_text(type: CType | None) -> bool:
    return isinstance(type, Pointer) and isinstance(type.target, (Char, WideChar)) and type.const


def c_value(word: str, type: CType | None, label: str, module: CModule) -> Any:
    """`type` is None where C does not say: after `...`, and for some arguments of macros."""
    if type is None:
        return _untyped(word, module)
    if isinstance(type, Pointer):
        return _pointer(word, type, label, module)
    if isinstance(type, Record):
        raise ValueError(f"{label}: a structure cannot be given on the command line")
    plain = plain_value(word)
    if not isinstance(plain, str) or (isinstance(type, (Char, WideChar)) and len(word) <= 1):
        return plain
    return _constant(word, module, f"{label}: expected a number")


def _untyped(word: str, module: CModule) -> Any:
    plain = plain_value(word)
    if not isinstance(plain, str):
        return plain
    if len(word) > 1 and word[0] == word[-1] == '"':
        return word[1:-1]
    if all(name.strip().isidentifier() for name in word.split("|")):
        with contextlib.suppress(ValueError):
            return _constant(word, module, "")
    return word


def _pointer(word: str, type: Pointer, label: str, module: CModule) -> Any:
    if word == "NULL":
        return None
    if word.lower().endswith(".npy") and not is_text(type):
        return plain_value(word)
    if isinstance(type.target, WideChar):
        return word
    if type.target is VOID or type.target.is_byte:
        return os.fsencode(word) if type.const else bytearray(os.fsencode(word) + b"\0")
    expected = f"{label}: expected a .npy file or NULL"
    if not word.isidentifier():  # a number would be taken for an address
        raise ValueError(f"{expected}, not {word!r}")
    return _constant(word, module, expected)


def _constant(word: str, module: CModule, expected: str) -> Any:
    """The value of a C expression over the module's enumerators and macros."""
    macros = module.scope.definitions.macros
    try:
        found = constant_of(tokenize(word), module.scope)
    except ValueError as error:
        reason = f": {error}" if macros else ""  # without a header, it was hardly meant as C
        raise ValueError(f"{expected}, not {word!r}{reason}") from None
    if found is not None and not isinstance(found, (int, float)):
        raise ValueError(f"{expected}, not {word!r}")
    return found


def format_result(value: Any, type: CType | None = None) -> str:
    if isinstance(value, tuple):
        return "\n".join(map(format_result, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, pyrtmod.Tensor):
        return str(require_numpy().asarray(value))
    if isinstance(type, Pointer) and type.is_text and isinstance(value, (ctypes._Pointer, pyrtmod.Handle)):
        return format_result(bytes(value))  # type: ignore[arg-type]
    if isinstance(value, pyrtmod.Handle) and hasattr(value, "__int__"):  # a pointer in a worker
        return hex(int(value))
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
