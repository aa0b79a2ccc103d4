"""A shared library's exports as a Module."""

from __future__ import annotations

from pyrtmod.cabi.module import CModule
from pyrtmod.dso.images import NO_FUNCTION_TAKEN
from pyrtmod.dso.library import library_on
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, Problem, cannot_load, in_context
from pyrtmod.function import Function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.cabi.module import Place
    from pyrtmod.dso.library import Lease

PROTOTYPES_SYMBOL = "pyrtmod_prototypes"


class LibraryModule(CModule):
    def __init__(
        self, lease: Lease, file: LibraryFile, names: Iterable[str], entry: str | None = None
    ) -> None:
        super().__init__(file.path, library_on(lease), names, entry)
        self.lease = lease
        self.is_function = {name: symbol.is_function for name, symbol in file.exports.items()}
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
        function = make_function(self.lease, declaration, self.address_of(name))
        self.lease.acquire().pins.discard(NO_FUNCTION_TAKEN)
        return function

    def make_at(self, declaration: Declaration, address: object) -> Function:
        from pyrtmod.cabi.function_pointers import declared_at
        from pyrtmod.cabi.types import VOID, pointer_to

        try:
            number = pointer_to(VOID).check(address)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, "declare(): address") from None
        if not number:
            raise ValueError("declare(): address is NULL, so there is no function to call")
        function = declared_at(declaration, number, self.lease)
        vars(function)["pointer"] = address  # it may own the code, as a ctypes callback does
        return function

    def require_variable(self, name: str) -> None:
        export = self.scope.find(name)
        if self._knows_exports and self.is_function.get(export.symbol) is not False:
            lack = f"{self.label} has no variable {export.symbol!r}"
            raise NotFoundError(f"{export.source.where} declares it, but {lack}")

    def variable(self, name: str) -> Place:
        from pyrtmod.cabi.variables import variable_in

        return variable_in(self.lease, self.scope.find(name))

    def make_undeclared(self, name: str) -> Function:
        def refuse(*arguments: Any, **keywords: Any) -> Any:
            raise TypeError(
                f"{name} is a plain C function, and its library does not say what it takes. "
                f'Declare it with the prototype from its header, as in mod.declare("int {name}'
                '(int)"). If it follows another calling convention, name that when loading, as in '
                'abi="packed".'
            )

        return Function(name, refuse, refuse)

    def usable_names(self) -> list[str]:
        return sorted(self._described)

    def address_of(self, symbol: str) -> int:
        claim = self.lease.acquire()
        address = claim.find_symbol(symbol)
        if not address:
            why = "; an older build of the file is still mapped" if claim.is_stale else ""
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
            if (claim := self.lease.claim) and claim.find_symbol(name):
                return "; a library that it depends on has one, so load that library instead"
        return super().hint(name)

    def _read_prototypes(self, file: LibraryFile) -> dict[str, Declaration]:
        """Those with which a library describes itself."""
        from pyrtmod.cabi.declaration import declarations_in

        text, size = file.text(PROTOTYPES_SYMBOL), file.exports[PROTOTYPES_SYMBOL].size
        try:
            if size in (4, 8) and "(" not in text:
                raise ValueError("it is a pointer; define it as `const char pyrtmod_prototypes[]`")
            described = {found.name: found for found in declarations_in(self.scope, text)}
            for name in described:
                if not self.is_function.get(name):
                    raise ValueError(f"the library exports no function {name!r}")
        except ValueError as error:
            lines = f"its {PROTOTYPES_SYMBOL} is wrong: {error}".split("\n")
            raise cannot_load(file.path, Problem("bad-prototypes", *lines)) from None
        return described
