"""How values and failures look in C, with all that differs between PackedFunc and tvm-ffi.

In both, a value is a type code and a 64-bit word. They differ in the numbering of the codes, in
where codes and words lie, and in a function's parameters. A result is read as (code, word).
"""

from __future__ import annotations

import builtins
import ctypes
import struct

from pyrtmod.arrays.dtypes import UINT
from pyrtmod.errors import CallError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.arrays.dtypes import DataType

    Value = tuple[int, int]
    Prepared = tuple[Any, Any, Any, tuple[Any, ...]]

Result = ctypes.c_int64 * 2
CODE_MASK = 0xFFFFFFFF  # tvm-ffi keeps a short string's length in the upper half
NativeFunction = ctypes.CFUNCTYPE(ctypes.c_int32)  # no argtypes: arguments arrive converted

# tvm-ffi's codes, which are this package's own vocabulary.
NONE, INT, BOOL, FLOAT, POINTER, DTYPE, DEVICE, DLTENSOR, RAW_STR, BYTE_ARRAY = range(10)
MOVABLE_OBJECT, SMALL_STR, SMALL_BYTES = 10, 11, 12
OBJECT, STR, BYTES, ERROR, FUNCTION, SHAPE, TENSOR, ARRAY, MAP = range(64, 73)
PYTHON_OBJECT, LIST, DICT = 74, 75, 76
UNSUPPORTED = 63


class ObjectHeader(ctypes.Structure):
    """The start of every tvm-ffi object. The type's own content follows it."""

    _fields_ = (
        ("strong_count", ctypes.c_uint32), ("weak_count", ctypes.c_uint32),
        ("code", ctypes.c_int32), ("deleter", ctypes.c_void_p),
    )  # fmt: skip


header_at = ObjectHeader.from_address
OBJECT_HEADER = ctypes.sizeof(ObjectHeader)


class Ffi:
    """int f(void *handle, const TVMFFIAny *args, int32_t count, TVMFFIAny *result)"""

    name = "ffi"
    alignment = 64
    words_per_value = 2  # in the block of arguments, where the last is the value itself

    def outgoing(self, code: int) -> int:
        return code

    def incoming(self, code: int) -> int:
        return code

    def dtype_numbers(self, dtype: DataType) -> tuple[int, int, int]:
        return dtype.code, dtype.bits, dtype.lanes

    def frame(self, values: Sequence[Value]) -> tuple[Any, ...]:
        words = [word for value in values for word in value]
        return struct.pack(f"{len(words)}q", *words), len(values)

    def arguments(self, handle: Any, frame: tuple[Any, ...], result: Any) -> tuple[Any, ...]:
        return handle, *frame, result

    def new_result(self) -> Any:
        return Result()


class EarlyFfi(Ffi):
    """TVM 0.22 still spells bool as uint1, as classic TVM does."""

    def dtype_numbers(self, dtype: DataType) -> tuple[int, int, int]:
        return (UINT, 1, 1) if dtype == "bool" else super().dtype_numbers(dtype)


class Packed(EarlyFfi):
    """int f(TVMValue *args, int *codes, int count, TVMValue *result, int *code, void *handle)"""

    name = "packed"
    alignment = 128
    words_per_value = 1
    # A bool goes out as an int, which every version accepts.
    _OUTGOING = (4, 0, 0, 2, 3, 5, 6, 7, 11, 12)
    _INCOMING = (
        INT, INT, FLOAT, POINTER, NONE, DTYPE, DEVICE, DLTENSOR, UNSUPPORTED, UNSUPPORTED,
        UNSUPPORTED, RAW_STR, BYTE_ARRAY, DLTENSOR, UNSUPPORTED, BOOL,
    )  # fmt: skip

    def outgoing(self, code: int) -> int:
        return self._OUTGOING[code]

    def incoming(self, code: int) -> int:
        code &= CODE_MASK
        return self._INCOMING[code] if code < len(self._INCOMING) else UNSUPPORTED

    def frame(self, values: Sequence[Value]) -> tuple[Any, ...]:
        count = len(values)
        words = struct.pack(f"{count}q", *[word for _, word in values])
        codes = struct.pack(f"{count}i", *[self._OUTGOING[code] for code, _ in values])
        return words, codes, count

    def arguments(self, handle: Any, frame: tuple[Any, ...], result: Any) -> tuple[Any, ...]:
        return *frame, ctypes.byref(result, 8), result, handle

    def new_result(self) -> Any:
        return Result(4)  # a function with no result leaves the code alone


FFI = Ffi()
CONVENTIONS = {"ffi": FFI, "early-ffi": EarlyFfi(), "packed": Packed()}


def require_fits_word(value: int) -> None:
    if not -(1 << 63) <= value < 1 << 63:
        raise OverflowError("the int does not fit in 64 signed bits")


def prepare(convention: Ffi, frame: tuple[Any, ...]) -> Prepared:
    """A call's memory, for one thread at a time to use again and again.

    It is views of the arguments as ints and as floats, a view of the result, and the native
    arguments in the form that ctypes would otherwise make of them on every call.
    """
    block = (ctypes.c_char * len(frame[0])).from_buffer_copy(frame[0])
    result = convention.new_result()
    converters: dict[type, Any] = {
        int: ctypes.c_int.from_param,
        bytes: ctypes.c_char_p.from_param,
        Result: ctypes.byref,
    }
    arguments = convention.arguments(None, (ctypes.byref(block), *frame[1:]), result)
    converted = tuple(converters.get(type(item), lambda same: same)(item) for item in arguments)
    words, answer = memoryview(block).cast("B"), memoryview(result).cast("B")
    return words.cast("q"), words.cast("d"), answer.cast("q"), converted


def read_values(address: int, count: int) -> list[Value]:
    """An array of tvm-ffi values."""
    return list(struct.iter_unpack("qq", ctypes.string_at(address, 16 * count))) if count else []


def read_bytes(byte_array: int) -> bytes:
    """The content of a {data, size} pair."""
    data, size = Result.from_address(byte_array)
    return ctypes.string_at(data, size) if size else b""


def byte_array(content: bytes) -> ctypes.Array[ctypes.c_int64]:
    """A {data, size} pair that keeps `content` alive."""
    pair: Any = Result(ctypes.c_ssize_t.from_buffer(ctypes.c_char_p(content)).value, len(content))
    pair.content = content
    return pair  # type: ignore[no-any-return]


def text_of(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def exception_for(kind: str, message: str, backtrace: str = "") -> Exception:
    """The built-in exception called `kind`; CallError if there is none."""
    builtin = getattr(builtins, kind, None)
    error: Exception = CallError(f"{kind}: {message}" if kind else message)
    if isinstance(builtin, type) and issubclass(builtin, Exception):
        try:
            error = builtin(message)
        except TypeError:  # a few need more than a message
            pass
    if backtrace:
        vars(error)["native_backtrace"] = backtrace
        vars(error)["__notes__"] = [f"Native backtrace (innermost first):\n{backtrace.rstrip()}"]
    return error
