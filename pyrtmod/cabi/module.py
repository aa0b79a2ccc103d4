"""A shared library's C functions as a Module, whether they run in this process or in a worker."""

from __future__ import annotations

from pyrtmod.dso.library import LibraryHandle, library_handle_of, library_on
from pyrtmod.dso.link_plan import LinkPlan
from pyrtmod.dso.mappings import NO_FUNCTION_TAKEN
from pyrtmod.dso.open import open_library
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, Problem, cannot_load, in_context
from pyrtmod.function import Function
from pyrtmod.module import NativeModule
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any, Protocol

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.cabi.scope import Definitions, Scope
    from pyrtmod.dso.library import DSOLibrary
    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.dso.nodes import Node
    from pyrtmod.dso.request import Request
    from pyrtmod.module import Module

    class Place(Protocol):
        def get(self) -> Any: ...
        def set(self, value: Any) -> None: ...


_lock = ForkSafeLock()


class CModule(NativeModule):
    """The parser takes time to import, so nothing here imports it until C text is given."""

    def __init__(self, label: str, library: DSOLibrary | None, names: Iterable[str], entry: str | None) -> None:
        super().__init__(label, library, names, entry)
        self.include_dirs: Sequence[str] = ()
        self.declared: set[str] = set()  # by declare(), which overrides a header
        self.c_values: dict[str, Any] = {}  # what `c` has resolved
        self._scope: Scope | None = None
        self._from_headers: dict[str, Function] = {}

    def make_declared(self, declaration: Declaration) -> Function:
        raise NotImplementedError

    def make_at(self, declaration: Declaration, address: object) -> Function:
        raise NotImplementedError

    def require_variable(self, name: str) -> None:
        """Raise NotFoundError if the library lacks it."""
        raise NotImplementedError

    def variable(self, name: str) -> Place:
        raise NotImplementedError

    @property
    def scope(self) -> Scope:
        from pyrtmod.cabi.scope import Scope

        if self._scope is None:
            library_handle = library_handle_of(self.library) if self.library else None
            with _lock.held():
                self._scope = self._scope or Scope(library_handle=library_handle)
        return self._scope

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
        from pyrtmod.cabi.declaration import Declaration

        self.require_open()
        scope = self.scope
        if isinstance(prototype, str):
            prototype = scope.real_name(prototype)
        if isinstance(release, str):
            release = scope.symbol_for(scope.real_name(release))
        default_name = "" if address is ... else "function"
        declaration = Declaration(scope, prototype, types, release, errno, default_name)
        if address is ...:
            return self.add_declared(declaration)
        return self.make_at(declaration, address)

    def add_declared(self, declaration: Declaration) -> Function:
        function = self.add_function(self.make_declared(declaration))
        self.declared.add(declaration.name)
        self.c_values.clear()  # macros may forward to it
        return function

    def define(self, text: str) -> None:
        from pyrtmod.cabi.headers import extended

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
        self.c_values.clear()
        self._from_headers.clear()
        if self.origin:
            self.origin.definitions = definitions

    def type(self, spelling: str) -> Any:
        from pyrtmod.cabi.parse.prototype import parse_type
        from pyrtmod.cabi.scope import class_of

        self.require_open()
        return class_of(parse_type(spelling, self.scope), spelling)

    def find_function(self, name: str) -> Callable[..., Any] | None:
        scope = self._scope
        if scope and name not in self.declared:
            name = scope.real_name(name)
        if name in self.declared or not scope or not scope.declares_function(name):
            return super().find_function(name)
        if known := self._from_headers.get(name):
            return known
        from pyrtmod.cabi.declaration import Declaration

        declaration = Declaration(scope, name)
        try:
            return self._from_headers.setdefault(name, self.make_declared(declaration))
        except NotFoundError as error:
            where = scope.find(name).source.where
            raise NotFoundError(f"{where} declares {name}, but {error}") from None

    def close(self) -> None:
        super().close()
        self.c_values.clear()
        self._from_headers.clear()


PROTOTYPES_SYMBOL = "pyrtmod_prototypes"


