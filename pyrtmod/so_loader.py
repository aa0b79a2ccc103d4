"""The loader for shared libraries, `runtime.module.loadfile_so`."""

from __future__ import annotations

from pyrtmod.dso.paths import normalize, search_folders
from pyrtmod.dso.search import resolve
from pyrtmod.errors import printable
from pyrtmod.load.library import open_module
from pyrtmod.load.options import HEADER_OPTIONS, check_options, normalized
from pyrtmod.origins import record_origin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pyrtmod.dso.cache import PrivateCopy
    from pyrtmod.dso.paths import Name
    from pyrtmod.load.options import Options
    from pyrtmod.module import Module


def loadfile_so(path: Name, fmt: str = "", **options: Unpack[Options]) -> Module:
    """Load a shared library. `load_module` lists the options; `fmt` makes no difference."""
    check_options(options)
    search = search_folders("load_module", options.pop("search", None))
    if search:
        options["search"] = search
    copy = None
    if not isinstance(path, str):
        from pyrtmod.dso.cache import PrivateCopy

        copy = path if isinstance(path, PrivateCopy) else None  # from a portable pickle
    file = copy.original if copy else resolve(normalize(path), search)
    if copy is None and (options.get("reloadable") or options.get("portable")):
        from pyrtmod.dso.cache import PrivateCopy

        copy = PrivateCopy.of_file(file)
    if options.keys().isdisjoint(HEADER_OPTIONS):
        return _open(file, copy, options)
    from pyrtmod.cabi.header_cache import read_headers
    from pyrtmod.cabi.module import CModule

    headers, folders, defines = normalized(options)
    definitions = read_headers(file, headers, folders, defines)  # before any of the library runs
    module = _open(file, copy, options | {"header": headers, "include_dirs": folders, "defines": defines})
    if not isinstance(module, CModule):
        module.close()
        raise TypeError(f"{printable(file)} holds a model, which has no C names for a header to describe")
    module.include_dirs = folders
    module.adopt(definitions)
    return module


def _open(file: str, copy: PrivateCopy | None, options: Options) -> Module:
    if options.get("isolated"):
        from pyrtmod.isolation.proxy import open_isolated

        return record_origin(open_isolated, file, copy, options)
    return record_origin(open_module, file, copy, options)
