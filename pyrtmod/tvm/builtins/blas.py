"""`tvm.contrib.cblas.*`, which kernels call. NumPy's BLAS does the work."""

from __future__ import annotations

from typing import Any

from pyrtmod.tvm.builtins.table import Table, in_place, numpy_for

TABLE = Table()
_CBLAS = "tvm.contrib.cblas."


@TABLE.under(_CBLAS)
def matmul(a: Any, b: Any, out: Any, transpose_a: bool, transpose_b: bool, alpha: float = 1, beta: float = 0) -> None:
    """`out = alpha * a @ b + beta * out`."""
    _multiply("matmul", 2, (a, b, out), (transpose_a, transpose_b), alpha, beta)


@TABLE.under(_CBLAS)
def batch_matmul(
    a: Any, b: Any, out: Any, transpose_a: bool, transpose_b: bool, alpha: float = 1, beta: float = 0
) -> None:
    """The same along a first axis, on which `a` or `b` may have a single matrix."""
    _multiply("batch_matmul", 3, (a, b, out), (transpose_a, transpose_b), alpha, beta)


TABLE[f"{_CBLAS}batch_matmul_iterative"] = batch_matmul


def _multiply(
    builtin: str, rank: int, arrays: tuple[Any, ...], transposed: tuple[bool, bool], alpha: float, beta: float
) -> None:
    name = _CBLAS + builtin
    numpy = numpy_for(name)
    a, b, out = (in_place(name, array) for array in arrays)
    if not a.dtype == b.dtype == out.dtype or a.dtype.name not in ("float32", "float64"):
        raise TypeError(f"{name}: expected all float32 or all float64, not {a.dtype}, {b.dtype} and {out.dtype}")
    if not a.ndim == b.ndim == out.ndim == rank:
        raise ValueError(f"{name}: expected {rank} dimensions, not the shapes {a.shape}, {b.shape} and {out.shape}")
    a, b = (array.swapaxes(-1, -2) if flag else array for array, flag in zip((a, b), transposed, strict=True))
    batches_fit = {a.shape[:-2], b.shape[:-2]} <= {(1,), out.shape[:-2]}
    if not batches_fit or a.shape[-1] != b.shape[-2] or out.shape[-2:] != (a.shape[-2], b.shape[-1]):
        raise ValueError(f"{name}: the product of the shapes {a.shape} and {b.shape} cannot have the shape {out.shape}")
    with numpy.errstate(all="ignore"):
        addend = beta * out if beta else None  # with a beta of 0, `out` may hold anything
        numpy.matmul(a, b, out=out)
        if alpha != 1:
            out *= alpha
        if addend is not None:
            out += addend
