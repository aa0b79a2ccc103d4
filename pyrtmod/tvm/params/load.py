"""Tell a file of weights by its content, and read it."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from typing import TYPE_CHECKING

from pyrtmod.arrays.tensor import Tensor
from pyrtmod.binary.impostors import describe_other
from pyrtmod.dso.paths import normalize
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.tvm.params.checks import opened
from pyrtmod.tvm.params.safetensors import is_safetensors, read_safetensors, read_safetensors_shards
from pyrtmod.tvm.params.tensor_cache import read_tensor_cache
from pyrtmod.tvm.params.tvm_format import read_params_from
from pyrtmod.tvm.params.weight_file import WeightFile
from pyrtmod.tvm.serialization import PARAMS_MAGIC

if TYPE_CHECKING:
    from pyrtmod.dso.paths import Name

_MAIN_FILES = ("tensor-cache.json", "ndarray-cache.json", "model.safetensors.index.json", "model.safetensors")


def load_params(path: Name) -> dict[str, Tensor]:
    """The weights in a .params, .safetensors or .npz file, or in a folder of shards, in order.

    They are aligned, so no call copies them. They are read whole, so the file may change afterwards.
    Raises LoadError for a file that is absent, damaged or of another format.
    """
    location = os.path.abspath(normalize(path))
    if os.path.isdir(location):
        location = _main_file_in(location)
    with opened(location) as stream:
        file, head = WeightFile(stream), stream.read(512)
        stream.seek(0)
        if int.from_bytes(head[:8], "little") == PARAMS_MAGIC:
            return read_params_from(file)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            from pyrtmod.tvm.params.npz import read_npz  # zipfile is slow to import

            return read_npz(file)
        if is_safetensors(head):
            return read_safetensors(file)
        if head.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
            index, folder = file.json(file.size), os.path.dirname(location)
            if "weight_map" in index:
                return read_safetensors_shards(folder, index["weight_map"])
            return read_tensor_cache(folder, index)
        what, remedy = describe_other(head)
        lines = [f"it is {what}, and load_params reads .params, .safetensors, .npz and tensor-cache folders"]
        if "library" not in remedy:
            lines.append(remedy)
        raise cannot_load(location, Problem("corrupt", *lines))


def _main_file_in(folder: str) -> str:
    for name in _MAIN_FILES:
        if os.path.lexists(path := os.path.join(folder, name)):
            return path
    cause = f"it is a folder with no {' or '.join(_MAIN_FILES)}"
    raise cannot_load(folder, Problem("not-found", cause, "for other weights, name their file"))
