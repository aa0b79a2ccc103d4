"""The C names that a module knows.

They are kept as preprocessed C text with an index, and each declaration is parsed when it is first
used. The header cache, pickles, workers and generated bindings all hold that one format.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import MutableMapping

from pyrtmod.cabi.types import CType, Enum, Record, Signature, Unsupported, pointer_to
from pyrtmod.cabi.types.aggregates import layout_lock
from pyrtmod.errors import refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pyrtmod.cabi.preprocess.macros import Macro
    from pyrtmod.dso.library import LibraryHandle


FORMAT_VERSION = 1
BUILT_IN = "<built-in>"  # the file of the predefined macros


def platform_name() -> str:
    """Platforms of one name lay out types alike, and have the same constants."""
    from pyrtmod.dso.checks import this_processor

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
        import re

        from pyrtmod.cabi.parse import without_attributes

        text = " ".join(without_attributes(self.text.split(" ")))
        return re.sub(r"(?<=[(*\[]) | (?=[(),\[\]])", "", text).removeprefix("extern ")

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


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
        self.macros = Macros(self.table, dict(data.get("macros", ())))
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
        raise refusal("unsupported", cause, remedy)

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
        self._sources.append(self.table.row_of(source.file, source.line, source.pack, source.text))
        return len(self._sources) - 1

    def source_of(self, key: str) -> Source | None:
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
            from pyrtmod.cabi.preprocess.macros import Macro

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


class Qualified:
    """A type as it was written, with what C says of it that is not part of the type itself."""

    counted_by: tuple[str, ...] = ()  # the factors in the brackets of an array of variable length
    problem: str | None = None  # why an array has no layout; a parameter needs none
    is_atomic = False
    passed_as: CType | None = None  # the first member of a transparent union

    def __init__(self, type: CType, const: bool = False, typed: bool = False, alignment: int = 0) -> None:
        self.type = type
        self.const = const
        self.typed = typed  # whether it comes from a definition, so that pointers keep it
        self.alignment = alignment

    def but(self, **changes: object) -> Qualified:
        changed = Qualified(self.type)
        vars(changed).update(vars(self), **changes)
        return changed

    def complete_type(self) -> CType:
        return Unsupported(self.type.name, self.problem) if self.problem else self.type


class Export:
    """A function or a variable, which the library should export as `symbol`."""

    def __init__(self, type: CType, const: bool, symbol: str, source: Source) -> None:
        self.type = type
        self.const = const
        self.symbol = symbol
        self.source = source


class Unusable(ValueError):
    """A declaration that cannot be used, with its file, line and reason."""


def _may_be_function(entity: object) -> bool:
    return entity.type.is_function if isinstance(entity, Export) else isinstance(entity, Unusable)


def class_of(type: CType, spelling: str, may_be_opaque: bool = False) -> Any:
    """The ctypes class that a user gets for a type. Raises ValueError if there is none."""
    if isinstance(type, Record) and type.ctype is None and (type.problem or not may_be_opaque):
        raise ValueError(type.problem or f"the layout of {spelling} is not known, so only a pointer to it can be made")
    try:
        ctype = (pointer_to(type, typed=True) if type.is_function else type).as_ctypes()
    except OverflowError as error:
        raise ValueError(f"{spelling} has no ctypes class: {error}") from None
    if ctype is None:
        reason = type.why_not_passable() or "it holds nothing"
        raise ValueError(f"{spelling} has no ctypes class: {reason}")
    return ctype


class Scope:
    """`entities` has, by key, what has been parsed so far:

    - for "typedef T", a Qualified;
    - for "enum E", an Enum, and for "struct S" or "union U", a function that lays out its Record;
    - for any other name, an Export, or the Value of an enumerator or a constant;
    - for any of these, an Unusable.
    """

    def __init__(self, definitions: Definitions | None = None, library_handle: LibraryHandle | None = None) -> None:
        # Weak, since types refer to each other and would keep the library until a collection.
        self.library_handle = weakref.ref(library_handle) if library_handle else lambda: None
        self.definitions = definitions or Definitions()
        self.entities: dict[str, Any] = {}
        self._records: dict[str, Record] = {}
        self._being_read: set[int] = set()
        self._being_laid_out: set[str] = set()

    def adopt(self, definitions: Definitions) -> None:
        """Go on with these, which extend the present ones. Types keep their identity."""
        with layout_lock.held():
            old, self.definitions = self.definitions.index, definitions
            for key, entity in list(self.entities.items()):
                # A function is read anew, since a type that it lacked may be defined now.
                if old[key] != definitions.index.get(key) or _may_be_function(entity):
                    del self.entities[key]

    def find(self, key: str) -> Any:
        found = self.entities.get(key)
        if found is not None or key not in self.definitions.index:
            return found
        with layout_lock.held():  # parsing may need a layout, and a layout parsing
            for needed in self._unread_behind(key):
                self._read(needed)
            return self.entities.get(key)

    def real_name(self, name: str) -> str:
        """After `#define mpz_init __gmpz_init`, the second name for the first."""
        if name not in self.definitions.macros:
            return name
        from pyrtmod.cabi.preprocess.macros import expand

        words = [word for word in expand([name], self.definitions.macros) if word not in ("(", ")")]
        return words[0] if len(words) == 1 and words[0] in self.definitions.index else name

    def symbol_for(self, name: str) -> str:
        """What the library exports it as, which `__asm__("name")` changes."""
        found = self.find(name)
        return found.symbol if isinstance(found, Export) else name

    def typedef(self, name: str) -> Qualified | None:
        found: Qualified | Unusable | None = self.find(f"typedef {name}")
        return Qualified(Unsupported(name, str(found))) if isinstance(found, Unusable) else found

    def tag(self, spelling: str) -> CType:
        """The type `struct S`, `union U` or `enum E`, whose body may come later or never."""
        if spelling.startswith("enum "):
            found = self.find(spelling)
            return found if isinstance(found, Enum) else Enum(spelling)
        record = Record(spelling, layout=lambda: self._lay_out(spelling))
        return self._records.setdefault(spelling, record)

    def knows_tag(self, spelling: str) -> bool:
        return spelling in self.definitions.index

    def declares_function(self, name: str) -> bool:
        """A declaration that cannot be used counts, so that asking for it gives the reason."""
        return _may_be_function(self.find(name))

    def require(self, key: str) -> Any:
        """`find`, but it raises an Unusable."""
        found = self.find(key)
        if isinstance(found, Unusable):
            raise Unusable(*found.args)
        return found

    def function(self, name: str) -> tuple[str, Signature, str]:
        """The symbol, type and text of one that it declares. Raises Unusable if it is no use."""
        found = self.require(name)
        if reason := found.type.why_not_callable():
            raise Unusable(f"{found.source.where}: {name}() cannot be called: {reason}")
        return found.symbol, found.type, found.source.shown

    def _lay_out(self, spelling: str) -> Any:
        body = self.require(spelling)
        if spelling in self._being_laid_out:
            raise ValueError(f"{spelling} contains itself")
        self._being_laid_out.add(spelling)
        try:
            return body and body(self._records[spelling])
        finally:
            self._being_laid_out.discard(spelling)

    def _unread_behind(self, key: str) -> list[str]:
        """`key` and the earlier names that it uses, in order, so that reading never recurses."""
        index, found = self.definitions.index, {key}
        pending = [key]
        for user in pending:
            source = self.definitions.source_of(user)
            for word in set(source.text.split(" ")) if source else ():
                for used in (word, f"typedef {word}", f"enum {word}"):
                    is_earlier = used in index and index[used] < index[user]
                    if is_earlier and used not in self.entities and used not in found:
                        found.add(used)
                        pending.append(used)
        return sorted(found, key=index.__getitem__)

    def _read(self, key: str) -> None:
        from pyrtmod.cabi.parse.definitions import DefinitionParser
        from pyrtmod.cabi.preprocess import tokenize

        index, source = self.definitions.index, self.definitions.source_of(key)
        position = index[key]
        if source is None or key in self.entities or position in self._being_read:
            return

        def publish(defined: str, entity: object) -> None:
            if index.get(defined) == position:
                self.entities.setdefault(defined, entity)

        self._being_read.add(position)
        try:
            DefinitionParser(tokenize(source.text), source, self, publish).read()
        except ValueError as error:
            publish(key, Unusable(f"{source.where}: {error}"))
        finally:
            self._being_read.discard(position)
