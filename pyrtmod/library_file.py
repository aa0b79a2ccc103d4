"""What a library's file says about its functions, read without running it."""

from __future__ import annotations

from pyrtmod.binary.source import Source, decode_name
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.tvm.detect import BLOB_SYMBOLS, detect_abi, function_symbols

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

    from pyrtmod.binary.records import Tables
    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.module import Module

PROTOTYPES_SYMBOL = "pyrtmod_prototypes"
_MAX_TEXT = 16 << 20


class LibraryFile:
    """`file` stays the caller's, and must be open while the methods are used."""

    def __init__(self, path: str, file: IO[bytes], tables: Tables, abi: str | None = None) -> None:
        self.path = path
        self.tables = tables
        self.exports = {symbol.name: symbol for symbol in tables.exports()}
        self.abi = abi or detect_abi(path, tables, self.exports)
        self.functions = function_symbols(self.abi, self.exports)
        self.blob_symbol = self.exports.get(BLOB_SYMBOLS.get(self.abi, ""))
        self._file = file

    def entry(self) -> str | None:
        """The entry function's name."""
        if self.abi == "ffi":
            return "main" if "main" in self.functions else None
        marker = self.exports.get("__tvm_main__") if self.abi == "packed" else None
        if marker is None:
            return None
        # LLVM libraries hold the entry's name here. Some linkers put that among the code.
        named = self._text(marker.name)
        if named in self.functions:
            return named
        return marker.name if marker.is_function else None

    def declarations(self) -> list[Declaration]:
        """The prototypes with which a plain C library describes itself."""
        if PROTOTYPES_SYMBOL not in self.exports:
            return []
        from pyrtmod.cabi.declaration import Declaration
        from pyrtmod.cabi.prototype import split_prototypes

        text, size = self._text(PROTOTYPES_SYMBOL), self.exports[PROTOTYPES_SYMBOL].size
        try:
            if size in (4, 8) and "(" not in text:
                raise ValueError("it is a pointer; define it as `const char pyrtmod_prototypes[]`")
            declarations = [Declaration(prototype) for prototype in split_prototypes(text)]
            for declaration in declarations:
                symbol = self.exports.get(declaration.name)
                if symbol is None or not symbol.is_function:
                    raise ValueError(f"the library exports no function {declaration.name!r}")
        except ValueError as error:
            lines = f"its {PROTOTYPES_SYMBOL} is wrong: {error}".split("\n")
            raise cannot_load(self.path, Problem("bad-prototypes", *lines)) from None
        return declarations

    def modules(self, code: Module, outline: bool = False) -> list[Module]:
        """`code` and the modules that the file embeds, the root first."""
        if self.blob_symbol is None:
            return [code]
        from pyrtmod.tvm.blob import load_embedded
        from pyrtmod.tvm.stream import Window

        window = Window(self._file, *self.tables.extent(self.blob_symbol), outline)
        return load_embedded(self.path, window, self.abi, code)

    def _text(self, name: str) -> str:
        offset, size = self.tables.extent(self.exports[name])
        raw = Source(self._file, self.path).peek(offset, min(size, _MAX_TEXT))
        return decode_name(raw.partition(b"\0")[0])
