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
    """Load a shared library, by path or by bare name, and return its `Module`.

    It takes the options of `DSOLibrary`, and these:

    - `header`: a header or a list of them, whose names `mod.c` then has.
    - `include_dirs`, `defines`: the compiler's `-I` and `-D`, for reading the headers.
    - `isolated`: run the library in a child process. `timeout` then limits each call, in seconds.
    - `reloadable`: load a private copy of the file, so that `reload()` works.
    - `portable`: let pickles carry the library's bytes.
    - `abi`: the calling convention, where it cannot be detected.
    - `staging` ("auto", "error" or "off"), `alignment`: when arrays are copied for a kernel.

    A file of another format goes to the registry's `runtime.module.loadfile_<fmt>`. By default `fmt` is the file's
    suffix.

    Raises LoadError if the file cannot be found or loaded, NotFoundError if a header is missing, and ValueError if
    a header cannot be read.

    >>> zlib = load_module("z")
    >>> zlib.declare("unsigned long adler32(unsigned long, const char *, unsigned)")(1, "a", 1)
    6422626
    """
    module: Module = load_file(normalize(path), fmt, **options)
    return module
