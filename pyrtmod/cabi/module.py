"""A module that has C names, whether its library is in this process or in a worker."""

from __future__ import annotations

import functools

from pyrtmod.dso.library import library_handle_of
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, in_context
from pyrtmod.function import Function
from pyrtmod.module import NativeModule
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any, Protocol

    from pyrtmod.cabi.definitions import Definitions
    from pyrtmod.cabi.ffi.declaration import Declaration
    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.translate.linker import Linker
    from pyrtmod.cabi.types.base import CType
    from pyrtmod.dso.library import DSOLibrary

    class Place(Protocol):
        def get(self) -> Any: ...
        def set(self, value: Any) -> None: ...


_MOST_TYPES = 1024
_lock = ForkSafeLock()


class MacroFunction(Function):
    """A function-like macro, which pickles as its module's functions do."""

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__(call.__name__, call, doc=call.__doc__)
        vars(self).update(vars(call))  # such as its signature

    def __repr__(self) -> str:
        return f"<macro {self.__name__}>"


class CModule(NativeModule):
    """The parser takes time to import, so nothing here imports it until C text is given."""

    def __init__(self, label: str, library: DSOLibrary | None, names: Iterable[str], entry: str | None) -> None:
        super().__init__(label, library, names, entry)
        self.include_dirs: Sequence[str] = ()
        self.declared: set[str] = set()  # by declare(), which overrides a header
        self.c_values: dict[str, Any] = {}  # what `c` has resolved
        self.c_variables: dict[str, Any] = {}  # and what it has found must be read anew each time
        self._scope: Scope | None = None
        self._linker: Linker | None = None
        self._from_headers: dict[str, Function] = {}
        self._errchecks: dict[str, Any] = {}  # of such functions, which are made anew after define()
        self._types: dict[str, CType] = {}  # by spelling, since a cast is often in a loop

    def make_declared(self, declaration: Declaration) -> Function:
        raise NotImplementedError

    def make_at(self, declaration: Declaration, address: object) -> Function:
        raise NotImplementedError

    def require_variable(self, name: str) -> None:
        """Raise NotFoundError if the library lacks it."""
        raise NotImplementedError

    def variable(self, name: str) -> Place:
        raise NotImplementedError

    def make_macro(self, name: str, is_setter: bool) -> Callable[..., Any]:
        """What calls a macro; or what reads or sets one without parameters. Raises ValueError if it is no use."""
        from pyrtmod.cabi.translate.callees import Callees
        from pyrtmod.cabi.translate.macros import macro_function

        return macro_function(Callees(self, self.linker), name, is_setter)

    def macro(self, name: str) -> Function:
        """A function-like macro as `c` gives it. Raises ValueError if it is no use."""
        macro = MacroFunction(self.make_macro(name, is_setter=False))
        if self.origin:
            macro.source = functools.partial(self.origin.reduce, {"macro": name})
        return macro

    def make_linker(self) -> Linker:
        from pyrtmod.cabi.translate.linker import Linker

        return Linker(self.scope, None, ())

    def make_cast(self, type: CType, value: object) -> Any:
        raise TypeError("this module has no pointers in this process")

    @property
    def scope(self) -> Scope:
        from pyrtmod.cabi.scope import Scope

        if self._scope is None:
            library_handle = library_handle_of(self.library) if self.library else None
            with _lock.held():
                self._scope = self._scope or Scope(library_handle=library_handle)
        return self._scope

    @property
    def linker(self) -> Linker:
        """That of the C code which is translated to Python."""
        if self._linker is None:
            linker = self.make_linker()
            with _lock.held():
                self._linker = self._linker or linker
        return self._linker

    @property
    def c(self) -> Any:
        from pyrtmod.cabi.namespace import Namespace

        return Namespace(self)

    def declare(
        self,
        prototype: str,
        *,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
        address: object = ...,
    ) -> Function:
        from pyrtmod.cabi.ffi.declaration import Declaration

        self.require_open()
        scope = self.scope
        if isinstance(prototype, str):
            prototype = scope.real_name(prototype)
        if isinstance(release, str):
            release = scope.real_name(release)
        default_name = "" if address is ... else "function"
        declaration = Declaration(scope, prototype, types, release, errno, default_name)
        if address is ...:
            return self.add_declared(declaration)
        return self.make_at(declaration, address)

    def add_declared(self, declaration: Declaration) -> Function:
        function = self.add_function(self.make_declared(declaration))
        self.declared.add(declaration.name)
        self._forget_names()  # macros may forward to it
        return function

    def define(self, text: str) -> None:
        from pyrtmod.cabi.header_cache import extended

        self.require_open()
        if not isinstance(text, str):
            raise TypeError(f"define() takes C text as a str, not {text.__class__.__name__}")
        with _lock.held():
            self.adopt(extended(self.scope.definitions, text, self.label, self.include_dirs))
            if self.origin:
                self.origin.texts.append(text)

    def adopt(self, definitions: Definitions) -> None:
        """Go on with these, which extend the present ones."""
        self.scope.adopt(definitions)
        self._types.clear()
        self._errchecks.update((name, getattr(known, "errcheck", None)) for name, known in self._from_headers.items())
        self._forget_names()
        self._from_headers.clear()
        if self.origin:
            self.origin.definitions = definitions

    def type(self, spelling: str) -> Any:
        from pyrtmod.cabi.ffi.convert import class_of

        return class_of(self.c_type(spelling), spelling)

    def c_type(self, spelling: object) -> CType:
        """The type that a spelling or a ctypes class stands for."""
        from pyrtmod.cabi.ffi.ctypes_types import declarable_type
        from pyrtmod.cabi.prototype import parse_type

        self.require_open()
        if not isinstance(spelling, str):
            if (type := declarable_type(spelling)) is None:
                raise TypeError(f"a type's spelling must be a str, not {spelling.__class__.__name__}")
            return type
        if len(self._types) >= _MOST_TYPES:
            self._types.clear()
        return self._types.get(spelling) or self._types.setdefault(spelling, parse_type(spelling, self.scope))

    def cast(self, type: Any, value: object) -> Any:
        target = self.c_type(type)
        try:
            return self.make_cast(target, value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, f"cast() to {target}") from None

    def find_function(self, name: str) -> Callable[..., Any] | None:
        scope = self._scope
        if scope and name not in self.declared:
            name = scope.real_name(name)
        if name in self.declared or not scope or not scope.declares_function(name):
            return super().find_function(name)
        if known := self._from_headers.get(name):
            return known
        from pyrtmod.cabi.ffi.declaration import Declaration

        declaration = Declaration(scope, name)
        try:
            function = self.make_declared(declaration)
        except NotFoundError as error:
            where = scope.find(name).source.where
            raise NotFoundError(f"{where} declares {name}, but {error}") from None
        if errcheck := self._errchecks.get(name):
            function.errcheck = errcheck
        return self._from_headers.setdefault(name, function)

    def _forget_names(self) -> None:
        self.c_values.clear()
        self.c_variables.clear()

    def close(self) -> None:
        super().close()
        self._forget_names()
        self._from_headers.clear()
