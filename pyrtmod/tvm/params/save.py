"""Write a file of weights, whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pyrtmod.arrays.buffers import bytes_at
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.tensor import Tensor, as_tensor, compacted, moved
from pyrtmod.errors import ARGUMENT_ERRORS, in_context
from pyrtmod.tvm.params.safetensors import safetensors_content
from pyrtmod.tvm.params.tvm_format import params_content

if TYPE_CHECKING:
    from pyrtmod.dso.paths import Name

_FORMATS = {".params": params_content, ".safetensors": safetensors_content}


def save_params(tensors: Mapping[str, Any], path: Name) -> None:
    """Write arrays under their names, as TVM's .params or as .safetensors; the suffix of `path` says which.

    They may be of any kind, and on any device. The file is replaced in one step once the new one is
    complete, so a failure leaves it as it was. Raises TypeError or ValueError for what the format
    cannot hold, and OSError.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save_params() takes a mapping of names to arrays, then a path, not {type(tensors).__name__}")
    location = os.fsdecode(path)
    content = _FORMATS.get(os.path.splitext(location)[1].lower())
    if content is None:
        raise ValueError(f"save_params(): the path must end in {' or '.join(_FORMATS)}, unlike {location!r}")
    pieces = list(content({name: _weight(name, array) for name, array in tensors.items()}))
    _replace(os.path.realpath(location), pieces)


def _weight(name: object, array: object) -> Tensor:
    if not isinstance(name, str):
        raise TypeError(f"save_params(): a name must be a str, not {name!r}")
    try:
        tensor = as_tensor(array)
        if tensor is None:
            raise TypeError(f"expected an array, not {type(array).__name__}")
    except ARGUMENT_ERRORS as error:
        raise in_context(error, f"save_params(): {name!r}") from None
    return tensor


def _replace(path: str, pieces: Iterable[bytes | Tensor]) -> None:
    partial = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            for piece in pieces:
                if isinstance(piece, Tensor):
                    compact = compacted(moved(piece, HOST))  # one at a time, to spare memory
                    file.write(bytes_at(compact.data_ptr, compact.nbytes))
                else:
                    file.write(piece)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)
