"""A DSOLibrary as a Module."""

from __future__ import annotations

from pyrtmod.errors import NotFoundError, did_you_mean
from pyrtmod.function import Function
from pyrtmod.module import Module
from pyrtmod.tvm.detect import FFI_PREFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.dso.library import DSOLibrary
    from pyrtmod.library_file import LibraryFile
    from pyrtmod.tvm.codec import Host


class LibraryModule(Module):
    """A shared library's own exports: TVM functions as they are, C functions once declared."""

    library: DSOLibrary

    def __init__(self, library: DSOLibrary, file: LibraryFile) -> None:
        self.library = library
        self._label = file.path
        self._host: Host | None = None
        self._knows_exports = file.tables.readable
        self._exports = {name: symbol.is_function for name, symbol in file.exports.items()}
        self._symbols = file.functions
        self._entry_name = file.entry()
        self._declarations = {declared.name: declared for declared in file.declarations()}

    def function_names(self) -> list[str]:
        self._require_open()
        return sorted({*self._symbols, *self._declarations})

    def find_function(self, name: str) -> Callable[..., Any] | None:
        function = self._functions.get(name)
        if function is not None or not self._has(name):
            return function
        if name in self._declarations:
            function = self._make_c_function(self._declarations[name])
        elif self._host is None:
            return _undeclared(name)
        else:
            function = self._make_kernel(self._host, name)
        return self._functions.setdefault(name, function)

    def _declare(self, declaration: Declaration) -> Function:
        function = self._make_c_function(declaration)
        self._declarations[declaration.name] = declaration
        self._functions[declaration.name] = function
        return function

    def _make_c_function(self, declaration: Declaration) -> Function:
        from pyrtmod.cabi.calls import make_function

        name = declaration.name
        if self._knows_exports and not self._exports.get(name):
            raise self._missing(name)
        if self._exports.get(declaration.release or "") is False:
            raise self._missing(declaration.release or "")
        return make_function(self.library, declaration, self._address(name))

    def _make_kernel(self, host: Host, name: str) -> Function:
        from pyrtmod.tvm.calls import Kernel

        doc = None
        doc_symbol = f"{FFI_PREFIX}_doc_{name}"
        if self._exports.get(doc_symbol):
            doc = Kernel(host, doc_symbol, self._address(doc_symbol), self.library).call()
        address = self._address(self._symbols.get(name, name))
        return Kernel(host, name, address, self.library).as_function(doc)

    def _address(self, symbol: str) -> int:
        mapping = self.library._claim()
        address = mapping.find_symbol(symbol)
        if not address:
            why = "; an older build of the file is still mapped" * mapping.is_stale
            raise NotFoundError(f"{self._label} has no function {symbol!r}{why}")
        return address

    def _has(self, name: str) -> bool:
        return name in self._symbols or name in self._declarations or name == self._entry_name

    def _usable_names(self) -> list[str]:
        return self.function_names() if self._host else sorted(self._declarations)

    def _hint(self, name: str) -> str:
        if name in self._exports:
            if self._exports[name]:
                return "; it is a plain C function, which declare() makes callable"
            return "; it is a variable, whose address get_symbol() gives"
        if not name.isidentifier():
            return did_you_mean(name, self.function_names())
        from pyrtmod.dso.demangle import twins

        for twin, difference in twins(name, self._exports):
            return f"; it exports {twin}, but {difference}"
        mapping = self.library._mapping
        if mapping is not None and mapping.find_symbol(name):
            return "; a library that it depends on has one, so load that library instead"
        return did_you_mean(name, self.function_names())


def _undeclared(name: str) -> Function:
    def refuse(*arguments: Any, **keywords: Any) -> Any:
        raise TypeError(
            f"{name} is a plain C function, and its library does not say what it takes. Declare it "
            f'with the prototype from its header, as in mod.declare("int {name}(int)"). If TVM\'s '
            'c target built the library, load it with abi="packed".'
        )

    return Function(name, refuse, refuse)
