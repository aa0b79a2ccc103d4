"""Between raw values and the rest: Python's objects, C's functions, and C's calls of translated ones."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.ffi.callbacks import Hold
from pyrtmod.cabi.ffi.calls import make_function
from pyrtmod.cabi.ffi.casts import memory_behind
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import FUNCTION_POINTER
from pyrtmod.cabi.ffi.prototypes import Prototype
from pyrtmod.cabi.semantics.operations import ADDRESS
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.cabi.types.standard import integer_of_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.dso.library import LibraryHandle


def raw_converter(type: CType, library_handle: LibraryHandle) -> Callable[[Any, list[Any]], Any]:
    """What checks a pointer or a structure as an argument, and adds to a list what its raw value needs."""
    conversion = conversion_of(type)

    def of_record(value: Any, kept: list[Any]) -> bytes:
        kept.append(record := conversion.check(value))
        return bytes(record)[: type.size]

    def of_pointer(value: Any, kept: list[Any]) -> int:
        kept.append(memory := conversion.memory_of(value))
        _keep_if_callback(memory.owner, library_handle)
        address: int = memory.address
        return address

    return of_pointer if isinstance(type, Pointer) else of_record


def raw_result(value: Any) -> int | bytes:
    """The raw value of a pointer or a structure that a checked function gave."""
    return bytes(value) if isinstance(value, (ctypes.Structure, ctypes.Union)) else memory_behind(value).address


def raw_reader(type: CType, library_handle: LibraryHandle, is_result: bool) -> Callable[[Any], Any]:
    """What makes an object of a raw pointer or structure. Only if it `is_result`, `char *` gives text."""
    conversion = conversion_of(type)
    if not isinstance(type, Pointer):
        copy: Callable[[bytes], Any] = conversion.cls.from_buffer_copy
        return copy
    placed = conversion.placed(library_handle, is_field=not is_result)

    def read(address: int) -> Any:
        library_handle.pin()
        return placed.from_address(address)

    return read


def owning(result: Any, owners: tuple[Any, ...]) -> Any:
    """`result`, which from now on keeps alive what it may point into."""
    if hasattr(result, "__dict__"):
        vars(result)["__owners__"] = owners
    return result


def _keep_if_callback(owner: object, library_handle: LibraryHandle) -> None:
    if isinstance(owner, (Hold, FUNCTION_POINTER)):
        code = getattr(owner, "hold", owner)
        library_handle.opened().keep_callback(id(code), code)


def _raw_signature(signature: Signature) -> Signature:
    """The same to the processor, with plain integers for its pointers, characters and truth values."""

    def raw(parameter: Parameter) -> Parameter:
        type = ADDRESS if isinstance(parameter.type, Pointer) else parameter.type
        return Parameter(integer_of_size(type.size, type.is_signed) if isinstance(type, Integer) else type)

    plain = Signature(raw(signature.result), list(map(raw, signature.parameters)), signature.variadic)
    return plain.but(convention=signature.convention)


def _record_classes(signature: Signature) -> dict[int, Any]:
    parameters = enumerate(parameter.type for parameter in signature.parameters)
    return {position: conversion_of(type).cls for position, type in parameters if isinstance(type, Record)}


def why_not_callable(signature: Signature) -> str | None:
    reason: str | None = conversion_of(signature).why_not_callable()
    return reason


def raw_caller(library_handle: LibraryHandle, signature: Signature, address: int) -> Callable[..., Any]:
    """Calls a C function with raw values. Raises ValueError if ctypes cannot."""
    function = make_function(library_handle, Prototype("", _raw_signature(signature), conversion_of), address)
    classes, gives_record = _record_classes(signature), isinstance(signature.result.type, Record)
    if not classes and not gives_record:
        return function

    def call(*values: Any) -> Any:
        result = function(
            *(classes[i].from_buffer_copy(value) if i in classes else value for i, value in enumerate(values))
        )
        return bytes(result) if gives_record else result

    return call


def entry_address(library_handle: LibraryHandle, signature: Signature, body: Callable[..., Any]) -> int:
    """Where C can call a function of raw values. Raises TypeError if ctypes cannot have such a callback."""
    records = _record_classes(signature)

    def call(*values: Any) -> Any:
        return body(*(bytes(value) if position in records else value for position, value in enumerate(values)))

    memory = conversion_of(Pointer(_raw_signature(signature))).memory_of(call)
    _keep_if_callback(memory.owner, library_handle)
    address: int = memory.address
    return address
