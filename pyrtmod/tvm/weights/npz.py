"""NumPy's .npz archives, read without NumPy. They are never mapped, so checksums are verified."""

from __future__ import annotations

import ast
import zipfile
import zlib

from pyrtmod.arrays.dlpack import compact_strides
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor, allocate, compacted, size_of, view
from pyrtmod.tvm.stream import read_into
from pyrtmod.tvm.weights.files import WeightFile, by_name, checked, shape_from

_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000  # as in NumPy
_MAX_COMPRESSION = 1032  # the most that deflate can do
_DTYPES = {
    "|b1": "bool",
    "|i1": "int8",
    "|u1": "uint8",
    **{f"<i{size}": f"int{8 * size}" for size in (2, 4, 8)},
    **{f"<u{size}": f"uint{8 * size}" for size in (2, 4, 8)},
    **{f"<f{size}": f"float{8 * size}" for size in (2, 4, 8)},
    **{f"<c{size}": f"complex{8 * size}" for size in (8, 16)},
}


def recognizes(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read(file: WeightFile) -> dict[str, Tensor]:
    try:
        with zipfile.ZipFile(file.stream) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > _MAX_COMPRESSION * file.size:
                raise ValueError("its members claim more bytes than it can hold")
            return by_name((m.filename.removesuffix(".npy"), _array(archive, m)) for m in members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError, OverflowError) as error:
        raise ValueError(error) from None


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Tensor:
    name = member.filename
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name!r} is compressed in a way that NumPy does not write")
    with archive.open(member) as stream:
        start = stream.read(8)
        if not start.startswith(_MAGIC):
            raise ValueError(f"{name!r} is not a NumPy array, so this is no .npz file")
        length = int.from_bytes(stream.read(2 if start[6:7] == b"\1" else 4), "little")
        text = stream.read(min(length, _MAX_HEADER_BYTES)).decode()
        header = checked(ast.literal_eval(text), dict)
        if str(header["descr"]) not in _DTYPES:
            raise ValueError(
                f"{name!r} has the dtype {header['descr']!r:.40}; only NumPy's own "
                "little-endian number types are read"
            )
        shape, dtype = shape_from(header["shape"]), DataType(_DTYPES[header["descr"]])
        size, expected = member.file_size - stream.tell(), size_of(shape, dtype)
        if size != expected:
            raise ValueError(f"{name!r} has {size} bytes, but its shape and dtype take {expected}")
        tensor = read_into(allocate(shape, dtype), stream)
    if not header["fortran_order"]:
        return tensor
    strides = tuple(step * dtype.itemsize for step in reversed(compact_strides(shape[::-1])))
    return compacted(view(tensor, tensor.address, shape, dtype, strides))
