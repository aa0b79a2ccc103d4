"""The loader for shared libraries, `runtime.module.loadfile_so`."""

from __future__ import annotations

from pyrtmod.dso.images import check_file
from pyrtmod.dso.private_copy import PrivateCopy
from pyrtmod.dso.search import normalize, resolve
from pyrtmod.load.library import open_module
from pyrtmod.load.options import check_options
from pyrtmod.origins import record_origin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pyrtmod.dso.search import Name
    from pyrtmod.load.options import Options
    from pyrtmod.module import Module


def loadfile_so(path: Name, fmt: str = "", **options: Unpack[Options]) -> Module:
    """Load a shared library. `load_module` lists the options; `fmt` makes no difference."""
    check_options(options)
    copy = path if isinstance(path, PrivateCopy) else None  # from a portable pickle
    file = copy.original if copy else check_file(resolve(normalize(path)))[0]
    if copy is None and (options.get("reloadable") or options.get("portable")):
        copy = PrivateCopy.of_file(file)
    if options.get("isolated"):
        from pyrtmod.isolation.module import open_isolated

        return record_origin(open_isolated, file, copy, options)
    return record_origin(open_module, file, copy, options)
