"""NumPy's .npz, read without NumPy: a zip archive with an .npy file for each array."""

from __future__ import annotations

import ast
import zipfile
import zlib
from typing import IO

from pyrtmod.arrays.dlpack import compact_strides
from pyrtmod.arrays.tensor import Tensor, allocate, compacted, view
from pyrtmod.errors import refusal
from pyrtmod.tvm.params.checks import by_name, checked
from pyrtmod.tvm.params.weight_file import WeightFile, WeightRecord, Weights
from pyrtmod.tvm.serialization import read_into

_MAX_HEADER_BYTES = 10_000  # as in NumPy
_MAX_COMPRESSION = 1032  # the most that deflate can do
_NUMPY_DTYPES = {
    "|b1": "bool",
    "|i1": "int8",
    "|u1": "uint8",
    **{f"<i{bits // 8}": f"int{bits}" for bits in (16, 32, 64)},
    **{f"<u{bits // 8}": f"uint{bits}" for bits in (16, 32, 64)},
    **{f"<f{bits // 8}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"<c{bits // 8}": f"complex{bits}" for bits in (64, 128)},
}


def read_npz(file: WeightFile) -> Weights:
    def read(member: zipfile.ZipInfo) -> tuple[str, Tensor]:
        name = member.filename
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name!r} is compressed in a way that NumPy does not write")
        with archive.open(member) as stream:
            return name.removesuffix(".npy"), _read_npy(name, stream, member.file_size)

    try:
        with zipfile.ZipFile(file.stream) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > _MAX_COMPRESSION * file.size:
                raise ValueError("its members reference more bytes than it can hold")
            return by_name(map(read, members))
    except (zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError, OverflowError) as error:
        raise ValueError(error) from None


def _read_npy(name: str, stream: IO[bytes], size: int) -> Tensor:
    start = stream.read(8)
    if not start.startswith(b"\x93NUMPY"):
        cause = f"{name!r} is not a NumPy array, so this is no .npz file"
        raise refusal("unsupported", cause, "if it is from torch.save, save it as .safetensors")
    length = int.from_bytes(stream.read(2 if start[6:7] == b"\1" else 4), "little")
    header = checked(ast.literal_eval(stream.read(min(length, _MAX_HEADER_BYTES)).decode()), dict)
    dtype = _NUMPY_DTYPES.get(str(header["descr"]))
    if dtype is None:
        cause = f"{name!r} has the dtype {header['descr']!r:.40}; only NumPy's own little-endian number types are read"
        raise refusal("unsupported", cause, "save bfloat16 and float8 as .safetensors")
    record = WeightRecord(name, header["shape"], dtype, stream.tell(), size - stream.tell())
    tensor = read_into(allocate(record.shape, record.dtype), stream)
    if not header["fortran_order"]:
        return tensor
    steps = reversed(compact_strides(tensor.shape[::-1]))
    strides = tuple(step * tensor.dtype.itemsize for step in steps)
    return compacted(view(tensor, tensor.address, tensor.shape, tensor.dtype, strides))
