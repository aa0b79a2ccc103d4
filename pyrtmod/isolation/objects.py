"""Inside the worker: the objects that the parent knows by key, and values to and from their forms in a message."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from pyrtmod.arrays.dtypes import DataType, Device
from pyrtmod.arrays.tensor import Tensor, view
from pyrtmod.cabi.ffi.ctypes_types import CTYPES_DATA, POINTERS, address_in, type_of_class
from pyrtmod.cabi.ffi.function import NativeFunction
from pyrtmod.cabi.ffi.handles import PointerHandle
from pyrtmod.cabi.ffi.text import CString
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.isolation.messages import (
    ClassName,
    CopiedData,
    KeptList,
    MacroCall,
    RemoteData,
    RemoteInitializer,
    RemoteObject,
    RemoteText,
    SharedArray,
    SharedBuffer,
    SharedBytes,
    SharedData,
    class_named,
    map_leaves,
)
from pyrtmod.isolation.operations import Address, hiding_fields
from pyrtmod.isolation.shared_memory import SharedMemory
from pyrtmod.resources.handle import Handle, release_all

_CROSSES_BY_VALUE = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    Tensor,
    Device,
    CopiedData,
    ClassName,
    RemoteInitializer,
)


class ObjectTable:
    """`class_named` gives the module's class for a C spelling, or raises ValueError or TypeError."""

    def __init__(self, shared: SharedMemory, class_named: Callable[[str], Any]) -> None:
        self._shared = shared
        self._class_named = class_named
        self._objects: dict[int, Any] = {}
        self._sources: dict[int, object] = {}  # by the same keys, the arguments that a result may point into
        self._passed: dict[int, int] = {}  # the pointers among the latest arguments, and their addresses then
        self._keys = itertools.count(1)

    def __getitem__(self, key: int) -> Any:
        return self._objects[key]

    def add(self, value: Any, source: object = None) -> int:
        key = next(self._keys)
        self._objects[key], self._sources[key] = value, source
        return key

    def release(self, keys: Iterable[int]) -> None:
        dropped = [(self._objects.pop(key, None), self._sources.pop(key, None)) for key in keys]
        release_all(value for value, _ in dropped if isinstance(value, Handle))

    def release_everything(self) -> None:
        self.release(list(self._objects)[::-1])

    def incoming(self, value: Any) -> Any:
        return map_leaves(self._incoming_leaf, value)

    def _incoming_leaf(self, value: Any) -> Any:
        shared = self._shared
        if isinstance(value, RemoteObject):
            if isinstance(own := self._objects[value.key], POINTERS):
                self._passed[value.key] = address_in(own)
            return own
        if isinstance(value, SharedArray):
            address = shared.address + value.offset
            return view(shared.memory, address, value.shape, DataType(value.dtype), value.strides, value.readonly)
        if isinstance(value, SharedBuffer):
            content = memoryview((ctypes.c_char * value.size).from_address(shared.address + value.offset)).cast("B")
            typed: memoryview = content.cast(value.format)  # type: ignore[call-overload]
            return typed.toreadonly() if value.readonly else typed
        if isinstance(value, MacroCall):
            return self._objects[value.key](*self.incoming(value.arguments))
        if isinstance(value, SharedBytes):
            return shared.address + value.offset
        if isinstance(value, SharedData):
            data = self._class_of(value.cls).from_address(shared.address + value.offset)
            return data if value.reference is None else ctypes.byref(data, value.reference)
        if isinstance(value, CopiedData) and value.cls:
            copy = self._class_of(value.cls).from_buffer_copy(value.content)
            vars(copy)["__is_copy__"] = True
            return copy
        if isinstance(value, KeptList):
            kept, items = self._objects[value.key], self.incoming(value.items)
            if kept != items:  # C may still point to the text of the earlier ones
                kept[:] = items
            return kept
        return self._class_of(value) if isinstance(value, ClassName) else value

    def moved(self) -> dict[int, int]:
        """The new addresses of the pointers that C was given by reference, and has changed."""
        passed, self._passed = self._passed, {}
        now = {key: address_in(self._objects[key]) for key in passed if key in self._objects}
        return {key: address for key, address in now.items() if address != passed[key]}

    def _class_of(self, name: ClassName) -> Any:
        return class_named(name, self._class_named)

    def outgoing(self, value: Any, arguments: object) -> Any:
        return map_leaves(lambda leaf: self._outgoing_leaf(leaf, arguments), value)

    def _outgoing_leaf(self, value: Any, arguments: object) -> Any:
        if isinstance(value, Address):
            return RemoteData(self.add(int(value), arguments), int(value), "void *", is_pointer=True)
        if isinstance(value, CString):
            text: Any = bytes(value) if isinstance(value, bytes) else str.__str__(value)
            is_shared = 0 <= address_in(value._as_parameter_) - self._shared.address < self._shared.size
            return text if is_shared else RemoteText(self.add(value, arguments), text)
        if isinstance(value, _CROSSES_BY_VALUE):
            return value
        key, data = self.add(value, arguments), value.value if isinstance(value, PointerHandle) else value
        if isinstance(data, int):
            return RemoteData(key, data, "void *", is_pointer=True)
        if isinstance(data, NativeFunction):
            return RemoteData(key, data.address, Pointer(data.signature).name, is_pointer=True)
        if isinstance(data, CTYPES_DATA):
            is_pointer = isinstance(data, POINTERS)
            address = address_in(data) if is_pointer else ctypes.addressof(data)
            return RemoteData(key, address, type_of_class(type(data)).name, is_pointer, hiding_fields(value))
        return RemoteObject(key)
