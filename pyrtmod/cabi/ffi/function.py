"""The callable that stands for a C function."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.ffi.ctypes_types import CTYPES_DATA, POINTERS, address_in, type_of_class
from pyrtmod.cabi.ffi.targets import accepts_type
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Pointer, decayed
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.function import Function

TYPE_CHECKING = False
if TYPE_CHECKING:
    import inspect
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.ffi.prototypes import Prototype
    from pyrtmod.cabi.types.functions import Signature
    from pyrtmod.dso.library import LibraryHandle


class _Help:
    """A function's `__doc__`, for which its header is read only when someone asks."""

    def __init__(self, of_class: str | None) -> None:
        self._of_class = of_class

    def __get__(self, function: CFunction | None, owner: type) -> str | None:
        return self._of_class if function is None else vars(function).get("__doc__") or function.declaration.help()

    def __set__(self, function: CFunction, text: str | None) -> None:
        vars(function)["__doc__"] = text


class CFunction(Function):
    """A C function, in this process or in a worker.

    As in ctypes, `errcheck(result, function, arguments)` may be set to check and replace each result.
    `argtypes` and `restype` may be set only to what agrees with the prototype, and change nothing.
    """

    declaration: Prototype
    __doc__ = _Help(__doc__)

    def __init_subclass__(cls) -> None:
        cls.__doc__ = _Help(cls.__doc__)  # type: ignore[assignment]

    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        binder: Callable[..., Callable[[], Any]] | None,
        declaration: Prototype,
        **details: Any,
    ) -> None:
        super().__init__(name, call, binder, declaration=declaration, **details)
        self._call = call
        self._errcheck: Callable[..., Any] | None = None

    def use(self, call: Callable[..., Any]) -> None:
        """Make its calls through `call` from now on."""
        self._call = call
        self.__call__ = call if self._errcheck is None else self._call_and_check

    def _call_and_check(self, *arguments: Any) -> Any:
        return self._checked(self._call(*arguments), arguments)

    def _checked(self, result: Any, arguments: tuple[Any, ...]) -> Any:
        if self._errcheck is None:
            return result
        replaced = self._errcheck(result, self, arguments)
        return result if replaced is arguments else replaced

    def bind(self, *args: Any) -> Callable[[], Any]:
        bound = super().bind(*args)
        return bound if self._errcheck is None else lambda: self._checked(bound(), args)

    @property
    def errcheck(self) -> Callable[..., Any] | None:
        return self._errcheck

    @errcheck.setter
    def errcheck(self, check: Callable[..., Any] | None) -> None:
        if check is not None and not callable(check):
            raise TypeError(f"errcheck must be callable, not {type(check).__name__}")
        self._errcheck = check
        self.use(self._call)

    @errcheck.deleter
    def errcheck(self) -> None:
        self.errcheck = None

    @property
    def argtypes(self) -> tuple[Any, ...]:
        return tuple(conversion.cls for conversion in self.declaration.conversions.parameters)

    @argtypes.setter
    def argtypes(self, classes: Any) -> None:
        if classes is None:
            return
        own = self.declaration.parameters
        has_count = len(classes) == len(own) or (len(classes) > len(own) and self.declaration.signature.variadic)
        if not has_count or not all(map(_agrees, own, classes)):
            raise self._disagreement("argtypes")

    @property
    def restype(self) -> Any:
        return self.declaration.conversions.result.cls

    @restype.setter
    def restype(self, cls: Any) -> None:
        if not _gives_what_is_wanted(self.declaration.conversions.result, cls):
            raise self._disagreement("restype")

    def _disagreement(self, attribute: str) -> TypeError:
        return TypeError(
            f"that {attribute} disagrees with the prototype of {self.__name__}, {self.declaration.signature}; "
            "to call it otherwise, give mod.declare() another one"
        )

    @property
    def __signature__(self) -> inspect.Signature:
        """For `inspect.signature` and `help`."""
        from pyrtmod.cabi.ffi.hints import python_signature

        return python_signature(self.declaration.signature)


def _gives_what_is_wanted(result: Any, cls: Any) -> bool:
    """Whether a `result` is what ctypes would give for `cls`: nothing, text, a pointer with elements, or a number."""
    if cls is None or not _agrees(result.type, cls):
        return cls is None and result.type is VOID
    if not isinstance(result.type, Pointer):
        return True
    if issubclass(cls, ctypes._Pointer) and result.pointer_class is None:
        return False
    return bool(result.gives_text) == (cls in (ctypes.c_char_p, ctypes.c_wchar_p))


def _agrees(own: CType, cls: Any) -> bool:
    if not (isinstance(cls, type) and issubclass(cls, CTYPES_DATA)):
        return False
    given = decayed(type_of_class(cls))
    if isinstance(own, Pointer) and isinstance(given, Pointer):
        return given.target is VOID or accepts_type(own.target, given.target)
    if isinstance(own, Integer) and isinstance(given, Integer) and own.is_byte:
        return given.is_byte
    return own.has_size and given.has_size and given.size == own.size and accepts_type(own, given)


class NativeFunction(CFunction):
    """A C function at a known address in this process, which C can be given as a pointer."""

    address: int
    signature: Signature
    library_handle: LibraryHandle | None

    def at(self, address: int, signature: Signature, library_handle: LibraryHandle | None) -> NativeFunction:
        self.address, self.signature, self.library_handle = address, signature, library_handle
        return self

    def __int__(self) -> int:
        return self._as_parameter_.value or 0

    def __eq__(self, other: object) -> bool:
        """A marker such as `SIG_IGN` is an address."""
        if isinstance(other, POINTERS):
            return self.address == address_in(other)
        if isinstance(other, NativeFunction):
            return self.address == other.address
        return self.address == other if type(other) is int else NotImplemented

    def __hash__(self) -> int:
        return hash(self.address)

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        if self.library_handle:
            self.library_handle.require_open()
            self.library_handle.pin()
        return ctypes.c_void_p(self.address)
