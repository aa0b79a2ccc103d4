"""Libraries compiled by classic TVM, against what its own runtime gave."""

import json
import platform
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyrtmod
from support import CORPUS_VERSIONS

pytestmark = [pytest.mark.linux, pytest.mark.corpus]


@pytest.fixture(params=CORPUS_VERSIONS)
def folder(request, corpus):
    return corpus / request.param


def library(folder, name):
    return folder / ("aarch64" if platform.machine() == "aarch64" else ".") / name


def affine(source, destination, k, alpha, tag):
    assert tag == "hello"
    np.asarray(destination)[:] = np.asarray(source) * alpha + k


def argument(spec, arrays):
    if spec["kind"] != "tensor":
        return spec["value"]
    is_recorded = spec.get("role") == "in"
    return arrays[spec["key"]] if is_recorded else np.zeros(spec["shape"], spec["dtype"])


def test_every_call_and_error(folder):
    pyrtmod.register_func("demo.affine", affine)
    pyrtmod.register_func("demo.twice", lambda value: 2 * value)
    entries = json.loads((folder / "manifest.json").read_text())["libraries"]
    kernels = [entry for entry in entries if entry["kind"] == "kernel"]
    assert len(kernels) == 14
    for entry in kernels:
        module = pyrtmod.load_module(library(folder, entry["file"]))
        arrays = dict(np.load(folder / entry["npz"]))
        for call in entry["calls"] * 3:
            values = [argument(spec, arrays) for spec in call["args"]]
            assert module[call["function"]](*values) == call["returns"]
            for spec, value in zip(call["args"], values, strict=True):
                if spec["kind"] == "tensor":
                    np.testing.assert_allclose(value, arrays[spec["key"]], rtol=1e-5, atol=1e-6)
        for mistake in entry.get("errors", {}).values():
            call = next(call for call in entry["calls"] if call["function"] == mistake["function"])
            values = [argument(spec, arrays) for spec in call["args"]]
            if mistake.get("drop_last"):
                values.pop()
            else:
                values[mistake["index"]] = argument(mistake["replace_with"], arrays)
            if mistake["error"] is None:
                assert module[call["function"]](*values) is None
                continue
            with pytest.raises(pyrtmod.CallError) as caught:
                module[call["function"]](*values)
            assert str(caught.value) == mistake["error"]["kernel_message"]


@pytest.mark.parametrize("name", ["vadd.so", "c_vadd.so"])
def test_the_entry_function(folder, name):
    ones, out = np.ones(64, "float32"), np.zeros(64, "float32")
    pyrtmod.load_module(library(folder, name))(ones, ones, out)
    assert out.sum() == 128


def test_classic_device_code_is_refused(folder):
    with pytest.raises(pyrtmod.LoadError, match="OpenCL module is from an older TVM; recompile"):
        pyrtmod.load_module(library(folder, "imported_opencl.so"))


def test_convnet(folder, tmp_path):
    data, expected = np.load(folder / "convnet.npz").values()
    path = shutil.copy(library(folder, "convnet.so"), tmp_path)
    module, graph, params = (pyrtmod.load_module(path), folder / "convnet.graph.json", folder / "convnet.params")
    saved_on_windows = tmp_path / "graph.json"
    saved_on_windows.write_bytes(b"\xef\xbb\xbf" + graph.read_bytes().replace(b"\n", b"\r\n"))
    models = [module["default"]]
    if platform.machine() == "x86_64":  # the separate graph is that of the x86-64 build
        models.append(pyrtmod.load_graph_model(path, saved_on_windows, params))
        models.append(pyrtmod.load_graph_model(module, graph.read_text(), params.read_bytes()))
    for model in models:
        assert model.input_names == ("data",)
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(model, [data, -data] * 8))
        for result in (model(data=data), module(data), *results[::2]):
            np.testing.assert_allclose(result, expected, rtol=1e-5)
    for error, message, call in (
        (ValueError, "expected shape (1, 3, 8, 8)", lambda: model(data[0])),
        (TypeError, "expected dtype float32", lambda: model(data.astype("float64"))),
        (TypeError, "default(data) has no input 'nope'", lambda: model(nope=data)),
        (TypeError, "missing the input 'data'", model),
    ):
        with pytest.raises(error, match=re.escape(message)):
            call()
    assert pyrtmod.inspect_library(path).functions == {"default": ["data"]}
