"""The source of a module of bindings: the library's own names, and what those need.

Text from a header is only ever written by `ascii`.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyrtmod.bindings import FORMAT_VERSION, definitions_from, load_with
from pyrtmod.bindings.stubs import stub_lines
from pyrtmod.cabi.headers import read_headers
from pyrtmod.cabi.preprocess.lexer import tokenize
from pyrtmod.cabi.preprocess.macros import Macro, expand
from pyrtmod.cabi.preprocess.platform import header_folders
from pyrtmod.cabi.scope import Definitions, Export, Scope, platform_name
from pyrtmod.dso.search import is_bare, normalize, resolve, search_folders
from pyrtmod.load.header_options import normalized
from pyrtmod.load.inspection import inspect_library

Row = tuple[Any, ...]
File = tuple[str, str, Sequence[Row]]

_HEAD = '''\
"""The names of a C library. `__pyrtmod__` is its pyrtmod.Module.

Written by `pyrtmod bind`. Run that again instead of editing this file.
"""

# ruff: noqa
# fmt: off
TYPE_CHECKING = False
if TYPE_CHECKING:'''


def bindings_source(
    library: str, options: Mapping[str, Any], folder: str, search: Sequence[str] = ()
) -> str:
    """`options` are the header options of `load_module`. The file will lie in `folder`."""
    headers, include_dirs, defines = normalized(options)
    folders = search_folders("bind", list(search))
    path = resolve(normalize(library), folders)
    definitions = read_headers(path, headers, include_dirs, defines)
    read, default_folders = definitions.stored()["files"], header_folders(path)
    own = own_files(read, headers, default_folders)
    chosen = Selection(definitions, own, set(inspect_library(path).exports))
    beside = [os.path.dirname(header) for header in headers if os.path.isabs(header)]
    names = short_names(read, [*include_dirs, *default_folders, *beside])
    files = files_from(definitions, chosen.keys, chosen.macros, names)
    # The types describe what the file will hold, and not all that was read.
    stubs = stub_lines(
        load_with(library, definitions_from(platform_name(), files, library), folders)
    )
    stored = library if is_bare(library) else _stored_path(library, folder)
    data = _data_lines(stored, [_stored_path(place, folder) for place in search], files)
    return "\n".join([_HEAD, *map(_indented, stubs), "else:", *map(_indented, data), ""])


def _indented(line: str) -> str:
    return f"    {line}".rstrip()


def _stored_path(path: str, folder: str) -> str:
    if os.path.isabs(path) or path.startswith("~"):
        return path
    parent, name = os.path.split(normalize(os.path.join(os.curdir, path)))
    relative = os.path.relpath(os.path.realpath(parent), os.path.realpath(folder))
    return f"{relative.replace(os.sep, '/')}/{name}"


def _data_lines(library: str, search: list[str], files: Sequence[File]) -> Iterator[str]:
    yield "from pyrtmod.bindings import install"
    yield ""
    fields = f"library={library!a}, platform={platform_name()!a}"
    if search:
        fields += f", search={search!a}"
    yield f"install({FORMAT_VERSION}, globals(), {fields}, files=("
    for name, lines, rows in files:
        yield f"    ({name!a}, {lines!a}, ("
        yield from (f"        {row!a}," for row in rows)
        yield "    )),"
    yield "))"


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
        row = ",".join(defined), source.pack, source.text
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


# Those of C and POSIX, and the systems' usual additions. What they include is the system's too.
_STANDARD = re.compile(
    r"""(aio|alloca|assert|byteswap|complex|ctype|dirent|dlfcn|endian|errno|fcntl|features|fenv
    |float|fnmatch|getopt|glob|grp|iconv|ifaddrs|intrin|inttypes|io|iso646|langinfo|libgen|limits
    |locale|malloc|math|memory|mqueue|netdb|poll|process|pthread|pwd|regex|sched|search|semaphore
    |setjmp|signal|spawn|std(align|arg|atomic|bool|c-predef|def|int|io|lib|noreturn)|strings?|syslog
    |termios|tgmath|threads|time|uchar|unistd|utime|wchar|wctype|windows|winsock2?|ws2tcpip
    |(arpa|asm|bits|gnu|linux|net|netinet|sys)/.+)\.h""",
    re.VERBOSE,
)
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include(?:_next)?[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_BUILT_IN = ("<built-in>", "<stand-in>")


def short_names(files: Iterable[str], folders: Sequence[str]) -> dict[str, str]:
    """Each file as #include would name it, which says nothing of this machine."""
    names = {}
    for file in files:
        path = Path(file)
        within = [path.relative_to(folder) for folder in folders if path.is_relative_to(folder)]
        if within:
            names[file] = min(within, key=lambda name: len(name.parts)).as_posix()
        else:
            names[file] = path.name if path.is_absolute() else file
    return names


def own_files(files: Sequence[str], headers: Sequence[str], folders: Sequence[str]) -> set[str]:
    """All but the system's, unless `headers` asks for those. `folders` are the default ones."""
    names = short_names(files, [*folders, *_BUILT_IN])
    searched = {
        file: name
        for file, name in names.items()
        if any(map(Path(file).is_relative_to, (*folders, *_BUILT_IN)))
    }
    standard = [file for file, name in searched.items() if _STANDARD.fullmatch(name)]
    system = _with_includes(standard, searched) | {f for f in files if f.startswith(_BUILT_IN)}
    asked_for = [file for file in system if file in headers or names[file] in headers]
    return (set(files) - system) | _with_includes(asked_for, searched)


def _with_includes(files: Iterable[str], names: dict[str, str]) -> set[str]:
    found = set(files)
    pending = list(found)
    for file in pending:
        if os.path.isabs(file) and os.path.isfile(file):
            included = set(map(os.fsdecode, _INCLUDE.findall(Path(file).read_bytes())))
            new = {other for other, name in names.items() if name in included} - found
            found |= new
            pending += new
    return found
