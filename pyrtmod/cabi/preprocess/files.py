"""Finding and reading headers, with a record of every path that was tried.

`include/compiler` has the headers that come with a compiler. The other folders there stand in for a C library
whose headers are not installed: they give its scalar types and no functions, and leave its structures opaque.
"""

import os
import pkgutil
import re
from typing import NamedTuple

from pyrtmod.binary.reader import open_regular
from pyrtmod.dso.paths import absolute

MAX_FILE_BYTES = 16 << 20
_COMPILER = "<built-in>"
_STAND_INS = "<stand-in>"
_INTRINSICS = re.compile(r"[^\W_]+intrin\.h|arm_(neon|acle|fp16|sve)\.h|cpuid\.h|mm3dnow\.h")


class Header(NamedTuple):
    path: str
    text: str
    folder: str | None  # where its quoted includes look first
    next_index: int  # where its #include_next goes on among the folders


class Search:
    def __init__(self, folders: list[str], is_windows: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.absent: set[str] = set()
        self._texts: dict[str, str] = {}
        self._is_windows = is_windows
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
            if folder == _COMPILER:
                text = _of_the_compiler(name)
            elif folder == _STAND_INS:
                text = _built_in(name, "libc", "windows" if self._is_windows else "posix")
            else:
                path = absolute(os.path.join(folder, name))
                if (text := self._read(path)) is not None:
                    return Header(path, text, os.path.dirname(path), next_index)
            if text is not None:
                return Header(f"{folder}/{name}", text, None, next_index)
        return None

    def _read(self, path: str) -> str | None:
        if path not in self._texts and path not in self.absent:
            try:
                with open_regular(path) as file:
                    content = file.read(MAX_FILE_BYTES + 1)
            except OSError as error:
                if os.path.exists(path) and not os.path.isdir(path):
                    raise ValueError(f"cannot read {path}: {error.strerror}") from None
                self.absent.add(path)
                return None
            if len(content) > MAX_FILE_BYTES:
                raise ValueError(f"{path} is beyond the limit of {MAX_FILE_BYTES} bytes")
            self.files[path] = content
            self._texts[path] = content.decode("utf-8", "surrogateescape")
        return self._texts.get(path)


def _built_in(name: str, *folders: str) -> str | None:
    for folder in folders if re.fullmatch(r"[a-z0-9_/]+\.h", name) else ():
        try:
            return (pkgutil.get_data("pyrtmod.cabi", f"include/{folder}/{name}") or b"").decode()
        except OSError:
            continue
    return None


def _of_the_compiler(name: str) -> str | None:
    if not _INTRINSICS.fullmatch(name):  # plain intrin.h belongs to Windows' C library
        return _built_in(name, "compiler")
    if name.endswith("intrin.h"):  # headers test these guards to learn which intrinsics they have
        return f"#define _{name.removesuffix('.h').upper()}_H_INCLUDED\n#include <intrinsics.h>"
    return "#include <intrinsics.h>" if name.startswith("arm_") else ""


def is_path(name: str) -> bool:
    return os.path.isabs(name) or name.replace(os.sep, "/").startswith(("./", "../"))
