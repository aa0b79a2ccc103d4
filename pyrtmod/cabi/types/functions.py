"""The types of functions and of pointers to them, and what they hand a callback."""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.types.aggregates import Record
from pyrtmod.cabi.types.base import FUNCTION_POINTER, VOID, Code, CType, parameters_of
from pyrtmod.cabi.types.numbers import Complex, Float, Integer
from pyrtmod.cabi.types.pointers import MAX_ADDRESS, Memory, Pointer, is_marker
from pyrtmod.function import Function

TYPE_CHECKING = False
if TYPE_CHECKING:
    import inspect
    from collections.abc import Sequence
    from typing import Any, NoReturn

    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.cabi.types.base import Naming
    from pyrtmod.dso.library import LibraryHandle


_LENGTH_ENDINGS = ("len", "length", "size", "sz", "bytes", "chars")
_LENGTH_NAMES = ("n", "l", "cb", "cch", "count", "nbyte")


class Parameter:
    """A function's parameter or result. Its own `const` matters only to how it is shown.

    A pointer may be `counted_by` the positions of integer parameters, whose product is the number
    of its elements, or of its bytes if it points to void.
    """

    def __init__(self, type: CType, name: str = "", const: bool = False, counted_by: Sequence[int] = ()) -> None:
        self.type = type
        self.name = name
        self.spelling = type.spelled(const)
        self.counted_by = tuple(counted_by)

    @property
    def is_named_like_a_length(self) -> bool:
        name = self.name.lower().strip("_0123456789")
        is_length = name in _LENGTH_NAMES or name.endswith(_LENGTH_ENDINGS)
        return is_length and isinstance(self.type, Integer)


class Signature(CType):
    is_function = True

    def __init__(self, result: Parameter, parameters: Sequence[Parameter], variadic: bool = False) -> None:
        spellings = [parameter.spelling for parameter in parameters]
        if variadic:
            spellings.append("...")
        super().__init__(f"{result.spelling} (*)({', '.join(spellings)})")
        self.result = result
        self.parameters = parameters
        self.variadic = variadic

    def spelled(self, const: bool = False) -> str:
        return self.name

    def why_not_passable(self) -> str:
        return "a function cannot return a function"

    def why_not_callable(self) -> str | None:
        reasons = (part.type.why_not_passable() for part in (self.result, *self.parameters))
        return next(filter(None, reasons), None)

    def accepts_ctypes(self, given: Any) -> bool:
        return given is Code

    def count_for(self, position: int, values: Sequence[Any]) -> int:
        """How many elements the checked `values` of a call say that a counted pointer has."""
        parameter = self.parameters[position]
        assert isinstance(parameter.type, Pointer)
        count = parameter.type.row
        for factor in parameter.counted_by:
            count *= self.parameters[factor].type.check(values[factor])
        return count

    def python_names(self) -> list[str]:
        """The parameters' names, and one for the rest, made distinct and valid in Python."""
        import keyword

        names: list[str] = []
        given = [p.name.lstrip("_") for p in self.parameters]
        for position, name in enumerate([*given, "args"] if self.variadic else given, 1):
            name = name if name.isidentifier() else f"arg{position}"
            while keyword.iskeyword(name) or name in names:
                name += "_"
            names.append(name)
        return names

    def for_python(self) -> inspect.Signature:
        import inspect

        names, make = self.python_names(), inspect.Parameter
        parameters = [
            make(name, make.POSITIONAL_ONLY, annotation=parameter.type.annotation())
            for name, parameter in zip(names, self.parameters, strict=False)
        ]
        if self.variadic:
            parameters.append(make(names[-1], make.VAR_POSITIONAL))
        result = self.result.type.annotation(result=True)
        return inspect.Signature(parameters, return_annotation=result)

    # As a callback

    def why_not_a_callback(self) -> str | None:
        if isinstance(self.result.type, (Record, Complex)):
            return "a callback cannot return a struct or a complex number"
        if reason := "a callback cannot be variadic" if self.variadic else self.why_not_callable():
            return reason
        for type in (parameter.type for parameter in self.parameters):
            # libffi's entry points take a register for eight bytes that are all padding.
            if isinstance(type, Record) and None in getattr(type.stand_in, "classes", ()):
                return f"a callback cannot take {type} by value, since half of it is padding"
        return None

    @functools.cached_property
    def uncounted_text(self) -> dict[int, int]:
        """The positions of text that may not end with a NUL, each with that of a likely length."""
        found, parameters = {}, self.parameters
        lengths = {i for i, parameter in enumerate(parameters) if parameter.is_named_like_a_length}
        for position, parameter in enumerate(parameters):
            if _is_text(parameter.type) and not parameter.counted_by:
                belongs_to_another = position > 1 and _is_text(parameters[position - 2].type)
                if position + 1 in lengths:
                    found[position] = position + 1
                elif position - 1 in lengths and _is_typed(parameter.type) and not belongs_to_another:
                    found[position] = position - 1
        return found

    @functools.cached_property
    def callback_class(self) -> Any:
        """How ctypes is to call a callback. Text that has a length must not be read to a NUL."""
        arguments = []
        for position, parameter in enumerate(self.parameters):
            type: Any = parameter.type
            has_length = position in self.uncounted_text and type.typed
            if has_length or position in self._counted_text:
                arguments.append(ctypes.POINTER(type.target.element_ctype()))
            else:
                arguments.append(type.argument_ctype())
        return ctypes.CFUNCTYPE(self.result.type.ctype, *arguments)

    @functools.cached_property
    def _counted_text(self) -> list[int]:
        return [i for i, p in enumerate(self.parameters) if p.counted_by and _is_text(p.type)]

    @functools.cached_property
    def callback_key(self) -> object:
        """Equal for signatures that hand a callback the same values."""
        counts = tuple((p.counted_by, getattr(p.type, "row", 1)) for p in self.parameters)
        typed = tuple(_is_typed(part.type) for part in (self.result, *self.parameters))
        return self.name, counts, typed, self.callback_class

    def arguments_from_c(self, raw: Sequence[Any]) -> list[Any]:
        values = [p.type.argument_from_c(v) for p, v in zip(self.parameters, raw, strict=True)]
        for position in self._counted_text:
            if text := values[position]:
                count = self.count_for(position, values)
                read = ctypes.string_at if text._type_ is ctypes.c_char else ctypes.wstring_at
                values[position] = text[:count] if count >= 0 else read(text)
        return values


