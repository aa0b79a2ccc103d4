"""Read a model's weights from the files that people keep them in."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from pyrtmod.arrays.tensor import Tensor
from pyrtmod.binary.impostors import describe_other
from pyrtmod.dso.search import normalize
from pyrtmod.errors import LoadError, Problem
from pyrtmod.tvm.weights import npz, params, safetensors, tensor_cache
from pyrtmod.tvm.weights.files import WeightFile, opened

if TYPE_CHECKING:
    from pyrtmod.dso.search import Name

_FORMATS = ".params, .safetensors, .npz and tensor-cache folders"


def load_params(path: Name) -> dict[str, Tensor]:
    """The weights in a .params, .safetensors or .npz file, or a tensor-cache folder, in order.

    They are aligned, so no call copies them. Writing to one never changes the file.
    """
    location = os.path.abspath(normalize(path))
    if os.path.isdir(location):
        location = tensor_cache.index_in(location)
    with opened(location) as file:
        return _reader_of(file.head)(file)


def _reader_of(head: bytes) -> Callable[[WeightFile], dict[str, Tensor]]:
    for module in (params, npz, safetensors, tensor_cache):
        if module.recognizes(head):
            reader: Callable[[WeightFile], dict[str, Tensor]] = module.read
            return reader
    what, remedy = describe_other(head)
    lines = [f"it is {what}, and load_params reads {_FORMATS}"]
    if "library" not in remedy:
        lines.append(remedy)
    raise LoadError("", None, [Problem("corrupt", *lines)])
