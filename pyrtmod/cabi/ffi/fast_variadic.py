"""Fast paths for a variadic function: each shape of call that it has had counts as a function with fixed parameters."""

from __future__ import annotations

from pyrtmod.cabi.ffi.fast_call import FastCall
from pyrtmod.cabi.ffi.prototypes import Prototype
from pyrtmod.cabi.types.functions import Parameter
from pyrtmod.cabi.types.records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.arguments import Arguments
    from pyrtmod.dso.library import LibraryHandle

_MOST_SHAPES = 64


class FastVariadic:
    """A shape is a format, if the function takes one, and the class of each argument."""

    def __init__(
        self,
        prototype: Prototype,
        library_handle: LibraryHandle,
        native: Any,
        general: Callable[..., Any],
        make_handle: Callable[..., Any],
    ) -> None:
        self._prototype = prototype
        self._library_handle = library_handle
        self._native = native
        self._general = general
        self._make_handle = make_handle
        position = prototype.signature.format[1] if prototype.signature.format else None
        self._format = slice(0) if position is None else slice(position, position + 1)
        self._calls: dict[object, Callable[..., Any]] = {}

    def call(self, *values: Any) -> Any:
        return self._calls.get(self._shape_of(values), self._general)(*values)

    def _shape_of(self, values: Sequence[Any]) -> object:
        """None if the format is not text that stays as it is."""
        for format in values[self._format]:
            return (format, *map(type, values)) if type(format) in (str, bytes) else None
        return tuple(map(type, values))

    def learn(self, arguments: Arguments, values: Sequence[Any]) -> None:
        shape = self._shape_of(values)
        if shape is None or shape in self._calls or len(self._calls) >= _MOST_SHAPES:
            return
        if fixed := self._with_fixed_parameters(arguments):
            fast_call = FastCall(fixed, self._library_handle, self._native)
            if fast_call.learn(values):
                self._calls[shape] = fast_call.write(self._general, self._make_handle)

    def _with_fixed_parameters(self, arguments: Arguments) -> Prototype | None:
        """None if the checks of such a call cannot be said in a prototype."""
        own, values = self._prototype, arguments.taken
        signature, types = own.signature, [conversion.type for conversion in arguments.conversions]
        has_sentinel = signature.sentinel is None or values[-1 - signature.sentinel] is None
        if not has_sentinel or arguments.has_targets_of_format() or any(isinstance(type, Record) for type in types):
            return None
        extra = range(len(own.parameters), len(values))
        parameters = [*signature.parameters, *(Parameter(types[position]) for position in extra)]
        # Whether NULL will do is left to the general path, unless it is None.
        nonnull = {*signature.nonnull, *(position for position in extra if values[position] is not None)}
        fixed = signature.but(parameters=parameters, nonnull=nonnull, variadic=False)
        prototype = Prototype(own.name, fixed, own.conversions.conversion_of)
        prototype.release, prototype.errno = own.release, own.errno
        return prototype
