"""C++ names as people read them, and exports that are a missing function in another guise."""

import ctypes
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

_CXX_RUNTIMES = ("libstdc++.so.6", "libc++abi.so.1", "/usr/lib/libc++abi.dylib")
_MAX_MANGLED_LENGTH = 1024  # the demangler recurses on the C stack
_STRING_TYPE = re.compile(r"std::(?:__cxx11::)?basic_string<char, std::char_traits<char>, std::allocator<char> ?> ?")


@functools.cache
def _cxx_runtime() -> Any:
    for name in _CXX_RUNTIMES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def demangle(name: str) -> str:
    """`name` as it reads in C++, or unchanged if it is not mangled or no demangler is there."""
    if not name.startswith("_Z") or len(name) > _MAX_MANGLED_LENGTH or not _cxx_runtime():
        return name
    function = _cxx_runtime()["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    text = ctypes.c_void_p(function(name.encode(errors="replace"), None, None, None))
    if not text:
        return name
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        _cxx_runtime().free(text)


def _without_string_abi(readable: str) -> str:
    plain = _STRING_TYPE.sub("std::string", readable)
    return plain.replace("[abi:cxx11]", "").replace("__cxx11::", "").replace(" ", "")


def twins(name: str, exports: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Exports that are the same function as `name` in another guise, each with the difference."""
    wanted = _without_string_abi(demangle(name))
    qualified = wanted.partition("(")[0]
    last = qualified.rpartition("::")[2]
    # Demangle only what can match. MSVC's mangling is "?name@@...".
    fragment, msvc_prefix = f"{len(last)}{last}", f"?{name}@"
    for export in exports:
        if export.startswith(msvc_prefix):
            yield export, 'it has C++ linkage; declare it extern "C"'
        elif export != name and (fragment in export or export == qualified):
            readable = demangle(export)
            offered = _without_string_abi(readable)
            its_name = offered.partition("(")[0]
            if qualified not in (its_name, its_name.rpartition("::")[2]):
                continue
            if not name.startswith("_Z"):
                yield readable, 'it has C++ linkage; declare it extern "C"'
            elif export == qualified:
                yield readable, 'it has C linkage; the caller\'s header lacks extern "C"'
            elif offered == wanted:
                remedy = "build both with the same _GLIBCXX_USE_CXX11_ABI"
                yield readable, f"only the C++ string ABI differs; {remedy}"
            else:
                yield readable, "its signature differs; build against that library's own headers"
