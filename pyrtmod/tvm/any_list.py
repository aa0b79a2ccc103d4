"""The services of a function that was exported with exec_mode="compiled".

Such a function is native code that calls kernels directly and builtins by name. It never looks
into its registers, its constants or its table of functions, but has the host move their items to
and from its calls. So here those three are Python lists, and an item that no kernel could take
crosses as its `id`.
"""

from __future__ import annotations

import ctypes

from pyrtmod.arrays import dlpack
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.errors import CallError
from pyrtmod.process.call_state import reads_status, run_callback, thread
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.backend_api import stop_if_interrupted
from pyrtmod.tvm.codec import Outgoing
from pyrtmod.tvm.kernel import ModelScope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.tvm.conventions import Value
    from pyrtmod.tvm.kernel import Kernel

_VALUE_BYTES = ctypes.sizeof(codes.Result)
_PYTHON_VALUE = codes.UNSUPPORTED  # a type code that every kernel refuses


class AnyListScope(ModelScope):
    """One call of the compiled function `kernel`. `call` takes a name and arguments, and makes that call."""

    __slots__ = ("_kernel", "_call", "_pointed_to", "_passed", "_outgoing")

    def __init__(self, kernel: Kernel, call: Callable[..., Any]) -> None:
        super().__init__(kernel.library_handle, kernel.host)
        self._kernel, self._call, self.given = kernel, call, getattr(thread.scope, "given", ())
        self._pointed_to: dict[int, Any] = {}
        # The values of the call that is being put together, by their words, and what those point to.
        self._passed: dict[int, Any] = {}
        self._outgoing = Outgoing(kernel.host, None)

    @reads_status
    def run(self, context: object, *lists: list[Any]) -> None:
        """`lists` are the registers, the constants and the functions."""
        self._pointed_to = {id(value): value for value in (context, *lists)}
        frame = codes.FFI.frame([(codes.POINTER, id(value)) for value in (context, *lists)])
        result = codes.Result()
        with self:
            self._kernel.conclude(self, self._kernel.native(None, *frame, result), result, self.reference)

    def call_by_name(self, name: str, arguments: int, count: int, result: int) -> bool:
        """Make the call, unless it comes from a kernel that has described tensors of its own."""
        values = codes.read_values(arguments, count)
        if any(code & codes.CODE_MASK == codes.DLTENSOR and word not in self._passed for code, word in values):
            return False
        stop_if_interrupted()
        answer = run_callback(self._call, [name, *map(self._decode, values)])
        self._passed.clear()  # so that the model decides when its memory is free again
        self._outgoing.kept.clear()
        if result:
            self._store(answer, result)
        return True

    def pass_item(self, handle: int, index: int, address: int) -> None:
        self._store(self._pointed_to[handle][index], address)

    def set_item(self, handle: int, index: int, value: Value) -> None:
        self._pointed_to[handle][index] = self._decode(value)

    def _store(self, value: Any, address: int) -> None:
        place = codes.Result.from_address(address)
        place[0], place[1] = self._encode(value)

    def _encode(self, value: Any) -> Value:
        if type(value) is Tensor:
            code, word = codes.DLTENSOR, self._describe(value)
        elif value is None or isinstance(value, (int, float, DataType, ctypes.c_void_p)):
            return self._outgoing.encode(value)
        else:
            code, word = _PYTHON_VALUE, id(value)
        self._passed[word] = value
        return code, word

    def _describe(self, tensor: Tensor) -> int:
        """A kernel would trust a misaligned view. It refuses one that has an offset, as it does under TVM."""
        policy, dtype = self._kernel.host.policy, tensor.dtype
        offset = tensor.address % policy.alignment
        if not offset or tensor.driver is not HOST or not tensor.nbytes or policy.mode == "off":
            return tensor.dltensor
        numbers, strides = (dtype.code, dtype.bits, dtype.lanes), dlpack.compact_strides(tensor.shape)
        described = dlpack.describe(tensor.address - offset, tensor.shape, numbers, strides, offset=offset)
        self._outgoing.kept.append(described)
        return ctypes.addressof(described)

    def _decode(self, value: Value) -> Any:
        code, word = value[0] & codes.CODE_MASK, value[1]
        if code in (codes.DLTENSOR, _PYTHON_VALUE):
            return self._passed[word]
        if code == codes.POINTER and (not word or word in self._pointed_to):
            return self._pointed_to.get(word)
        return self._kernel.host.decode(value, self.reference, owned=False)


def _current() -> AnyListScope:
    if not isinstance(thread.scope, AnyListScope):
        raise CallError("a compiled Relax function runs only through its model; call the model's function")
    return thread.scope


def set_packed_arg(handle: int, index: int, arguments: int, position: int) -> int:
    _current().pass_item(handle, index, arguments + _VALUE_BYTES * position)
    return 0


def move_from_packed_return(handle: int, index: int, arguments: int, position: int) -> int:
    code, word = codes.Result.from_address(arguments + _VALUE_BYTES * position)
    _current().set_item(handle, index, (code, word))
    return 0


def reset_item(handle: int, index: int) -> int:
    _current().set_item(handle, index, (codes.NONE, 0))
    return 0
