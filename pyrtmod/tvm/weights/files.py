"""What the weight formats share: tensors from a file's bytes, and checks of their descriptions."""

from __future__ import annotations

import contextlib
import json
import mmap
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeVar

from pyrtmod.arrays.dlpack import MAX_DIMENSIONS
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.memory import ALIGNMENT, address_of
from pyrtmod.arrays.tensor import Tensor, allocate, size_of, view
from pyrtmod.binary import open_regular
from pyrtmod.dso.fitness import access_problem
from pyrtmod.errors import LoadError, cannot_load
from pyrtmod.tvm.stream import MAX_TEXT_BYTES, Reader, malformed, read_into

T = TypeVar("T")
_MAPPED_FROM = 64 << 10  # anything smaller is not worth keeping a file open for


class WeightFile:
    def __init__(self, path: str, stream: IO[bytes]) -> None:
        self.path, self.stream = path, stream
        self.size = Reader(stream, "it").remaining()
        self.head = stream.read(512)
        stream.seek(0)
        self._mapping: memoryview | None = None

    def require(self, name: str, offset: int, size: int, expected: int) -> None:
        """Check that the weight `name`, which should take `expected` bytes, lies in the file."""
        if size != expected:
            raise ValueError(f"{name!r} has {size} bytes, but its shape and dtype take {expected}")
        if not 0 <= offset <= self.size - size:
            raise ValueError(
                f"{name!r} lies at bytes {offset} to {offset + size}, and the file has {self.size}"
            )

    def tensor(
        self, name: str, offset: int, size: int, shape: tuple[int, ...], dtype: DataType
    ) -> Tensor:
        """Mapped if it is aligned in the file, and otherwise read straight to its place."""
        self.require(name, offset, size, size_of(shape, dtype))
        if size >= _MAPPED_FROM and not offset % ALIGNMENT:
            with contextlib.suppress(OSError):  # not every file system can map
                if self._mapping is None:
                    pages = mmap.mmap(self.stream.fileno(), self.size, access=mmap.ACCESS_COPY)
                    self._mapping = memoryview(pages)
                return view(self._mapping, address_of(self._mapping) + offset, shape, dtype)
        self.stream.seek(offset)
        return read_into(allocate(shape, dtype), self.stream)

    def json(self, offset: int, size: int) -> Any:
        if size > min(self.size - offset, MAX_TEXT_BYTES):
            raise ValueError(f"its table claims {size} bytes, and the file has {self.size}")
        self.stream.seek(offset)
        return json.loads(self.stream.read(size), object_pairs_hook=by_name)


@contextlib.contextmanager
def opened(path: str) -> Iterator[WeightFile]:
    """Whatever is wrong with the file comes out as a LoadError that names it."""
    try:
        with open_regular(path) as stream:
            yield WeightFile(path, stream)
    except LoadError as error:
        if error.path is not None:  # about another file, which this one names
            raise
        raise cannot_load(path, *error.problems) from None
    except OSError as error:
        raise cannot_load(path, access_problem(path, error)) from None
    except KeyError as error:
        raise cannot_load(path, *malformed("it", f"it lacks the key {error}").problems) from None
    except (ValueError, TypeError, EOFError, RecursionError) as error:
        raise cannot_load(path, *malformed("it", str(error)).problems) from None


def by_name(pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    named: dict[str, T] = {}
    for name, value in pairs:
        if name in named:
            raise ValueError(f"it has the name {name!r} twice")
        named[name] = value
    return named


def checked(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {value!r:.40}")
    return value


def shape_from(lengths: Any) -> tuple[int, ...]:
    if not isinstance(lengths, (list, tuple)) or len(lengths) > MAX_DIMENSIONS:
        raise ValueError(f"{lengths!r:.40} is not a shape")
    return tuple(checked(length, int) for length in lengths)


def require_apart(spans: Iterable[tuple[int, int, str]]) -> None:
    """`spans` has each weight's offset, size and name."""
    end, previous = 0, ""
    for offset, size, name in sorted(span for span in spans if span[1]):
        if 0 <= offset < end:
            raise ValueError(f"{previous!r} and {name!r} overlap")
        end, previous = offset + size, name
