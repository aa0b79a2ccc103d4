"""How Python's values enter a model: as its inputs, or as the results of what it calls."""

from __future__ import annotations

import struct
import weakref

from pyrtmod.arrays.allocator import ALIGNMENT
from pyrtmod.arrays.buffers import bytes_at
from pyrtmod.arrays.driver import HOST, Driver
from pyrtmod.arrays.dtypes import BFLOAT, FLOAT, DataType, Device, plain_scalar
from pyrtmod.arrays.pool import Storage
from pyrtmod.arrays.staging import Policy, Staging
from pyrtmod.arrays.tensor import Tensor, allocate, as_tensor, moved
from pyrtmod.errors import warn
from pyrtmod.tvm.conventions import require_fits_word

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


_LARGE_BYTES = 1 << 20
_TIMES_BEFORE_WARNING = 4
_FORMATS = {
    "bool": "<?", "int8": "<b", "int16": "<h", "int32": "<i", "int64": "<q", "uint8": "<B", "uint16": "<H",
    "uint32": "<I", "uint64": "<Q", "float16": "<e", "bfloat16": "<f", "float32": "<f", "float64": "<d",
}  # fmt: skip


class _Repeats:
    """Warns, once in the process, of a large array that is staged for call after call."""

    def __init__(self) -> None:
        self._has_warned = False
        # By the object, since a fresh array often gets the address of the last one.
        self._counts: dict[int, tuple[object, int]] = {}

    def count(self, array: object, copy: Tensor, label: str) -> None:
        if self._has_warned:
            return
        key, counts = id(array), self._counts
        try:
            watch, times = counts.get(key) or (weakref.ref(array, lambda _: counts.pop(key, 0)), 0)
        except TypeError:  # such an array cannot be told from its successor
            return
        counts[key] = watch, times + 1
        if times + 1 >= _TIMES_BEFORE_WARNING:
            self._has_warned = True
            remedy = (
                "aligned, compact and writable; read weights with pyrtmod.load_params(), "
                "or convert an array once with pyrtmod.tensor()"
                if copy.driver is HOST
                else f"on the device; copy it once with pyrtmod.tensor(a, device='{copy.driver}')"
            )
            warn(
                f"{label}: the same array of {copy.nbytes / 2**20:.1f} MiB is copied at every "
                f"call, because it is not {remedy}"
            )


_repeats = _Repeats()


def entering(value: Any, staging: Staging | None = None, label: str = "") -> Any:
    """Without `staging`, it is a result from within the model, and stays on its device."""
    if type(value) is Tensor:
        if staging is None:
            if value.alignment >= ALIGNMENT or value.driver is not HOST:
                return value
        elif value.alignment >= staging.policy.alignment and staging.pool.driver is HOST:
            return value
    elif staging and (small := staging.admit_small(value, label)):
        return small
    value = plain_scalar(value)
    if isinstance(value, (tuple, list, int, float, str, bytes)):
        if isinstance(value, int):
            require_fits_word(value)
        elif isinstance(value, (tuple, list)) and not isinstance(value, Device):
            return tuple([entering(item, staging, label) for item in value])
        return value
    tensor = None if value is None else as_tensor(value)
    if tensor is None:
        return value
    admitted = (staging or Staging(Policy())).admit(tensor, label)
    if staging and admitted is not tensor and tensor.nbytes >= _LARGE_BYTES:
        _repeats.count(value, admitted, label)
    return admitted


def share(values: Iterable[Any]) -> None:
    """Python is given these, and may keep them. The compiler takes it that nobody does, and reuses their storage."""
    for value in values:
        if type(value) is tuple:
            share(value)
        elif type(value) is Tensor and type(value.owner) is Storage:
            value.owner.is_shared = True


def is_number(value: object) -> bool:
    return isinstance(plain_scalar(value), (int, float))


def scalar_tensor(number: Any, dtype: DataType, alignment: int = ALIGNMENT, driver: Driver = HOST) -> Tensor:
    """A 0-d tensor of a Python or NumPy number. A float is rounded to the dtype, but never to an integer."""
    number = plain_scalar(number)
    if dtype not in _FORMATS:
        raise TypeError(f"expected a 0-d array of {dtype}, not {type(number).__name__}")
    is_real = dtype.code in (FLOAT, BFLOAT)
    if not isinstance(number, bool if dtype == "bool" else (int, float) if is_real else int):
        raise TypeError(f"expected {dtype}, not the {type(number).__name__} {number}")
    try:
        data = struct.pack(_FORMATS[dtype], number)
    except (struct.error, OverflowError):
        raise OverflowError(f"{number} does not fit in {dtype}") from None
    tensor = allocate((), dtype, alignment)
    bytes_at(tensor.address, tensor.nbytes)[:] = _to_bfloat16(data) if dtype.code == BFLOAT else data
    return moved(tensor, driver)


def _to_bfloat16(float32: bytes) -> bytes:
    """Its upper half, rounded to the nearest and on a tie to the even."""
    bits = int.from_bytes(float32, "little")
    return ((bits + 0x7FFF + (bits >> 16 & 1) >> 16) & 0xFFFF).to_bytes(2, "little")
