"""The source of a module of bindings: the library's own names, what those need, and their types.

Text from a header is only ever written by `ascii`.
"""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import keyword
import os
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyrtmod.bindings import FORMAT_VERSION, definitions_from, load_with
from pyrtmod.cabi.headers import read_headers
from pyrtmod.cabi.macros import forwarded_types
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.namespace import Variable, usable_names
from pyrtmod.cabi.preprocess import tokenize
from pyrtmod.cabi.preprocess.macros import expand
from pyrtmod.cabi.preprocess.platform import header_folders
from pyrtmod.cabi.scope import Definitions, Export, Macros, Scope, platform_name
from pyrtmod.cabi.types import Array, CType, Pointer, Record
from pyrtmod.cabi.types.base import RECORDS
from pyrtmod.cabi.types.numbers import Character
from pyrtmod.dso import is_bare, normalize
from pyrtmod.dso.search import resolve, search_folders
from pyrtmod.function import Function
from pyrtmod.load import normalized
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
# What the text of an annotation refers to, besides `Buffer` from typing_extensions.
_MODULES = ("ctypes", "os", "typing", "pyrtmod")
_BUILTINS = ("bool", "bytes", "complex", "float", "int", "object", "str", "type")
_OUR_NAME = re.compile(rf"(?<![\w.@])({'|'.join((*_MODULES, *_BUILTINS))}|Buffer)\b")
_ANY = "@typing.Any"
# A structure does not derive from ctypes.Structure here, since that lets any field name pass.
_PRELUDE = """\
@_Read = @typing.TypeVar("@_Read")
@_Written = @typing.TypeVar("@_Written")
class @_Field(@typing.Generic[@_Read, @_Written]):
    offset: @int
    size: @int
    @@typing.overload
    def __get__(self, instance: None, owner: @object) -> @_Field[@_Read, @_Written]: ...
    @@typing.overload
    def __get__(self, instance: @_ctypes._CData, owner: @object) -> @_Read: ...
    def __get__(self, instance: @object, owner: @object) -> @typing.Any: ...
    def __set__(self, instance: @object, value: @_Written) -> None: ...
class @_Record(@_ctypes._CData, metaclass=@_ctypes._PyCStructType): ...
__pyrtmod__: @pyrtmod.Module
"""


def bindings_source(library: str, options: Mapping[str, Any], folder: str, search: Sequence[str] = ()) -> str:
    """`options` are the header options of `load_module`. The file will lie in `folder`."""
    headers, include_dirs, defines = normalized(options)
    folders = search_folders("bind", list(search))
    path = resolve(normalize(library), folders)
    definitions = read_headers(path, headers, include_dirs, defines)
    read, default_folders = definitions.table.files, header_folders(path)
    own = _own_files(read, headers, default_folders)
    macros, used = _needed_macros(definitions, own)
    keys = _needed_keys(definitions, own, [*used, *inspect_library(path).exports])
    beside = [os.path.dirname(header) for header in headers if os.path.isabs(header)]
    names = _short_names(read, [*include_dirs, *default_folders, *beside])
    files = _files_from(definitions, keys, macros, names)
    # The types describe what the file will hold, and not all that was read.
    module = load_with(library, definitions_from(platform_name(), files, library), folders)
    stubs = _Stubs(module).lines()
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


