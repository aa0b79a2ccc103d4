"""`load_module`, the way in for every kind of file."""

from __future__ import annotations

from pyrtmod.dso.formats import load_file
from pyrtmod.dso.paths import normalize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, overload

    from typing_extensions import Unpack

    from pyrtmod.dso.paths import Name
    from pyrtmod.load.options import Options
    from pyrtmod.module import Module


if TYPE_CHECKING:

    @overload
    def load_module(path: Name, **options: Unpack[Options]) -> Module: ...
    @overload
    def load_module(path: Name, fmt: str, **options: Any) -> Module: ...  # that loader's own


def load_module(path: Name, fmt: str = "", **options: Any) -> Module:
    """Load a file through `runtime.module.loadfile_<fmt>`; by default `fmt` is the file's suffix.

    Shared libraries take DSOLibrary's options, `search` among them, and:

    - `header`: one or a list, whose names `mod.c` then has; with `include_dirs` and `defines`.
    - `abi`: the calling convention, where detection cannot tell.
    - `alignment`, `staging` ("auto", "error" or "off"): when arrays are copied for a kernel.
    - `reloadable`: map a private copy, so that the file can be rebuilt and `reload()` works.
    - `portable`: pickles carry the library's bytes.
    - `isolated`, `timeout`: run the library in a child process, with a limit in seconds per call.

    Raises LoadError if the file cannot be found or loaded.

    >>> zlib = load_module("z")
    >>> zlib.declare("unsigned long adler32(unsigned long, const char *, unsigned)")(1, "a", 1)
    6422626
    """
    module: Module = load_file(normalize(path), fmt, **options)
    return module
