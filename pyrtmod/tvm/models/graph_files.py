"""Load a model from the older three-file export."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from pyrtmod.binary import open_regular
from pyrtmod.dso.fitness import access_problem
from pyrtmod.dso.formats import choose_loader
from pyrtmod.dso.library import lease_of
from pyrtmod.dso.search import normalize
from pyrtmod.errors import LoadError, cannot_load
from pyrtmod.module import Module
from pyrtmod.tvm.models.graph import read_graph, read_params
from pyrtmod.tvm.models.graph_executor import GraphModule
from pyrtmod.tvm.stream import Home

if TYPE_CHECKING:
    from pyrtmod.dso.search import Name


def load_graph_model(
    library: Name | Module, graph_json: Name, params: Name | None
) -> Callable[..., Any]:
    """The function of a model that was exported as a library, a graph and a .params file.

    `library` is a path or a Module. `graph_json` is a path or the JSON itself. `params` is a path,
    the file's bytes, or None if the weights are to be passed as inputs.
    """
    weights = {} if params is None else _read(params, read_params)
    graph = _read(graph_json, lambda file: read_graph(file, weights))
    if isinstance(library, Module):
        code = library
    else:
        loader, fmt = choose_loader(name := normalize(library), "")
        code = loader(name, fmt, abi="packed")
    model = GraphModule(Home(lease_of(code.library) if code.library else None), graph, "default")
    model.import_module(code)
    return model["default"]


def _read(source: Name, parse: Callable[[IO[bytes]], Any]) -> Any:
    content = source.encode("utf-8", "surrogateescape") if isinstance(source, str) else source
    if isinstance(content, (bytes, bytearray, memoryview)):
        start = bytes(content[:4096])
        if b"\0" in start or start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):  # not a path
            return parse(io.BytesIO(content))
    path = os.path.abspath(normalize(source))
    try:
        with open_regular(path) as file:
            return parse(file)
    except LoadError as error:
        raise cannot_load(path, *error.problems) from None
    except OSError as error:
        raise cannot_load(path, access_problem(path, error)) from None
