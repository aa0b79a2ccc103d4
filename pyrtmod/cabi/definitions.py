"""What was read from headers: preprocessed C text, with an index of the names that it defines.

The header cache, pickles, workers and generated bindings all hold this one format.
"""

from __future__ import annotations

from collections.abc import MutableMapping

from pyrtmod.cabi.lexer import tokenize, written
from pyrtmod.cabi.parse.declarations import without_attributes
from pyrtmod.cabi.target import platform_name
from pyrtmod.errors import refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pyrtmod.cabi.macros import Macro

FORMAT_VERSION = 2  # version 1 has `{ }` in place of every function's body
BUILT_IN = "<built-in>"  # the file of the predefined macros


class SourceText:
    """One declaration, or all those of one function or variable with `;` between them.

    A space stands between any two tokens. `pack` is the `#pragma pack` in force.
    """

    __slots__ = ("file", "line", "pack", "text")

    def __init__(self, file: str, line: int, pack: int, text: str) -> None:
        self.file, self.line, self.pack, self.text = file, line, pack, text

    @property
    def shown(self) -> str:
        """The text as a person would write it, without attributes."""
        return written(without_attributes(tokenize(self.text))).removeprefix("extern ")

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


def from_version_1(text: str) -> str:
    """A function whose body was not kept must not seem to have an empty one."""
    return text.removesuffix(" { }") if text.endswith(") { }") else text


class FileTable:
    """Stores a source as "file line pack text", where the file is a position in `files`."""

    def __init__(self, files: list[str]) -> None:
        self.files = files
        self._numbers = {file: number for number, file in enumerate(files)}

    def row_of(self, file: str, line: int, pack: int, text: str) -> str:
        number = self._numbers.setdefault(file, len(self.files))
        if number == len(self.files):
            self.files.append(file)
        return f"{number} {line} {pack} {text}"

    def source_in(self, row: str) -> SourceText:
        number, line, pack, text = row.split(" ", 3)
        return SourceText(self.files[int(number)], int(line), int(pack), text)


class Definitions:
    """`index` has the position of the source of each key: a name, "typedef T", "struct S" and so on."""

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        data = data or {}
        self.table = FileTable(list(data.get("files", ())))
        self._sources: list[str] = list(data.get("sources", ()))
        self.index: dict[str, int] = dict(data.get("index", ()))
        self.macros = Macros(self.table, dict(data.get("macros", ())))
        self.once: set[str] = set(data.get("once", ()))

    @classmethod
    def from_stored(cls, data: dict[str, Any], what: str, remedy: str) -> Definitions:
        """Raises LoadError, which calls the data `what`, if it is of a later release or another platform."""
        if data["format"] not in (1, FORMAT_VERSION):
            raise refusal("unsupported", f"{what} is in format {data['format']}", "upgrade pyrtmod to read it")
        if (theirs := data["platform"]) != (ours := platform_name()):
            raise refusal("unsupported", f"{what} has the types and constants of {theirs}, not of {ours}", remedy)
        if data["format"] == 1:
            data = {**data, "sources": map(from_version_1, data.get("sources", ()))}
        return cls(data)

    def stored(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "platform": platform_name(),
            "files": self.table.files,
            "once": sorted(self.once),
            "macros": self.macros.rows,
            "sources": self._sources,
            "index": self.index,
        }

    def add_source(self, source: SourceText) -> int:
        self._sources.append(self.table.row_of(source.file, source.line, source.pack, source.text))
        return len(self._sources) - 1

    def source_of(self, key: str) -> SourceText | None:
        position = self.index.get(key)
        return None if position is None else self.table.source_in(self._sources[position])


class Macros(MutableMapping[str, "Macro"]):
    """Each is `made` from its row when it is first asked for."""

    def __init__(self, table: FileTable, rows: dict[str, str]) -> None:
        self.rows = rows
        self._table = table
        self.made: dict[str, Macro] = {}

    def __getitem__(self, name: str) -> Macro:
        if name not in self.made:
            from pyrtmod.cabi.macros import Macro

            source = self._table.source_in(self.rows[name])
            self.made[name] = Macro(source.text, source.file, source.line)
        return self.made[name]

    def get(self, name: str, default: Any = None) -> Any:
        """Asked of every name in a header, so without Mapping's exception for each miss."""
        return self[name] if name in self.rows else default

    def __contains__(self, name: object) -> bool:
        return name in self.rows

    def __setitem__(self, name: str, macro: Macro) -> None:
        self.made[name] = macro
        self.rows[name] = self._table.row_of(macro.file, macro.line, 0, macro.definition)

    def __delitem__(self, name: str) -> None:
        del self.rows[name]
        self.made.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)
