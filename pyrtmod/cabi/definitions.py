"""What headers and `define` told a module, as plain data.

It is preprocessed C text with an index, and each declaration is parsed when it is first used. The
header cache, pickles, workers and generated bindings all hold this one format.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import MutableMapping

from pyrtmod.errors import LoadError, Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pyrtmod.cabi.preprocess.macros import Macro

FORMAT_VERSION = 1
BUILT_IN = "<built-in>"  # the file of the predefined macros


def platform_name() -> str:
    """Platforms of one name lay out types alike, and have the same constants."""
    from pyrtmod.dso.fitness import this_processor

    library = "glibc" if hasattr(ctypes.pythonapi, "gnu_get_libc_version") else "libc"
    return f"{sys.platform} {library} {this_processor()}"


class Source:
    """One declaration. `pack` is the `#pragma pack` in force."""

    __slots__ = ("file", "line", "pack", "text")

    def __init__(self, file: str, line: int, pack: int, text: str) -> None:
        self.file, self.line, self.pack, self.text = file, line, pack, text

    @property
    def shown(self) -> str:
        """The text as a person would write it, without attributes."""
        from pyrtmod.cabi.parse.attributes import without_attributes

        text = " ".join(without_attributes(self.text.split(" ")))
        for spaced, close in (
            (" (", "("),
            ("( ", "("),
            (" )", ")"),
            (" ,", ","),
            ("* ", "*"),
            (" [ ", "["),
            (" ]", "]"),
        ):
            text = text.replace(spaced, close)
        return text.removeprefix("extern ")

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


class FileTable:
    """Stores a source as "file line pack text", where the file is a position in `files`."""

    def __init__(self, files: list[str]) -> None:
        self.files = files
        self._file_numbers = {file: number for number, file in enumerate(files)}

    def row_of(self, source: Source) -> str:
        number = self._file_numbers.setdefault(source.file, len(self.files))
        if number == len(self.files):
            self.files.append(source.file)
        return f"{number} {source.line} {source.pack} {source.text}"

    def source_in(self, row: str) -> Source:
        number, line, pack, text = row.split(" ", 3)
        return Source(self.files[int(number)], int(line), int(pack), text)


class Definitions:
    """`index` has the position of the source of each key."""

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        data = data or {}
        self.table = FileTable(list(data.get("files", ())))
        self._sources: list[str] = list(data.get("sources", ()))
        self.index: dict[str, int] = dict(data.get("index", ()))
        self.macros = _Macros(self.table, dict(data.get("macros", ())))
        self.once: set[str] = set(data.get("once", ()))

    @classmethod
    def from_stored(cls, data: dict[str, Any], what: str, remedy: str) -> Definitions:
        if data["format"] != FORMAT_VERSION:
            cause, remedy = f"{what} is in format {data['format']}", "upgrade pyrtmod to read it"
        elif data["platform"] != platform_name():
            theirs, ours = data["platform"], platform_name()
            cause = f"{what} has the types and constants of {theirs}, not of {ours}"
        else:
            return cls(data)
        problem = Problem("unsupported", cause, remedy)
        raise LoadError(problem.message, None, [problem])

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

    def add_source(self, source: Source) -> int:
        self._sources.append(self.table.row_of(source))
        return len(self._sources) - 1

    def source_of(self, key: str) -> Source | None:
        position = self.index.get(key)
        return None if position is None else self.table.source_in(self._sources[position])


class _Macros(MutableMapping[str, "Macro"]):
    def __init__(self, table: FileTable, rows: dict[str, str]) -> None:
        self.rows = rows
        self._table = table
        self._made: dict[str, Macro] = {}

    def __getitem__(self, name: str) -> Macro:
        if name not in self._made:
            from pyrtmod.cabi.preprocess.macros import Macro

            source = self._table.source_in(self.rows[name])
            self._made[name] = Macro(source.text, source.file, source.line)
        return self._made[name]

    def get(self, name: str, default: Any = None) -> Any:
        """Asked of every name in a header, so without Mapping's exception for each miss."""
        return self[name] if name in self.rows else default

    def __contains__(self, name: object) -> bool:
        return name in self.rows

    def __setitem__(self, name: str, macro: Macro) -> None:
        self._made[name] = macro
        self.rows[name] = self._table.row_of(Source(macro.file, macro.line, 0, macro.definition))

    def __delitem__(self, name: str) -> None:
        del self.rows[name]
        self._made.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)