def _is_text(type: CType) -> bool:
    return isinstance(type, Pointer) and type.const and type.is_text


def _is_typed(type: CType) -> bool:
    return isinstance(type, Pointer) and type.typed


class NativeFunction(Function):
    """A C function at a known address, which C can be given as a pointer."""

    def at(
        self, address: int, signature: Signature, library_handle: LibraryHandle | None, is_pointer: bool
    ) -> NativeFunction:
        """One that `is_pointer` came from C, so it stands for its address wherever it goes."""
        self.address, self.signature = address, signature
        self.library_handle, self.is_pointer = library_handle, is_pointer
        return self

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        if self.library_handle:
            self.library_handle.require_open()
            self.library_handle.pin()
        return ctypes.c_void_p(self.address)


class FunctionPointer(Pointer):
    target: Signature

    def spelled(self, const: bool = False) -> str:
        return self.target.name

    def as_ctypes(self) -> Any:
        return self._class

    @functools.cached_property
    def _class(self) -> Any:
        """A CFUNCTYPE whose instances, as arguments, are checked like any other callback."""
        signature = self.target
        if signature.why_not_a_callback():
            return ctypes.c_void_p

        def remember(self: Any, function: object = None) -> None:
            self.function = function if callable(function) else None

        plain = signature.callback_class
        members = {name: getattr(plain, name) for name in ("_restype_", "_argtypes_", "_flags_")}
        members.update(__init__=remember, signature=signature)
        return type(signature.name, (plain,), members)

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        if result:
            return "typing.Callable[..., typing.Any] | None" if self.typed else "int | None"
        return "typing.Callable[..., typing.Any] | int | ctypes.c_void_p | None"

    def why_not_passable(self) -> str | None:
        result = self.target.result.type  # with a header's type, NULL or a C function will do
        returns_struct = not self.typed and isinstance(result, Record) and result.ctype is not None
        return "a callback cannot return a struct" if returns_struct else None

    def exposes_as_argument(self) -> bool:
        return any(parameter.type.exposes_as_result() for parameter in self.target.parameters)

    def result_ctype(self) -> Any:
        return ctypes.c_void_p

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        if not (raw and self.typed):
            return raw
        from pyrtmod.cabi.calls import function_at

        return function_at(self.target, raw, library_handle)

    def argument_from_c(self, raw: Any) -> Any:
        return self.from_c(raw)

    def fast_step(self, name: str) -> tuple[str, str, str] | None:
        is_address = f"type({name}) is int and 0 <= {name} <= {MAX_ADDRESS}"
        return "", f"({name} is None or {is_address})", f"as_{name}({name})"

    def address_for(self, value: Any, call: Arguments) -> int:
        if isinstance(value, FUNCTION_POINTER):
            self.require_pointer(value)
            if hasattr(value, "signature") and getattr(value, "function", None):
                return call.add_callback(value.signature, value.function)
            call.add_code(value)
        elif callable(value) and not self._takes_address_of(value):
            if reason := self.target.why_not_a_callback():
                raise TypeError(reason)
            return call.add_callback(self.target, value)
        return super().address_for(value, call)

    def _takes_address_of(self, value: Any) -> bool:
        return isinstance(value, NativeFunction) and (self.typed or value.is_pointer)

    def memory_of(self, value: Any) -> Memory:
        if self.typed and type(value) is int and value < 0 and is_marker(-value):
            value &= MAX_ADDRESS
        elif isinstance(value, NativeFunction) and not _are_alike(self.target, value.signature):
            raise TypeError(f"expected {self.target}, not {value.signature}; ctypes.cast() converts it")
        return super().memory_of(value)

    def require_pointer(self, value: Any) -> None:
        super().require_pointer(value)
        expected = len(self.target.parameters)
        given = len(parameters_of(value)) or expected
        if given != expected:
            raise TypeError(f"expected a callback with {expected} parameters, not {given}")

    def memory_of_array(self, value: Any) -> NoReturn:
        raise TypeError(f"expected a callable, an address or None, not {type(value).__name__}")


def _are_alike(expected: Signature, given: Signature) -> bool:
    """Whether C can call the one as the other: they pass the same kinds of values."""

    def kind(part: Parameter) -> object:
        if isinstance(part.type, Pointer):
            return Pointer
        return isinstance(part.type, Float), part.type.ctype and ctypes.sizeof(part.type.ctype)

    ignores_result = expected.result.type is VOID and not isinstance(given.result.type, Record)
    same_result = ignores_result or kind(expected.result) == kind(given.result)
    return same_result and list(map(kind, expected.parameters)) == list(map(kind, given.parameters))