def _files_from(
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


def _needed_macros(definitions: Definitions, own: Container[str]) -> tuple[set[str], list[str]]:
    """Those of the `own` files and all that they use, and the keys that those may refer to."""
    pending = [name for name, macro in definitions.macros.items() if macro.file in own]
    found, keys = set(), []
    for name in pending:
        if name in found or name not in definitions.macros:
            continue
        found.add(name)
        macro = definitions.macros[name]
        tokens = [t for t in tokenize(macro.definition) if t not in (macro.parameters or ())]
        if macro.parameters is None:  # `##` makes names that no definition shows
            watched = Macros(definitions.table, definitions.macros.rows)
            with contextlib.suppress(ValueError):
                tokens += expand([name], watched)
            pending += watched.made
        pending += tokens
        keys += [*tokens, *_type_keys(tokens)]
    return found, keys


def _needed_keys(definitions: Definitions, own: Container[str], pending: list[str]) -> set[str]:
    """The `pending` ones, those of the `own` files, and all that their declarations use."""
    scope, found = Scope(definitions), set()
    sources = {key: source for key in definitions.index if (source := definitions.source_of(key))}
    pending += [key for key, source in sources.items() if source.file in own]
    for key in pending:
        if key in found or key not in sources:
            continue
        found.add(key)
        tokens = tokenize(sources[key].text)
        # A parameter called `read` does not need libc's function, though `typeof (read)` does.
        inspects = any("typeof" in token or token == "sizeof" for token in tokens)
        unseen = (token for token in tokens if token not in found)
        pending += [t for t in unseen if inspects or not isinstance(scope.find(t), Export)]
        pending += _type_keys(tokens)
    return found


def _type_keys(tokens: list[str]) -> list[str]:
    """Attributes may stand between a keyword and its tag, so any name may be one."""
    keywords = ["typedef", *(tag for tag in ("struct", "union", "enum") if tag in tokens)]
    return [f"{keyword} {name}" for name in tokens if name.isidentifier() for keyword in keywords]


def _short_names(files: Iterable[str], folders: Sequence[str]) -> dict[str, str]:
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


def _own_files(files: Sequence[str], headers: Sequence[str], folders: Sequence[str]) -> set[str]:
    """All but the system's, unless `headers` asks for those. `folders` are the default ones."""
    names = _short_names(files, [*folders, *_BUILT_IN])
    searched = {
        file: name for file, name in names.items() if any(map(Path(file).is_relative_to, (*folders, *_BUILT_IN)))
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


def _is_writable(name: str) -> bool:
    """Whether Python source can spell it, and means just that name by it."""
    is_special = keyword.iskeyword(name) or name.startswith("__") or name == "TYPE_CHECKING"
    return name.isidentifier() and not is_special and unicodedata.is_normalized("NFKC", name)


def _free(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


class _Stubs:
    """What type checkers read. Nothing from a header gets in but valid names.

    A header may have a function called `bytes` or a field called `typing`. So our own names are
    written as `@bytes`, and each gets a free spelling once all of C's are known.
    """

    def __init__(self, module: CModule) -> None:
        self._module = module
        self._classes: list[Any] = []  # each is written as @ and its position here
        self._taken: set[str] = set()

    def lines(self) -> list[str]:
        named = {n: value for n, value in usable_names(self._module).items() if _is_writable(n)}
        self._taken.update(named)
        declared = [self._declaration(name, value) for name, value in named.items()]
        classes = [line for cls in self._classes for line in self._class(cls)]  # the list grows
        modules = ["_ctypes", *_MODULES]
        spellings = {}
        for name in (*modules, "Buffer", *_BUILTINS, "_Read", "_Written", "_Field", "_Record"):
            spellings[name] = self._reference(name)
        for position, cls in enumerate(self._classes):
            name = cls.__name__.lstrip("_")
            spellings[str(position)] = self._reference(f"_{name if _is_writable(name) else 'record'}")

        def imported(name: str) -> str:
            return name if spellings[name] == name else f"{name} as {spellings[name]}"

        imports = [f"import {imported(name)}" for name in modules]
        imports += [f"from builtins import {imported(n)}" for n in _BUILTINS if spellings[n] != n]
        imports.append(f"from typing_extensions import {imported('Buffer')}")
        text = "\n".join([*imports, "", _PRELUDE, *classes, "", *declared])
        return re.sub(r"@(\w+)", lambda found: spellings[found[1]], text).split("\n")

    def _reference(self, name: str) -> str:
        spelling = _free(name, self._taken)
        self._taken.add(spelling)
        return spelling

    def _declaration(self, name: str, value: Any) -> str:
        if isinstance(value, Variable):
            type, hint = value.export.type, self._read_hint(value.export.type)
            takes_more = isinstance(type, (Pointer, Array, Record)) and not value.export.const
            return f"{name}: {hint} | {_ANY}" if takes_more else f"{name}: {hint}"
        if inspect.isclass(value):
            alias = self._class_hint(value)
            return f"{name}: @typing.TypeAlias = {alias}" if alias else f"{name}: @type[{_ANY}]"
        if isinstance(value, Function):
            signature = value.declaration.signature
            types = [parameter.type for parameter in signature.parameters]
            names = signature.python_names()
            return self._function(name, names, signature.variadic, types, signature.result.type)
        if inspect.isfunction(value):
            scope = self._module.scope
            macro = scope.definitions.macros[value.__name__]
            names = macro.parameters or ()
            forwarded = forwarded_types(value.__name__, len(names) - macro.is_variadic, scope)
            return self._function(name, names, macro.is_variadic, *forwarded)
        if value is None:
            return f"{name}: None"
        kinds = (k for k in (int, float, complex, bytes, str) if isinstance(value, k))
        return f"{name}: {next((f'@{kind.__name__}' for kind in kinds), _ANY)}"

    def _function(
        self, name: str, names: Iterable[str], variadic: bool, types: Sequence[CType | None], result: CType | None
    ) -> str:
        """C's parameters have no keywords, so their names are only for reading."""
        hints: dict[str, str] = {}
        for given, type in zip(names, types, strict=False):
            hints[_free(given if _is_writable(given) else "argument", hints)] = self._hint(type)
        parts = [f"{parameter}: {hint}" for parameter, hint in hints.items()]
        if parts:
            parts.append("/")
        if variadic:
            parts.append(f"*{_free('args', hints)}: @object")
        return f"def {name}({', '.join(parts)}) -> {self._hint(result, result=True)}: ..."

    def _class(self, cls: Any) -> Iterator[str]:
        yield f"class {self._name_of(cls)}(@_Record):"
        members = getattr(cls, "__members__", {})
        types = {name: field.access.type for name, field in members.items() if _is_writable(name)}
        self._taken.update(types)
        written = {name: self._write_hint(type) for name, type in types.items()}
        for name, type in types.items():
            yield f"    {name}: @_Field[{self._read_hint(type)}, {written[name]}]"
        parts = [_free("self", types), "/"]
        if [field.name for field in getattr(cls, "__positional__", ())] != list(types):
            parts.append(f"*{_free('values', types)}: @object")
        parts += [f"{name}: {hint} = ..." for name, hint in written.items()]
        if any(not _is_writable(name) for name in members):
            parts.append(f"**{_free('others', types)}: @object")
        yield f"    def __init__({', '.join(parts)}) -> None: ..."

    def _name_of(self, cls: Any) -> str:
        if cls not in self._classes:
            self._classes.append(cls)
        return f"@{self._classes.index(cls)}"

    def _hint(self, type: CType | None, result: bool = False) -> str:
        if type is None:
            return _ANY
        hint = type.annotation(result, lambda record: self._name_of(record.as_ctypes()))
        if not result and isinstance(type, Pointer) and isinstance(type.target, Record):
            hint += f" | ctypes.Array[{self._name_of(type.target.as_ctypes())}]"
        return _OUR_NAME.sub(r"@\1", hint)

    def _read_hint(self, type: CType) -> str:
        if not isinstance(type, Array):
            return self._hint(type, result=True)
        if not type.length:
            return _ANY
        if isinstance(type.element, Character):
            return f"@{type.element.text_type}"
        is_record = isinstance(type.element, Record)
        return f"@ctypes.Array[{self._hint(type.element) if is_record else _ANY}]"

    def _write_hint(self, type: CType) -> str:
        if isinstance(type, Array):
            return "@typing.Sized"
        if isinstance(type, Record):
            return f"{self._hint(type)} | @typing.Sequence[@object] | @typing.Mapping[@str, @object]"
        # A field takes text even if it is not const.
        return self._hint(type.as_const() if isinstance(type, Pointer) else type)

    def _class_hint(self, cls: Any) -> str | None:
        """None for a class that has no name in Python."""
        if issubclass(cls, RECORDS):
            is_ours = hasattr(cls, "__layout__") or not hasattr(cls, "_fields_")  # or opaque
            return self._name_of(cls) if is_ours else None
        if issubclass(cls, ctypes._Pointer):
            return f"@ctypes._Pointer[{self._class_hint(cls._type_) or _ANY}]"
        name = cls.__name__
        return f"@ctypes.{name}" if getattr(ctypes, name, None) is cls else None
