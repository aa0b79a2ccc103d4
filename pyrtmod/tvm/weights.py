"""A model's weights: reading the files that people keep them in, and the builtins that hold them by name."""

from __future__ import annotations

import contextlib
import itertools
import json
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

from pyrtmod.arrays.dlpack import MAX_DIMENSIONS, compact_strides
from pyrtmod.arrays.dtypes import DataType, Device
from pyrtmod.arrays.memory import ALIGNMENT, address_of, bytes_at, driver_for, mapped_files, prefer_huge_pages
from pyrtmod.arrays.staging import obstacle
from pyrtmod.arrays.tensor import Tensor, allocate, compacted, copy_of, empty, from_dlpack, moved, size_of, view
from pyrtmod.binary import open_regular
from pyrtmod.binary.impostors import describe_other
from pyrtmod.dso import access_problem, normalize
from pyrtmod.errors import LoadError, NotFoundError, Problem, cannot_load, did_you_mean, refusal
from pyrtmod.module import Module
from pyrtmod.tvm.builtins.table import Table
from pyrtmod.tvm.conventions import FFI
from pyrtmod.tvm.serialization import MAX_TEXT_BYTES, PARAMS_MAGIC, Reader, malformed, read_into

if TYPE_CHECKING:
    from pyrtmod.dso.search import Name

