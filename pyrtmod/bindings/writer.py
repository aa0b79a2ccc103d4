"""The source of a module of bindings. Text from a header is only ever written by `ascii`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pyrtmod.bindings.importing import load_with
from pyrtmod.bindings.selection import needed_keys, needed_macros, own_files, short_names
from pyrtmod.bindings.stored import FORMAT_VERSION, definitions_from, files_from
from pyrtmod.bindings.type_hints import TypeHints
from pyrtmod.cabi.header_cache import read_headers
from pyrtmod.cabi.pkg_config import include_folders
from pyrtmod.cabi.preprocess.folders import header_folders
from pyrtmod.cabi.target import platform_name
from pyrtmod.dso.checks import examine
from pyrtmod.dso.paths import is_bare, is_same_file, normalize, search_folders, split_suffix
from pyrtmod.dso.search import find_library, resolve
from pyrtmod.load.inspection import inspect_library
from pyrtmod.load.options import normalized

if TYPE_CHECKING:
    from pyrtmod.bindings.stored import File

_HEAD = '''\
"""The names of a C library. `__pyrtmod__` is its pyrtmod.Module.

Written by `pyrtmod bind`. Run that again instead of editing this file.
"""

# ruff: noqa
# fmt: off
TYPE_CHECKING = False
if TYPE_CHECKING:'''


def bindings_source(library: str, options: Mapping[str, Any], folder: str, search: Sequence[str] = ()) -> str:
    """`options` are the header options of `load_module`. The file will lie in `folder`."""
    headers, include_dirs, defines = normalized(options)
    folders = search_folders("bind", list(search))
    path = resolve(normalize(library), folders)
    definitions = read_headers(path, headers, include_dirs, defines)
    read, default_folders = definitions.table.files, header_folders(path)
    own = own_files(read, headers, default_folders)
    macros, used = needed_macros(definitions, own)
    keys = needed_keys(definitions, own, [*used, *inspect_library(path).exports])
    beside = [os.path.dirname(header) for header in headers if os.path.isabs(header)]
    names = short_names(read, [*include_dirs, *include_folders(path), *default_folders, *beside])
    files = files_from(definitions, keys, macros, names)
    # The types describe what the file will hold, and not all that was read.
    module = load_with(library, definitions_from(platform_name(), files, library), folders)
    hints = TypeHints(module).lines()
    stored = _stored_name(library, folders) if is_bare(library) else _stored_path(library, folder)
    data = _data_lines(stored, [_stored_path(place, folder) for place in search], files)
    return "\n".join([_HEAD, *map(_indented, hints), "else:", *map(_indented, data), ""])


def _indented(line: str) -> str:
    return f"    {line}".rstrip()


def _stored_name(name: str, search: Sequence[str]) -> str:
    """The library's own name, if `name` is an alias: those come with a development package, which users may lack."""
    path = find_library(name, search=search)
    binary = examine(path)[0] if path else None
    if not path or not binary:
        return name
    own, given = (split_suffix(file)[0].removeprefix("lib") for file in (binary.tables.soname or path, name))
    is_alias = own not in (given, name.removeprefix("lib"))
    return own if is_alias and is_same_file(find_library(own, search=search) or "", path) else name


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
