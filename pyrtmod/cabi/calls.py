"""Call a declared C function: convert and check the arguments, call, and finish the result."""

from __future__ import annotations

import ctypes
import weakref

from pyrtmod.arrays import loans
from pyrtmod.arrays.exchange import as_tensor
from pyrtmod.arrays.tensor import dltensor_of, lend
from pyrtmod.cabi.callbacks import callback_for
from pyrtmod.cabi.ctype import DLPACK_STRUCTS, FUNCTION_POINTER
from pyrtmod.cabi.fast_path import with_fast_path
from pyrtmod.cabi.pointers import pointee
from pyrtmod.cabi.results import incoming_ctype, none_for_null
from pyrtmod.cabi.scalars import checked_scalar
from pyrtmod.callscope import CallScope
from pyrtmod.errors import ARGUMENT_ERRORS, ClosedError, NotFoundError, in_context
from pyrtmod.function import Function
from pyrtmod.resources.handles import Handle, InUse, local_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.cabi.callbacks import Callback
    from pyrtmod.cabi.ctype import CType
    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.dso.images import Mapping
    from pyrtmod.dso.library import DSOLibrary


def make_function(library: DSOLibrary, declaration: Declaration, address: int) -> Function:
    caller = _Caller(library, declaration, address)
    call = with_fast_path(library, declaration, caller.native, caller.call)
    function = Function(declaration.name, call, caller.bind, declaration.prototype.strip())
    function._declaration = declaration
    return function


def guarded(mapping: Mapping, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run `function`, raising any exception of a callback that the library calls meanwhile."""
    if not mapping.image.calls_back:
        return function(*arguments)
    with CallScope() as scope:
        result = function(*arguments)
        if scope.error is not None:
            raise scope.error
        return result


class _Releaser:
    """The owner of the handles that one C function frees. It keeps that function mapped."""

    def __init__(self, mapping: Mapping, name: str, address: int) -> None:
        self.mapping = mapping
        self.name = name
        self.address = address
        self._free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

    def release(self, values: list[int]) -> None:
        guarded(self.mapping, list, map(self._free, values))

    def __repr__(self) -> str:
        return f"{self.name}() in {self.mapping.path}"


# Shared while handles are alive, so that `release_all` finds one owner for them.
_releasers: weakref.WeakValueDictionary[tuple[int, str], _Releaser] = weakref.WeakValueDictionary()


class _Arguments:
    """The converted arguments of one call, and what must be kept or done for them."""

    def __init__(self, declaration: Declaration, mapping: Mapping, values: tuple[Any, ...]) -> None:
        declaration.require_count(values)
        self.converted: list[Any] = []
        self.kept: list[object] = []
        self.handles: list[tuple[Handle, str]] = []
        self.callbacks: list[Callback] = []
        self.to_lend: list[tuple[int, Tensor, bool]] = []
        for type, value, label in zip(
            declaration.parameters, values, declaration.labels, strict=True
        ):
            try:
                if type.kind == "pointer":
                    value = ctypes.c_void_p(self._address(type, value, mapping, label))
                elif type.kind == "struct":
                    value = checked_scalar(type, value)
                else:
                    value = type.ctype(checked_scalar(type, value))
            except ARGUMENT_ERRORS as error:
                raise in_context(error, label) from None
            self.converted.append(value)

    def _address(self, type: CType, value: Any, mapping: Mapping, label: str) -> int:
        target = type.target
        if isinstance(value, Handle):
            self.handles.append((value, label))
            return local_address(value)
        if target.kind == "function" and isinstance(value, FUNCTION_POINTER):
            mapping.keep_callback(id(value), value)
        elif target.kind == "function" and callable(value):
            self.callbacks.append(callback_for(target, value, mapping))
            return self.callbacks[-1].address
        elif tensor := tensor_argument(type, value):
            self.kept.append(tensor)
            if target.name != "DLTensor":
                self.to_lend.append(
                    (len(self.converted), tensor, target.name.endswith("Versioned"))
                )
            return dltensor_of(tensor)
        memory = pointee(type, value)
        self.kept.append(memory.owner)
        return memory.address


def tensor_argument(type: CType, value: Any) -> Tensor | None:
    """The array given for a pointer to one of DLPack's structs; None for any other argument."""
    target = type.target
    if target.kind != "opaque" or target.name not in DLPACK_STRUCTS or hasattr(value, "_b_base_"):
        return None
    tensor = as_tensor(value)
    can_say_so = target.const if target.name == "DLTensor" else target.name.endswith("Versioned")
    if tensor and tensor._readonly and not can_say_so:
        raise TypeError(f"the array is read-only, which {type} cannot express")
    return tensor


class _Caller:
    def __init__(self, library: DSOLibrary, declaration: Declaration, address: int) -> None:
        self.library = library
        self.declaration = declaration
        self.address = address
        result = ctypes.c_void_p if declaration.release else incoming_ctype(declaration.result)
        # No argtypes: every argument arrives converted, and ctypes would only do it again.
        self.native = ctypes.CFUNCTYPE(result, use_errno=declaration.errno)(address)
        if declaration.release:
            self._releaser(library._claim())

    def call(self, *values: Any) -> Any:
        mapping = self.library._mapping or self.library._claim()
        return self._run(mapping, _Arguments(self.declaration, mapping, values))

    def bind(self, *values: Any) -> Callable[[], Any]:
        library, native = self.library, self.native
        arguments = _Arguments(self.declaration, library._claim(), values)
        converted = arguments.converted
        is_plain = not (arguments.handles or arguments.to_lend or self.declaration.errno)
        is_plain = is_plain and self.declaration.result.kind != "pointer"

        def bound() -> Any:
            mapping = library._mapping or library._claim()
            if is_plain and not mapping.image.calls_back:
                return native(*converted)
            return self._run(mapping, arguments)

        return bound

    def _run(self, mapping: Mapping, arguments: _Arguments) -> Any:
        try:
            with InUse() as in_use:
                for handle, label in arguments.handles:
                    try:
                        in_use.add(handle)
                    except ClosedError as error:
                        raise in_context(error, label) from None
                return guarded(mapping, self._invoke, mapping, arguments)
        finally:
            loans.collect()

    def _invoke(self, mapping: Mapping, arguments: _Arguments) -> Any:
        for callback in arguments.callbacks:
            callback.attach()
        converted = list(arguments.converted)
        for handle, _ in arguments.handles[:1]:
            # Given to its own release function by hand, it must not be released a second time.
            if isinstance(handle._owner, _Releaser) and handle._owner.address == self.address:
                handle.detach()
        for index, tensor, versioned in arguments.to_lend:
            converted[index] = ctypes.c_void_p(lend(tensor, versioned).address)
        if self.declaration.errno:
            ctypes.set_errno(0)
        result = self.native(*converted)
        if self.declaration.release and result:
            return Handle(result, self._releaser(mapping))
        return none_for_null(result)

    def _releaser(self, mapping: Mapping) -> _Releaser:
        name = self.declaration.release or ""
        key = id(mapping), name
        releaser = _releasers.get(key)
        if releaser is None:
            address = mapping.find_symbol(name)
            if not address:
                raise NotFoundError(f"{mapping.path} has no function {name!r} to use for release=")
            releaser = _releasers.setdefault(key, _Releaser(mapping, name, address))
        return releaser
