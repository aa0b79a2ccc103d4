"""The border of this package: every library passes here, and only TVM's go further."""

from __future__ import annotations

from pyrtmod.tvm.symbols import convention_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.tvm.abi import TvmAbi


def detect(file: LibraryFile, options: Mapping[str, Any]) -> TvmAbi | None:
    name = options.get("abi") or convention_of(file)
    if name is None:
        return None
    from pyrtmod.tvm.abi import TvmAbi

    return TvmAbi(name, file, options)