Shape = tuple[int, ...]
Weights = dict[str, Tensor]
_MAIN_FILES = ("tensor-cache.json", "ndarray-cache.json", "model.safetensors.index.json", "model.safetensors")
_MAPPED_FROM = 64 << 10  # anything smaller is not worth keeping a file open for
_PIECE = 1 << 20
_MAX_HEADER_BYTES = 10_000  # as in NumPy
_MAX_COMPRESSION = 1032  # the most that deflate can do
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_NUMPY_DTYPES = {
    "|b1": "bool",
    "|i1": "int8",
    "|u1": "uint8",
    **{f"<i{bits // 8}": f"int{bits}" for bits in (16, 32, 64)},
    **{f"<u{bits // 8}": f"uint{bits}" for bits in (16, 32, 64)},
    **{f"<f{bits // 8}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"<c{bits // 8}": f"complex{bits}" for bits in (64, 128)},
}


def load_params(path: Name) -> dict[str, Tensor]:
    """The weights in a .params, .safetensors or .npz file, or in a folder of shards, in order.

    They are aligned, so no call copies them. Writing to one never changes the file.
    """
    location = os.path.abspath(normalize(path))
    if os.path.isdir(location):
        location = _main_file_in(location)
    with opened(location) as stream:
        file, head = _WeightFile(stream), stream.read(512)
        stream.seek(0)
        if int.from_bytes(head[:8], "little") == PARAMS_MAGIC:
            return read_params_from(file)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return _read_npz(file)
        if head[7:9] == b"\0{":
            return _read_safetensors(file)
        if head.lstrip().startswith(b"{"):
            index, folder = file.json(file.size), os.path.dirname(location)
            if "weight_map" in index:
                return _read_safetensors_shards(folder, index["weight_map"])
            shards = checked(index["records"], list)
            return _by_name(pair for shard in shards for pair in _read_shard(folder, shard))
        what, remedy = describe_other(head)
        lines = [f"it is {what}, and load_params reads .params, .safetensors, .npz and tensor-cache folders"]
        if "library" not in remedy:
            lines.append(remedy)
        raise cannot_load(location, Problem("corrupt", *lines))


@contextlib.contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    """Whatever is wrong with the file comes out as a LoadError that names it."""
    try:
        with open_regular(path) as stream, checking("it"):
            yield stream
    except LoadError as error:
        if error.path is not None:  # perhaps another file, which this one names
            raise
        raise cannot_load(path, *error.problems) from None
    except OSError as error:
        raise cannot_load(path, access_problem(path, error)) from None


@contextlib.contextmanager
def checking(what: str) -> Iterator[None]:
    """Around code that takes a parsed document to have the form that it should."""
    try:
        yield
    except KeyError as error:
        raise malformed(what, f"it lacks the key {error}") from None
    except (ValueError, TypeError, IndexError, AttributeError, EOFError, RecursionError) as error:
        raise malformed(what, str(error)) from None


def checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {value!r:.40}")
    return value


def shape_from(lengths: Any) -> Shape:
    if not isinstance(lengths, (list, tuple)):
        raise ValueError(f"{lengths!r:.40} is not a shape")
    if len(lengths) > MAX_DIMENSIONS:
        raise ValueError(f"a shape has {len(lengths)} dimensions")
    return tuple(checked(length, int) for length in lengths)


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named = {}
    for name, value in pairs:
        if name in named:
            raise malformed("it", f"it has the name {name!r} twice")
        named[name] = value
    return named


class _Record:
    """What a file says of one weight. A halved one is float32 that is stored as bfloat16."""

    def __init__(self, name: str, shape: Any, dtype: str, offset: int, size: int, is_halved: bool = False) -> None:
        self.name, self.shape, self.dtype = name, shape_from(shape), DataType(dtype)
        self.offset, self.size, self.is_halved = offset, size, is_halved
        expected = size_of(self.shape, self.dtype) // (2 if is_halved else 1)
        if size != expected:
            raise ValueError(f"{name!r} has {size} bytes, but its shape and dtype take {expected}")


class _WeightFile(Reader):
    """A reader that maps the tensors which are aligned in its file."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, "it")
        self.size = self.remaining()
        self._mapping: memoryview | None = None

    def json(self, size: int) -> Any:
        if size > min(self.remaining(), MAX_TEXT_BYTES):
            raise ValueError(f"its table claims {size} bytes, and the file has {self.size}")
        return json.loads(self.stream.read(size), object_pairs_hook=_by_name)

    def tensor(self) -> Tensor:
        shape, dtype, size = self.tensor_header()
        start = self.stream.tell()
        tensor = self._tensor_at(start, shape, dtype)
        self.stream.seek(start + size)
        return tensor

    def tensors(self, records: list[_Record]) -> list[tuple[str, Tensor]]:
        free_from, previous = 0, ""
        for start, end, name in sorted((r.offset, r.offset + r.size, r.name) for r in records):
            if start < 0 or end > self.size:
                raise ValueError(f"{name!r} lies at bytes {start} to {end}, and the file has {self.size}")
            if start < end:
                if start < free_from:
                    raise ValueError(f"{previous!r} and {name!r} overlap")
                free_from, previous = end, name
        return [(record.name, self._read(record)) for record in records]

    def _tensor_at(self, offset: int, shape: Shape, dtype: DataType) -> Tensor:
        if size_of(shape, dtype) >= _MAPPED_FROM and not offset % ALIGNMENT:
            with contextlib.suppress(OSError):  # not every file system can map
                if self._mapping is None:
                    pages = mmap.mmap(self.stream.fileno(), self.size, access=mmap.ACCESS_COPY)
                    self._mapping = memoryview(pages)
                    prefer_huge_pages(address_of(self._mapping), self.size)
                    mapped_files.add(weakref.ref(pages, mapped_files.discard))
                return view(self._mapping, address_of(self._mapping) + offset, shape, dtype)
        self.stream.seek(offset)
        return read_into(allocate(shape, dtype), self.stream)

    def _read(self, record: _Record) -> Tensor:
        if not record.is_halved:
            return self._tensor_at(record.offset, record.shape, record.dtype)
        tensor = empty(record.shape, record.dtype)
        target = bytes_at(tensor.address, tensor.nbytes)
        self.stream.seek(record.offset)
        for start in range(0, record.size, _PIECE):
            length = min(_PIECE, record.size - start)
            stored, widened = self.stream.read(length), bytearray(2 * length)
            # A bfloat16 is the upper two bytes of a float32.
            widened[2::4], widened[3::4] = stored[0::2], stored[1::2]
            target[2 * start : 2 * (start + length)] = widened
        return tensor


def read_params_from(reader: Reader) -> Weights:
    """TVM's .params format."""
    if reader.unpack("<QQ", "its header")[0] != PARAMS_MAGIC:
        raise reader.fail("it does not begin as TVM's parameter files do")
    return read_weights(reader, reader.texts("the weight names"), reader.integer("the weights"))


def read_weights(reader: Reader, names: list[str], count: int) -> Weights:
    if count != len(names):
        raise reader.fail(f"it has {len(names)} names for {count} weights")
    return _by_name((name, reader.tensor()) for name in names)


def _read_safetensors(file: _WeightFile) -> Weights:
    """The length of a JSON table, the table, and the data."""
    table = file.json(file.integer("its header"))
    table.pop("__metadata__", None)
    data, records = file.stream.tell(), []
    for name, entry in table.items():
        start, end = (checked(offset, int) for offset in entry["data_offsets"])
        if start < 0:
            raise ValueError(f"{name!r} has the offset {start}")
        dtype = _SAFETENSORS_DTYPES.get(entry["dtype"])
        if dtype is None:
            raise refusal("unsupported", f"{name!r} has the unknown dtype {entry['dtype']!r:.40}")
        records.append(_Record(name, entry["shape"], dtype, data + start, end - start))
    return dict(file.tensors(records))


def _read_safetensors_shards(folder: str, places: dict[str, str]) -> Weights:
    shards = {}
    for place in set(places.values()):
        with opened(_shard_in(folder, place)) as stream:
            shards[place] = _read_safetensors(_WeightFile(stream))
    for name, place in places.items():
        if name not in shards[place]:
            raise ValueError(f"it says that {name!r} is in {place!r}, which lacks it")
    return {name: shards[place][name] for name, place in places.items()}


def _main_file_in(folder: str) -> str:
    for name in _MAIN_FILES:
        if os.path.lexists(path := os.path.join(folder, name)):
            return path
    cause = f"it is a folder with no {' or '.join(_MAIN_FILES)}"
    raise cannot_load(folder, Problem("not-found", cause, "for other weights, name their file"))


def _shard_in(folder: str, name: object) -> str:
    from pathlib import PureWindowsPath  # which knows both separators

    # Judged by its spelling: a download cache keeps each file as a link to another folder.
    relative = PureWindowsPath(checked(name, str))
    if relative.anchor or ".." in relative.parts:
        raise ValueError(f"the shard {name!r} lies outside the folder")
    return os.path.join(folder, *relative.parts)


def _read_shard(folder: str, shard: Any) -> list[tuple[str, Tensor]]:
    """A tensor cache is a JSON index, and shards that hold the data."""
    path = _shard_in(folder, shard["dataPath"])
    if shard["format"] != "raw-shard":
        raise ValueError(f"a shard has the unknown format {shard['format']!r:.40}")
    size, records = checked(shard["nbytes"], int), []
    for entry in checked(shard["records"], list):
        name, dtype = checked(entry["name"], str), checked(entry["dtype"], str)
        if entry["format"] not in ("raw", "f32-to-bf16"):
            raise ValueError(f"{name!r} has the unknown format {entry['format']!r:.40}")
        span = checked(entry["byteOffset"], int), checked(entry["nbytes"], int)
        is_halved = entry["format"] == "f32-to-bf16" and dtype == "float32"
        records.append(_Record(name, entry["shape"], dtype, *span, is_halved))
    with opened(path) as stream:
        file = _WeightFile(stream)
        if file.size != size:
            raise ValueError(f"it has {file.size} bytes, and the index says {size}")
        return file.tensors(records)


def _read_npz(file: _WeightFile) -> Weights:
    """It is never mapped, so its checksums are verified."""
    import zipfile
    import zlib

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
            return _by_name(map(read, members))
    except (zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError, OverflowError) as error:
        raise ValueError(error) from None


def _read_npy(name: str, stream: IO[bytes], size: int) -> Tensor:
    import ast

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
    record = _Record(name, header["shape"], dtype, stream.tell(), size - stream.tell())
    tensor = read_into(allocate(record.shape, record.dtype), stream)
    if not header["fortran_order"]:
        return tensor
    steps = reversed(compact_strides(tensor.shape[::-1]))
    strides = tuple(step * tensor.dtype.itemsize for step in steps)
    return compacted(view(tensor, tensor.address, tensor.shape, tensor.dtype, strides))


TABLE = Table()
_of_the_cache = TABLE.under("vm.builtin.tensor_cache.")
_cache: dict[str, Tensor] = {}


@_of_the_cache
def get(name: str) -> Tensor | None:
    return _cache.get(name)


@_of_the_cache
def update(name: str, array: Any, override: bool = False) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a weight's name must be a str, not {type(name).__name__}")
    if name in _cache and not override:
        raise ValueError(f"{name!r} is in the tensor cache already; pass True to override it")
    tensor = from_dlpack(array)
    # Another library's array is always copied, so that sharing does not depend on its address.
    is_usable = tensor is array and not obstacle(tensor, FFI.alignment)
    _cache[name] = tensor if is_usable else copy_of(tensor)


@_of_the_cache
def remove(name: str) -> None:
    _cache.pop(name, None)


@_of_the_cache
def clear() -> None:
    _cache.clear()


@_of_the_cache
def load(path: str, device_type: int = 1, device_index: int = 0) -> None:
    driver = driver_for(Device(device_type, device_index))
    _cache.update({name: moved(weight, driver) for name, weight in load_params(path).items()})


@TABLE.builtin
def param_array_from_cache(prefix: str, count: int) -> tuple[Tensor, ...]:
    """`prefix_0`, `prefix_1` and so on; with a count of -1, as many as there are."""
    names = (f"{prefix}_{index}" for index in (itertools.count() if count == -1 else range(count)))
    return param_array_from_cache_by_name(itertools.takewhile(_cache.__contains__, names) if count == -1 else names)


@TABLE.builtin
def param_array_from_cache_by_name(names: Iterable[str]) -> tuple[Tensor, ...]:
    if isinstance(names, str):
        raise TypeError(f"expected a sequence of names, not the one name {names!r}")
    return tuple(map(_cached, names))


@TABLE.builtin
def param_array_from_cache_by_name_unpacked(*names: str) -> tuple[Tensor, ...]:
    return param_array_from_cache_by_name(names)


@TABLE.builtin
def param_module_from_cache(prefix: str, count: int) -> Module:
    return _module_of(param_array_from_cache(prefix, count))


@TABLE.builtin
def param_module_from_cache_by_name(names: Iterable[str]) -> Module:
    return _module_of(param_array_from_cache_by_name(names))


def _cached(name: str) -> Tensor:
    if name not in _cache:
        raise NotFoundError(f"the tensor cache has no {name!r}{did_you_mean(str(name), _cache)}")
    return _cache[name]


def _module_of(weights: tuple[Tensor, ...]) -> Module:
    return Module({"get_params": lambda: weights})
