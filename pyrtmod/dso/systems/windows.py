"""Windows: LoadLibraryExW and its relatives."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from ctypes import c_char_p, c_int, c_uint32, c_void_p, c_wchar_p

from pyrtmod.dso.systems.base import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from pyrtmod.dso.systems.base import Users

assert sys.platform == "win32"

_SEARCH_DEFAULT_AND_OWN_FOLDER = 0x1000 | 0x100
_SEARCH_ADDED_FOLDERS = 0x400
_NO_ERROR_DIALOGS = 0x1 | 0x8000
_PIN, _FROM_ADDRESS = 1, 4
_OPENMP_RUNTIMES = ("libgomp-1.dll", "vcomp140.dll", "libomp.dll", "libiomp5md.dll")
_RUNTIMES = (
    *_OPENMP_RUNTIMES, "vcruntime", "msvcp", "libgcc_s", "libstdc++", "libc++", "libgfortran",
    "libwinpthread", "python3",
)  # fmt: skip

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_runtime = ctypes.CDLL("ucrtbase")
_fegetenv, _fesetenv = _runtime["fegetenv"], _runtime["fesetenv"]


def _bind(name: str, result: Any, *parameters: Any) -> Any:
    function = _kernel32[name]
    function.restype, function.argtypes = result, parameters
    return function


_load = _bind("LoadLibraryExW", c_void_p, c_wchar_p, c_void_p, c_uint32)
_free = _bind("FreeLibrary", c_int, c_void_p)
_address = _bind("GetProcAddress", c_void_p, c_void_p, c_char_p)
_handle_of = _bind("GetModuleHandleW", c_void_p, c_wchar_p)
_handle_of_ex = _bind("GetModuleHandleExW", c_int, c_uint32, c_wchar_p, c_void_p)
_file_name = _bind("GetModuleFileNameW", c_uint32, c_void_p, c_wchar_p, c_uint32)
_get_error_mode = _bind("GetThreadErrorMode", c_uint32)
_set_error_mode = _bind("SetThreadErrorMode", c_int, c_uint32, c_void_p)


def _exact(path: str) -> str:
    """Windows appends ".dll" to a name with no suffix, unless it ends in a dot."""
    return path if "." in os.path.basename(path) else path + "."


def _added_folders() -> list[str]:
    """What `os.add_dll_directory` was given. Only the loader itself keeps the list."""
    ntdll = ctypes.WinDLL("ntdll")
    folders, unused = c_wchar_p(), c_wchar_p()
    if not hasattr(ntdll, "LdrGetDllPath") or ntdll.LdrGetDllPath(
        sys.executable, _SEARCH_ADDED_FOLDERS, ctypes.byref(folders), ctypes.byref(unused)
    ):
        return []
    text = folders.value or ""
    ntdll.RtlReleasePath(folders)
    return list(filter(None, text.split(";")))


class Windows(System):
    format = "PE"
    suffixes = (".dll",)
    symbol_remedy = "use the versions of these DLLs that it was built against"

    def open(self, path: str, handles: list[int], lazy: bool = True, deep: bool = False) -> int:
        count, previous_mode, environment = len(handles), _get_error_mode(), (c_uint32 * 16)()
        _fegetenv(environment)
        try:
            _set_error_mode(_NO_ERROR_DIALOGS, None)
            handles += filter(None, map(_load, [_exact(path)], [None], [_SEARCH_DEFAULT_AND_OWN_FOLDER]))
            code = ctypes.get_last_error()
        finally:
            _fesetenv(environment)
            _set_error_mode(previous_mode, None)
        if len(handles) == count:
            raise OSError(f"error {code}: {ctypes.FormatError(code).strip()}")
        return handles[-1]

    def open_after(self, dependencies: Sequence[str], folder: str, path: str, handles: list[int], lazy: bool) -> int:
        # A loaded DLL answers to its name. The folders serve those that need each other.
        held: list[int] = []
        with contextlib.ExitStack() as undo:
            undo.callback(self.close, held)
            for place in filter(os.path.isdir, dict.fromkeys([folder, *map(os.path.dirname, dependencies)])):
                undo.enter_context(os.add_dll_directory(place))
            for dependency in dependencies:
                self.open(dependency, held)
            return self.open(path, handles)

    def close(self, handles: list[int]) -> None:
        # An OpenMP runtime's threads outlive the library that started them, so it has to stay.
        for name in _OPENMP_RUNTIMES:
            _handle_of_ex(_PIN, name, ctypes.byref(c_void_p()))
        while handles:
            next(map(_free, iter(handles.pop, None)))

    def symbol(self, handle: int, name: str, version: str | None = None) -> int | None:
        return _address(handle, name.encode("utf-8", "surrogateescape")) if handle else None

    def pin(self, address: int) -> None:
        _handle_of_ex(_PIN | _FROM_ADDRESS, c_wchar_p(address), ctypes.byref(c_void_p()))

    def symbol_in(self, path: str, name: str, version: str | None = None) -> int | None:
        return self.symbol(_handle_of(_exact(path)), name)

    def mapped_path(self, name: str) -> str | None:
        handle = _handle_of(_exact(name))
        buffer = ctypes.create_unicode_buffer(32768)
        return buffer.value if handle and _file_name(handle, buffer, len(buffer)) else None

    def is_runtime(self, name: str) -> bool:
        name = os.path.basename(name)
        if self.has_builtin(name) or name.lower().startswith(_RUNTIMES):
            return True
        return any(os.path.exists(os.path.join(place, name)) for place in self.library_places())

    def has_builtin(self, path: str) -> bool:
        """API sets are names that the system maps to its own DLLs."""
        return os.path.basename(path).lower().startswith(("api-ms-", "ext-ms-"))

    def environment_folders(self, prefix: str) -> list[str]:
        return [os.path.join(prefix, "Library", "bin"), os.path.join(prefix, "DLLs"), prefix]

    def library_places(self) -> list[str]:
        return [os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")]

    def candidates(self, name: str, users: Users) -> Iterator[tuple[str, list[str]]]:
        yield "library folder", [os.path.dirname(users[-1][0])]
        yield "application folder", [sys.base_prefix]
        yield "add_dll_directory", _added_folders()
        yield "system", self.library_places()

    def canonical(self, name: str) -> str:
        return name.lower()

    def dependency_remedy(self, is_installed: bool, for_import: bool) -> str:
        return "put it beside the library, or pass its folder to os.add_dll_directory()"
