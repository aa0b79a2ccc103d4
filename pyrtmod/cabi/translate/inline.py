"""A function that is only in a header, as a checked callable like any other."""

from __future__ import annotations

import ctypes
import functools
from weakref import ref

from pyrtmod.cabi.ffi.calls import Caller
from pyrtmod.cabi.ffi.ctypes_types import address_in
from pyrtmod.cabi.ffi.function import NativeFunction
from pyrtmod.cabi.ffi.numbers import as_integer
from pyrtmod.cabi.ffi.pointer_objects import pointer_at
from pyrtmod.cabi.semantics import arithmetic
from pyrtmod.cabi.symbol_table import Export, Unusable
from pyrtmod.cabi.translate.source import PythonSource
from pyrtmod.cabi.types.compatibility import are_compatible
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Bool, Float, Integer
from pyrtmod.cabi.types.standard import FLOAT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.arguments import Arguments
    from pyrtmod.cabi.ffi.handles import ReleaseFunction
    from pyrtmod.cabi.ffi.prototypes import Prototype
    from pyrtmod.cabi.translate.linker import Linker

_SMALL = (1 << 30) - 1  # CPython compares ints up to here much faster
_FLOAT_MAX = 3.4028234663852886e38


def translated_function(
    linker: Linker, export: Export, prototype: Prototype, find_release: Callable[[], ReleaseFunction] | None = None
) -> NativeFunction:
    """Raises ValueError if it cannot be translated, or if the `prototype` passes other values than its definition."""
    if not are_compatible(prototype.signature, export.type):
        raise Unusable(f"{export.source.where} defines {export.name} with another type, {export.type}")
    caller = _TranslatedCaller(linker, export, prototype, find_release)
    function = TranslatedFunction(prototype.name, caller.call, caller.bind, prototype)
    function.signature, function.library_handle = prototype.signature, linker.library_handle
    function.find_address = functools.partial(linker.address_of, export)
    caller.function = ref(function)
    return function


class TranslatedFunction(NativeFunction):
    """It gets an address only once C is to be given one."""

    find_address: Callable[[], int]

    @property
    def address(self) -> int:  # type: ignore[override]
        return self.find_address()

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is NativeFunction and other.address == self.address)

    __hash__ = object.__hash__


class _TranslatedCaller(Caller):
    """Its `native` takes raw values, and gives what ctypes would."""

    def __init__(
        self, linker: Linker, export: Export, prototype: Prototype, find_release: Callable[[], ReleaseFunction] | None
    ) -> None:
        super().__init__(linker.library_handle, prototype, 0, find_release)
        self._has_address = functools.partial(linker.has_address, export)
        self._body = body = linker.raw_function(export)
        self._read = read = _reader(prototype.conversions.result, as_address=bool(find_release))
        self.native = (lambda *values: read(body(*values))) if read else body
        self._has_fast_path = bool(find_release or prototype.errno or prototype.signature.variadic)

    def is_at(self, address: int) -> bool:
        return self._has_address(address)

    def for_native(self, arguments: Arguments) -> list[Any]:
        rows = zip(self.prototype.conversions.parameters, arguments.taken, arguments.converted, strict=False)
        return [_raw(conversion, value, converted) for conversion, value, converted in rows]

    def learn(self, arguments: Arguments, values: Sequence[Any]) -> None:
        if not self._has_fast_path and (function := self.function()):
            self._has_fast_path = True
            function.use(self._fast_path())

    def _fast_path(self) -> Callable[..., Any]:
        """Straight-line code for plain numbers, and for pointers and structures of just the right class."""
        source, prototype = PythonSource(), self.prototype
        names = [f"a{position}" for position in range(len(prototype.parameters))]
        handle, tests, values = source.name_of(self.library_handle), [], []
        for position, name in enumerate(names):
            test, value = self._shortcut(source, position, name)
            tests.append(test)
            values.append(value)
        result = source.call(self._body, *values)
        if self._read:
            result = source.call(prototype.conversions.result.from_c, source.call(self._read, result), handle)
        # The reference keeps the library mapped meanwhile.
        condition = " and ".join([f"(reference := {handle}.reference) is not None", *tests])
        source.lines += [f"if {condition}: return {result}", f"return {source.call(self.call, *names)}"]
        call = source.function([*names, "/"] if names else [])
        call.__name__ = call.__qualname__ = prototype.name  # Python checks the count itself
        return call

    def _shortcut(self, source: PythonSource, position: int, name: str) -> tuple[str, str]:
        """When an argument is a usual one, and its raw value then."""
        conversion = self.prototype.conversions.parameters[position]
        type = conversion.type
        if isinstance(type, Integer):
            is_small = f"{name} >= {max(type.low, -_SMALL)} and {name} <= {min(type.high, _SMALL)}"
            return f"type({name}) is int and ({is_small} or {type.low} <= {name} <= {type.high})", name
        if isinstance(type, Float) and type.size == FLOAT.size:
            return f"type({name}) is float and abs({name}) <= {_FLOAT_MAX}", source.call(arithmetic.single, name)
        if isinstance(type, Float):
            return f"type({name}) is float", name
        if isinstance(type, Record):
            return f"type({name}) is {source.name_of(conversion.cls)}", f"bytes({name})[:{type.size}]"
        # Each way gives the raw value, or something false. NULL is left to the general path if it may be an error.
        ways = [f"type({name}) is int and {name} >> 12 > 0 and {name} >> 47 == 0 and {name}"]
        if pointer_class := getattr(conversion, "pointer_class", None):
            ways.append(f"type({name}) is {source.name_of(pointer_class)} and {source.call(address_in, name)}")
        if isinstance(type, Pointer) and isinstance(type.target, Record) and position not in self.prototype.lengths:
            if type.target.layout:
                ways.append(
                    f"type({name}) is {source.name_of(conversion.target.cls)} and {source.call(ctypes.addressof, name)}"
                )
        test = f"(r{position} := {' or '.join(ways)} or 0)"
        return test if position in self.prototype.signature.nonnull else f"({test} or {name} is None)", f"r{position}"


def _raw(conversion: Any, value: Any, converted: Any) -> Any:
    type = conversion.type
    if isinstance(type, Pointer):
        return converted.value or 0
    if isinstance(type, Record):
        return bytes(conversion.check(value))[: type.size]
    return type.wrapped(as_integer(value, type)) if isinstance(type, Integer) else converted.value


def _reader(result: Any, as_address: bool) -> Callable[[Any], Any] | None:
    """What makes of a raw result what ctypes would, unless that is the raw result itself."""
    type = result.type
    if isinstance(type, Record):
        copy: Callable[[bytes], Any] = result.cls.from_buffer_copy
        return copy
    if isinstance(type, Pointer):
        is_address = as_address or result.raw_class is ctypes.c_void_p
        return (lambda address: address or None) if is_address else functools.partial(pointer_at, result.raw_class)
    return bool if isinstance(type, Bool) else None
