"""The part of what was read that bindings hold: the library's own names, and what those need."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator, Mapping

from pyrtmod.cabi.definitions import Definitions
from pyrtmod.cabi.preprocess.lexer import tokenize
from pyrtmod.cabi.preprocess.macros import Macro, expand
from pyrtmod.cabi.scope import Export, Scope

_TAGS = ("struct", "union", "enum")


class Selection:
    """`keys` are those of the declarations, and `macros` the names of the macros."""

    def __init__(
        self, definitions: Definitions, own_files: Container[str], exports: Container[str]
    ) -> None:
        self.keys: set[str] = set()
        self.macros: set[str] = set()
        self._definitions = definitions
        self._scope = Scope(definitions)
        self._pending_keys = [
            key
            for key in definitions.index
            if key in exports
            or ((source := definitions.source_of(key)) and source.file in own_files)
        ]
        self._pending_macros = [n for n, m in definitions.macros.items() if m.file in own_files]
        while self._pending_macros:
            self._add_macro(self._pending_macros.pop())
        while self._pending_keys:
            self._add_declaration(self._pending_keys.pop())

    def _add_macro(self, name: str) -> None:
        macro = self._definitions.macros.get(name)
        if macro is None or name in self.macros:
            return
        self.macros.add(name)
        tokens = [t for t in tokenize(macro.definition) if t not in (macro.parameters or ())]
        if macro.parameters is None:  # `##` makes names that no definition shows
            watched = _Watched(self._definitions.macros)
            with contextlib.suppress(ValueError):
                tokens += expand([name], watched)
            self._pending_macros += watched.asked
        self._pending_macros += tokens
        self._pending_keys += [*tokens, *_type_keys(tokens)]

    def _add_declaration(self, key: str) -> None:
        source = None if key in self.keys else self._definitions.source_of(key)
        if source is None:
            return
        self.keys.add(key)
        tokens = tokenize(source.text)
        self._pending_keys += _type_keys(tokens)
        # A parameter called `read` does not need libc's function, though `typeof (read)` does.
        inspects = any("typeof" in token or token == "sizeof" for token in tokens)
        self._pending_keys += [
            token
            for token in tokens
            if token not in self.keys
            and (inspects or not isinstance(self._scope.find(token), Export))
        ]


def _type_keys(tokens: list[str]) -> list[str]:
    """Attributes may stand between a keyword and its tag, so any name may be one."""
    keywords = ["typedef", *(tag for tag in _TAGS if tag in tokens)]
    return [f"{keyword} {name}" for name in tokens if name.isidentifier() for keyword in keywords]


class _Watched(Mapping[str, Macro]):
    def __init__(self, macros: Mapping[str, Macro]) -> None:
        self.asked: list[str] = []
        self._macros = macros

    def __getitem__(self, name: str) -> Macro:
        self.asked.append(name)
        return self._macros[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._macros)

    def __len__(self) -> int:
        return len(self._macros)
