"""Element types and devices, as DLPack numbers them."""

from __future__ import annotations

import functools
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INT, UINT, FLOAT, HANDLE, BFLOAT, COMPLEX, BOOL = range(7)
CPU, OPENCL = 1, 4
DEVICE_NAMES = {CPU: "cpu", 2: "cuda", OPENCL: "opencl"}
_FAMILIES = {INT: "int", UINT: "uint", FLOAT: "float", BFLOAT: "bfloat", COMPLEX: "complex"}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_SPECIAL = {
    "bool": (BOOL, 8),
    "handle": (HANDLE, 64),
    **{f"float8_{name}": (code, 8) for code, name in enumerate(_FLOAT8, 7)},
    "float6_e2m3fn": (15, 6),
    "float6_e3m2fn": (16, 6),
    "float4_e2m1fn": (17, 4),
}
_WIDTHS = {
    INT: (1, 2, 4, 8, 16, 32, 64),
    UINT: (1, 2, 4, 8, 16, 32, 64),
    FLOAT: (16, 32, 64),
    BFLOAT: (16,),
    COMPLEX: (32, 64, 128),
}
_SCALARS = {f"{_FAMILIES[c]}{bits}": (c, bits) for c in _WIDTHS for bits in _WIDTHS[c]} | _SPECIAL
_NAMES = {numbers: name for name, numbers in _SCALARS.items()}
_FORMAT_CODES = {
    **dict.fromkeys("bhilqn", INT),
    **dict.fromkeys("BHILQNc", UINT),
    **dict.fromkeys("efd", FLOAT),
    **dict.fromkeys(("Zf", "Zd", "F", "D"), COMPLEX),
    "?": BOOL,
}
_FOREIGN_ORDER = (">", "!") if sys.byteorder == "little" else ("<",)
_known: dict[str, DataType] = {}


class DataType(str):
    """An element type. It is a str, so `DataType("float32") == "float32"`, but a kernel receives it as a dtype.

    `name` may also be a NumPy or torch dtype. It has DLPack's `code`, `bits` and `lanes`, and its `itemsize` in
    bytes. Raises ValueError for an unknown name.
    """

    code: int
    bits: int
    lanes: int
    itemsize: int

    def __new__(cls, name: Any) -> DataType:
        text = name if isinstance(name, str) else _foreign_name(name)
        known = _known.get(text)
        if known is not None:
            return known
        if text == "uint1":  # an older spelling
            return DataType("bool")
        scalar, marker, lanes = text.rpartition("x")
        numbers: tuple[int, ...]
        if text == "void":
            numbers = HANDLE, 0, 0
        elif text in _SCALARS:
            numbers = *_SCALARS[text], 1
        elif marker and scalar in _SCALARS and lanes.isdecimal() and 1 < int(lanes) < 1 << 15:
            numbers = *_SCALARS[scalar], int(lanes)
        else:
            raise ValueError(f"unknown dtype {text!r}; write a name like 'float32' or 'int64'")
        self = super().__new__(cls, text)
        self.code, self.bits, self.lanes = numbers
        self.itemsize = (self.bits * self.lanes + 7) // 8
        return _known.setdefault(str(text), self)

    def __reduce__(self) -> tuple[type[DataType], tuple[str]]:
        return DataType, (str(self),)


class Device(tuple[int, int]):
    """A device, as DLPack's pair of a type and an index. `Device(1, 0)` is the CPU, and `Device(4, 0)` is
    "opencl:0".
    """

    __slots__ = ()

    def __new__(cls, type: int = CPU, index: int = 0) -> Device:
        try:
            return super().__new__(cls, struct.unpack("ii", struct.pack("ii", type, index)))
        except struct.error:
            raise TypeError(f"a Device takes two 32-bit integers, not {(type, index)}") from None

    def __getnewargs__(self) -> tuple[int, int]:
        return self[0], self[1]

    def __repr__(self) -> str:
        return f"Device({self[0]}, {self[1]})"


def as_device(value: str | Device) -> Device:
    if isinstance(value, Device):
        return value
    if not isinstance(value, str):
        raise TypeError(f"device must be a name like 'opencl:1' or a Device, not {value!r}")
    name, colon, index = value.partition(":")
    for kind, known in DEVICE_NAMES.items():
        if name == known and (index.isdecimal() or not colon):
            return Device(kind, int(index or 0))
    raise ValueError(f"unknown device {value!r}; write 'cpu', 'opencl' or 'opencl:1'")


def _foreign_name(dtype: Any) -> str:
    if not getattr(dtype, "isnative", True):
        raise ValueError(f"dtype {dtype} has a foreign byte order")
    if not isinstance(dtype, type) and not hasattr(dtype, "itemsize"):
        raise TypeError(f"a dtype must be a name, or a NumPy or torch dtype, not {dtype!r}")
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def dtype_of_numbers(code: int, bits: int, lanes: int) -> DataType:
    if (code, bits, lanes) == (HANDLE, 0, 0):
        return DataType("void")
    if (code, bits) not in _NAMES:
        raise ValueError(f"unknown dtype: code {code} with {bits} bits")
    return DataType(_NAMES[code, bits] + (f"x{lanes}" if lanes != 1 else ""))


@functools.lru_cache(256)
def dtype_of_format(format: str, itemsize: int) -> DataType:
    """The type of a buffer's elements, from its `struct` format."""
    if format.startswith(_FOREIGN_ORDER) and itemsize > 1:
        raise ValueError("the array has a foreign byte order; use a.astype(a.dtype.newbyteorder('='))")
    letters = format.lstrip("@=<>!")
    if letters == "O":
        raise TypeError("an array of Python objects holds no numbers; convert it with astype()")
    if letters not in _FORMAT_CODES:
        raise TypeError(f"array elements of format {format!r} are not a supported number type")
    return dtype_of_numbers(_FORMAT_CODES[letters], 8 * itemsize, 1)


def plain_scalar(value: Any) -> Any:
    """A NumPy scalar as Python's own; it has a buffer, but is not meant as an array."""
    numpy = sys.modules.get("numpy")
    is_scalar = isinstance(value, getattr(numpy, "generic", ()))
    return value.item() if is_scalar else value


def is_foreign_dtype(value: object) -> bool:
    """Whether `value` is a dtype of NumPy or torch."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if isinstance(value, type):
        return issubclass(value, getattr(numpy, "generic", ()))
    return isinstance(value, (getattr(numpy, "dtype", ()), getattr(torch, "dtype", ())))
