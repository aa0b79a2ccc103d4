"""The data in a module of bindings: a stored format, which every later release must read.

`files` has (name, lines, rows)
for each header. A row is (keys, pack, text) for a declaration, with the keys of `Definitions.index`
joined by commas, and (name, text) for a macro. `lines` has the line number of each row. They are
kept apart so that an addition to a header changes no other row.
"""

from __future__ import annotations

from pyrtmod.cabi.definitions import BUILT_IN, Definitions, SourceText, from_version_1
from pyrtmod.cabi.macros import string_literal
from pyrtmod.cabi.preprocess.predefined import predefined

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    Row = tuple[Any, ...]
    File = tuple[str, str, Sequence[Row]]

FORMAT_VERSION = 2  # version 1 has `{ }` in place of every function's body


def files_from(
    definitions: Definitions, keys: Iterable[str], macros: Iterable[str], names: Mapping[str, str]
) -> list[File]:
    """Those `keys` and `macros`, in the headers' order. `names` says what to call each file."""
    by_position: dict[int, list[str]] = {}
    for key in sorted(keys):
        by_position.setdefault(definitions.index[key], []).append(key)
    rows: dict[str, list[tuple[int, Row]]] = {}
    for _, defined in sorted(by_position.items()):
        source = definitions.source_of(defined[0])
        assert source is not None
        text = source.text.replace(string_literal(source.file), string_literal(names[source.file]))  # from __FILE__
        row = ",".join(defined), source.pack, text
        rows.setdefault(names[source.file], []).append((source.line, row))
    for name in sorted(macros):
        macro = definitions.macros[name]
        rows.setdefault(names[macro.file], []).append((macro.line, (name, macro.definition)))
    files: list[File] = []
    for name, numbered in sorted(rows.items()):
        numbered.sort(key=lambda entry: entry[0])
        lines = " ".join(str(line) for line, _ in numbered)
        files.append((name, lines, [row for _, row in numbered]))
    return files


def definitions_from(platform: str, files: Iterable[Any], what: str, version: int = FORMAT_VERSION) -> Definitions:
    empty = {"format": version, "platform": platform}
    definitions = Definitions.from_stored(empty, what, "run `pyrtmod bind` on this platform")
    macros = definitions.macros.rows
    for file, lines, rows in files:
        for line, row in zip(map(int, lines.split()), rows, strict=True):
            if len(row) == 2:
                name, text = row
                macros[name] = definitions.table.row_of(file, line, 0, text)
            else:
                keys, pack, text = row
                position = definitions.add_source(
                    SourceText(file, line, pack, from_version_1(text) if version == 1 else text)
                )
                definitions.index.update(dict.fromkeys(keys.split(","), position))
    for name, text in predefined().items():  # for what `define` may read later
        if name not in macros and name not in definitions.index:
            macros[name] = definitions.table.row_of(BUILT_IN, 0, 0, text)
    return definitions
