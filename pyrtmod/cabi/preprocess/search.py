"""Finding and reading headers, with a record of every path that the outcome depends on."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pyrtmod.binary import open_regular
from pyrtmod.cabi.preprocess import limits
from pyrtmod.cabi.preprocess.compiler_headers import compiler_header
from pyrtmod.cabi.preprocess.libc_headers import libc_header
from pyrtmod.cabi.preprocess.source import Source

_COMPILER = "<built-in>"
_STAND_INS = "<stand-in>"


class Header(NamedTuple):
    path: str
    text: str
    folder: str | None  # where its quoted includes look first
    next_index: int  # where its #include_next goes on among the folders


class Search:
    def __init__(self, folders: list[str], is_windows: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.absent: set[str] = set()
        self._built_in: dict[str, Callable[[str], str | None]] = {
            _COMPILER: compiler_header,
            _STAND_INS: partial(libc_header, is_windows=is_windows),
        }
        self._texts: dict[str, str] = {}
        self._sources: dict[str, Source] = {}
        self._folders = list(dict.fromkeys(map(os.path.abspath, folders)))
        # As in gcc, the compiler's headers come after the user's and before the C library's.
        for index, folder in enumerate(self._folders):
            if os.path.isfile(os.path.join(folder, "stdio.h")):
                # musl has its own stddef.h and stdint.h, which differ, and its gcc lets them win.
                is_musl = os.path.isfile(os.path.join(folder, "bits", "alltypes.h"))
                self._folders.insert(index + 1 if is_musl else index, _COMPILER)
                break
        else:
            self._folders += [_COMPILER, _STAND_INS]

    def places(self, name: str, beside: str | None, start: int) -> list[tuple[str, int]]:
        """The folders to try for `name`, each with the index of the one after it."""
        if os.path.isabs(name):
            return [(os.path.dirname(name), 0)]
        listed = [(folder, index + 1) for index, folder in enumerate(self._folders)][start:]
        return listed if beside is None else [(beside, 0), *listed]

    def find(self, name: str, places: list[tuple[str, int]]) -> Header | None:
        for folder, next_index in places:
            if folder in self._built_in:
                if (text := self._built_in[folder](name)) is not None:
                    return Header(f"{folder}/{name}", text, None, next_index)
            else:
                path = _path_of(name, folder)
                if (text := self._read(path)) is not None:
                    return Header(path, text, os.path.dirname(path), next_index)
        return None

    def source(self, header: Header) -> Source:
        if header.path not in self._sources:
            self._sources[header.path] = Source(header.text, header.path)
        return self._sources[header.path]

    def _read(self, path: str) -> str | None:
        if path not in self._texts and path not in self.absent:
            try:
                with open_regular(path) as file:
                    content = file.read(limits.MAX_FILE_BYTES + 1)
            except OSError as error:
                if os.path.exists(path) and not os.path.isdir(path):
                    raise ValueError(f"cannot read {path}: {error.strerror}") from None
                self.absent.add(path)
                return None
            if len(content) > limits.MAX_FILE_BYTES:
                raise ValueError(f"{path} is beyond the limit of {limits.MAX_FILE_BYTES} bytes")
            self.files[path] = content
            self._texts[path] = content.decode("utf-8", "surrogateescape")
        return self._texts.get(path)


def is_path(name: str) -> bool:
    return os.path.isabs(name) or name.replace(os.sep, "/").startswith(("./", "../"))


def _path_of(name: str, folder: str) -> str:
    path = os.path.join(folder, name)
    if ".." in name:  # which, after a symbolic link, does not lead where the text suggests
        parent, base = os.path.split(path)
        path = os.path.join(os.path.realpath(parent), base)
    return os.path.normpath(path)
