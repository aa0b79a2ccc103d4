"""The module of a shared library that is loaded in this process, and plain C as a calling convention."""

from __future__ import annotations

from pyrtmod.cabi.module import CModule
from pyrtmod.dso.library import LibraryHandle, library_on
from pyrtmod.dso.link_plan import LinkPlan
from pyrtmod.dso.mappings import NO_FUNCTION_TAKEN
from pyrtmod.dso.open import open_library
from pyrtmod.errors import NotFoundError, Problem, cannot_load
from pyrtmod.function import Function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.cabi.exports import FindRelease
    from pyrtmod.cabi.ffi.declaration import Declaration
    from pyrtmod.cabi.module import Place
    from pyrtmod.cabi.symbol_table import Export
    from pyrtmod.cabi.translate.linker import Linker
    from pyrtmod.cabi.types.base import CType
    from pyrtmod.cabi.types.pointers import Pointer
    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.dso.nodes import Node
    from pyrtmod.dso.request import Request
    from pyrtmod.module import Module
    from pyrtmod.resources.handle import Handle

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
        from pyrtmod.cabi.ffi.calls import make_function

        if export := self._defined_by_text(declaration.name):
            from pyrtmod.cabi.translate.inline import translated_function

            function = translated_function(self.linker, export, declaration, self._release_for(declaration))
        else:
            address = self._address_of_function(declaration.symbol, is_from_header=declaration.source is not None)
            function = make_function(self.library_handle, declaration, address, self._release_for(declaration))
        self.library_handle.opened().pins.discard(NO_FUNCTION_TAKEN)
        return function

    def make_linker(self) -> Linker:
        from pyrtmod.cabi.translate.linker import Linker

        return Linker(self.scope, self.library_handle, self.is_function)

    def _defined_by_text(self, name: str) -> Export | None:
        """A function or a variable that a header defines, and that the library does not export."""
        return self.scope.defined_by_text(name, self.is_function)

    def _address_of_function(self, symbol: str, is_from_header: bool) -> int:
        """A header's function may be a dependency's, as it would be for a program that links both."""
        from pyrtmod.dso.own_symbols import address_in_use

        # A retired name may have moved to a dependency, as clock_gettime did from librt to libc.
        is_retired = symbol in self._retired and self._retired[symbol].is_function
        if not self._knows_exports or self.is_function.get(symbol) or is_retired:
            return self.address_of(symbol)
        may_be_elsewhere = is_from_header and symbol not in self.is_function
        if may_be_elsewhere and (address := address_in_use(self.library_handle.opened().mapping, symbol)):
            return address
        raise self.missing(symbol)

    def make_at(self, declaration: Declaration, address: object) -> Function:
        from pyrtmod.cabi.exports import function_at

        return function_at(self.library_handle, declaration, address, self._release_for(declaration))

    def make_cast(self, type: CType, value: object) -> Any:
        from pyrtmod.cabi.ffi.casts import cast

        return cast(type, value, self.library_handle)

    def own(self, pointer: object, *, release: Any) -> Handle | None:
        from pyrtmod.cabi.exports import handle_for, release_by_value, type_to_own
        from pyrtmod.cabi.ffi.function import NativeFunction

        self.require_open()
        type = type_to_own(pointer)
        if isinstance(release, NativeFunction):
            find_release = release_by_value(release.__name__, lambda: release, release.signature, type)
        elif isinstance(release, str) and release.isidentifier():
            find_release = self._release_named(self.scope.real_name(release), type, producer="")
        else:
            raise TypeError(f"own(): release must be a C function or its name, not {release!r}")
        return handle_for(self.library_handle, pointer, find_release)

    def _release_for(self, declaration: Declaration) -> FindRelease | None:
        pointer: Any = declaration.result
        return self._release_named(declaration.release, pointer, declaration.symbol) if declaration.release else None

    def _release_named(self, name: str, pointer: Pointer, producer: str) -> FindRelease:
        """A function, by its prototype if one is known, a macro, or a variable that points to a function."""
        from pyrtmod.cabi.exports import release_by_macro, release_by_symbol, release_by_value

        known: Any = getattr(self[name], "declaration", None) if name in self.declared else self._described.get(name)
        if known:
            return release_by_symbol(self.library_handle, known.symbol, known.signature, pointer, producer)
        type: Any = getattr(self.scope.find(name), "type", None)
        if self._defined_by_text(name) and type.is_function:
            function = self[name]
            return release_by_value(name, lambda: function, type, pointer)
        macro = self.scope.definitions.macros.get(name)
        if type is None and macro and macro.parameters is not None:  # as OPENSSL_free is
            return release_by_macro(name, self.make_macro(name, is_setter=False), pointer)
        if hasattr(type, "target") and type.target.is_function:
            return release_by_value(name, self.variable(name).get, type.target, pointer)
        if self.is_function.get(symbol := self.scope.symbol_for(name)) is False:
            raise self.missing(symbol)
        signature = type if type and type.is_function else None
        return release_by_symbol(self.library_handle, symbol, signature, pointer, producer)

    def require_variable(self, name: str) -> None:
        if defined := self._defined_by_text(name):
            self.linker.address_of(defined)
            return
        export = self.scope.find(name)
        if not self._knows_exports or self.is_function.get(export.symbol) is False:
            return
        if export.symbol in self.is_function or not self.library_handle.opened().find_symbol(export.symbol):
            lack = f"{self.label} has no variable {export.symbol!r}"
            raise NotFoundError(f"{export.source.where} declares it, but {lack}")

    def variable(self, name: str) -> Place:
        from pyrtmod.cabi.exports import variable_in

        export = self.scope.find(name)
        address = self.linker.address_of(export) if self._defined_by_text(name) else None
        return variable_in(self.library_handle, export, address)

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
        address = self.library_handle.opened().find_symbol(symbol)
        if not address:
            why = self.hint(symbol) if symbol in self._retired else ""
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
        from pyrtmod.cabi.ffi.declaration import Declaration
        from pyrtmod.cabi.prototype import split_prototypes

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