class LibraryModule(CModule):
    def __init__(
        self, library_handle: LibraryHandle, file: LibraryFile, names: Iterable[str], entry: str | None = None
    ) -> None:
        super().__init__(file.path, library_on(library_handle), names, entry)
        self.library_handle = library_handle
        self.is_function = file.is_function
        self._retired = file.retired
        self._knows_exports = file.tables.readable
        self._described = self._read_prototypes(file) if PROTOTYPES_SYMBOL in file.exports else {}
        self.names.update(self._described)

    def make_function(self, name: str) -> Function:
        if name in self._described:
            return self.make_declared(self._described[name])
        return self.make_undeclared(name)

    def make_declared(self, declaration: Declaration) -> Function:
        from pyrtmod.cabi.calls import make_function

        name = declaration.symbol
        release = declaration.release
        # A retired name may have moved to a dependency, as clock_gettime did from librt to libc.
        is_retired = name in self._retired and self._retired[name].is_function
        if self._knows_exports and not self.is_function.get(name) and not is_retired:
            raise self.missing(name)
        if release and self.is_function.get(release) is False:
            raise self.missing(release)
        function = make_function(self.library_handle, declaration, self.address_of(name))
        self.library_handle.acquire().pins.discard(NO_FUNCTION_TAKEN)
        return function

    def make_at(self, declaration: Declaration, address: object) -> Function:
        from pyrtmod.cabi.calls import make_function
        from pyrtmod.cabi.types import VOID, pointer_to
        from pyrtmod.cabi.types.pointers import is_marker

        try:
            number = pointer_to(VOID).check(address)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, "declare(): address") from None
        if not number:
            raise ValueError("declare(): address is NULL, so there is no function to call")
        if is_marker(number):
            raise ValueError(f"{number:#x} is not the address of a function")
        function = make_function(self.library_handle, declaration, number, is_pointer=True)
        vars(function)["pointer"] = address  # it may own the code, as a ctypes callback does
        return function

    def require_variable(self, name: str) -> None:
        export = self.scope.find(name)
        if self._knows_exports and self.is_function.get(export.symbol) is not False:
            lack = f"{self.label} has no variable {export.symbol!r}"
            raise NotFoundError(f"{export.source.where} declares it, but {lack}")

    def variable(self, name: str) -> Place:
        from pyrtmod.cabi.structures.access import variable_in

        return variable_in(self.library_handle, self.scope.find(name))

    def make_undeclared(self, name: str) -> Function:
        def refuse(*arguments: Any, **keywords: Any) -> Any:
            raise TypeError(
                f"{name} is a plain C function, and its library does not say what it takes. "
                'Load it with header="its.h", or give its prototype to mod.declare(). If it '
                'follows another calling convention, name that when loading, as in abi="packed".'
            )

        return Function(name, refuse, refuse)

    def usable_names(self) -> list[str]:
        return sorted(self._described)

    def address_of(self, symbol: str) -> int:
        reference = self.library_handle.acquire()
        address = reference.find_symbol(symbol)
        if not address:
            why = "; an older build of the file is still mapped" if reference.is_stale else ""
            if symbol in self._retired:
                why = self.hint(symbol)
            raise NotFoundError(f"{self.label} has no function {symbol!r}{why}")
        return address

    def hint(self, name: str) -> str:
        if name in self.is_function:
            if self.is_function[name]:
                return "; it is a plain C function, which declare() makes callable"
            return "; it is a variable, whose address get_symbol() gives"
        if name in self._retired:
            return (
                f"; it keeps {name}@{self._retired[name].version} only for programs that were "
                "linked to that version, and the system loader finds no such name by itself"
            )
        if name.isidentifier():
            from pyrtmod.dso.demangle import twins

            for twin, difference in twins(name, self.is_function):
                return f"; it exports {twin}, but {difference}"
            if (reference := self.library_handle.reference) and reference.find_symbol(name):
                return "; a library that it depends on has one, so load that library instead"
        return super().hint(name)

    def _read_prototypes(self, file: LibraryFile) -> dict[str, Declaration]:
        """Those with which a library describes itself."""
        from pyrtmod.cabi.declaration import Declaration
        from pyrtmod.cabi.parse.prototype import split_prototypes

        text, size = file.text(PROTOTYPES_SYMBOL), file.exports[PROTOTYPES_SYMBOL].size
        try:
            if size in (4, 8) and "(" not in text:
                raise ValueError("it is a pointer; define it as `const char pyrtmod_prototypes[]`")
            declared = [Declaration(self.scope, prototype) for prototype in split_prototypes(text)]
            described = {found.name: found for found in declared}
            for name in described:
                if not self.is_function.get(name):
                    raise ValueError(f"the library exports no function {name!r}")
        except ValueError as error:
            lines = f"its {PROTOTYPES_SYMBOL} is wrong: {error}".split("\n")
            raise cannot_load(file.path, Problem("bad-prototypes", *lines)) from None
        return described


class PlainC:
    """It takes any library, so the class is its own `detect`."""

    name = "c"
    needs_current_build = False

    def __init__(self, file: LibraryFile, options: Mapping[str, object]) -> None:
        self._functions = file.functions()

    def plan(self, tree: list[Node]) -> LinkPlan:
        return LinkPlan(tree, pins=[NO_FUNCTION_TAKEN])

    def link(self, plan: LinkPlan, request: Request) -> LibraryReference:
        return open_library(request)

    def modules(self, file: LibraryFile, library_handle: LibraryHandle) -> list[Module]:
        return [LibraryModule(library_handle, file, self._functions)]

    def outline(self, file: LibraryFile) -> dict[str, None]:
        return dict.fromkeys(self.modules(file, LibraryHandle(file.path, None))[0].function_names())

    def obstacles(self, file: LibraryFile) -> dict[str, str]:
        return {}
