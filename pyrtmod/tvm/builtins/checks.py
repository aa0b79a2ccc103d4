"""Builtins that check a function's inputs.

`where` is the compiler's note on the parameter being checked, with its expected annotation.
"""

from __future__ import annotations

import ctypes

from pyrtmod.arrays import dtypes
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.tvm.builtins.table import Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


TABLE = Table()


def located(where: str | None, complaint: str) -> str:
    """Turn "ErrorContext(fn=main, loc=param[0], param=x, annotation=A)" into plain words."""
    text = (where or "").strip()
    head, _, annotation = (
        text.removeprefix("ErrorContext(").removesuffix(")").partition("annotation=")
    )
    fields = dict(field.strip().partition("=")[::2] for field in head.split(","))
    if "fn" in fields and "param" in fields:
        label = f"{fields['fn']}() input {fields['param']!r}"
        return f"{label}: {complaint}; it is declared as {annotation}"
    return f"{complaint} ({text})" if text else complaint


def _require(holds: bool, expected: str, value: object, where: str | None) -> None:
    if not holds:
        given = "a sequence" if isinstance(value, tuple) else type(value).__name__
        raise TypeError(located(where, f"expected {expected}, not {given}"))


@TABLE.builtin
def check_tensor_info(value: Any, rank: int, *rest: Any) -> None:
    dtype, where = rest if len(rest) == 2 else (None, *rest)
    _require(isinstance(value, Tensor), "an array" if rank else "a 0-d array", value, where)
    if rank not in (-1, len(value.shape)):
        raise ValueError(located(where, f"expected {rank} dimensions, not the shape {value.shape}"))
    if dtype not in (None, "void", value.dtype):
        raise TypeError(located(where, f"expected dtype {dtype}, not {value.dtype}"))


@TABLE.builtin
def check_shape_info(value: Any, rank: int, where: str | None) -> None:
    is_shape = isinstance(value, tuple) and all(isinstance(length, int) for length in value)
    _require(is_shape, "a shape (a tuple of ints)", value, where)
    if rank not in (-1, len(value)):
        raise ValueError(located(where, f"expected a shape of {rank} dimensions, not {value}"))


@TABLE.builtin
def check_prim_value_info(value: Any, dtype: DataType, where: str | None) -> None:
    accepted: Any = {dtypes.FLOAT: (int, float), dtypes.HANDLE: (ctypes.c_void_p, type(None))}
    _require(isinstance(value, accepted.get(dtype.code, int)), f"a scalar {dtype}", value, where)


@TABLE.builtin
def check_tuple_info(value: Any, size: int, where: str | None) -> None:
    _require(isinstance(value, tuple), "a tuple", value, where)
    if len(value) != size:
        raise ValueError(located(where, f"expected a tuple of {size} items, not {len(value)}"))


@TABLE.builtin
def check_func_info(value: Any, where: str | None) -> None:
    _require(callable(value), "a function", value, where)


@TABLE.builtin
def check_string_info(value: Any, where: str | None) -> None:
    _require(isinstance(value, str), "a str", value, where)
