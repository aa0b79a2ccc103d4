import gc
import inspect
import json
import weakref

import numpy as np
import pytest

import formats
import pyrtmod
from formats import blob, integers, text
from pyrtmod import LoadError, load_graph_model, load_module
from pyrtmod.tvm.graph import Graph

LIB = ("_lib", b"")
X = np.ones(4, "float32")


@pytest.fixture
def embed(cc):
    def compile_with(abi, content):
        symbol = "__tvm_ffi__library_bin" if abi == "ffi" else "__tvm_dev_mblob"
        source = f'#include "kernels.c"\nconst unsigned char {symbol}[] = {{{",".join(map(str, content))}}};'
        return cc(source, "-DSLOTS", *["-DFFI"] * (abi == "ffi"))

    return compile_with


@pytest.mark.linux
def test_a_model_from_an_older_tvm(embed):
    path = embed("packed", blob("packed", [("relax.Executable", b"")], rows=()))
    with pytest.raises(LoadError, match="Relax model from an older TVM; recompile it"):
        load_module(path)


@pytest.mark.linux
@pytest.mark.parametrize("abi", ["packed", "ffi"])
def test_a_plugin_adds_a_kind(embed, abi):
    path = embed(abi, blob(abi, [LIB, ("note", text("one")), ("note", text("two"))], (0, 1, 2, 2), (1, 2)))
    with pytest.raises(LoadError, match=r"(?s)kind 'note'.*available: .*relax\.VMExecutable"):
        load_module(path)

    @pyrtmod.register_func("runtime.module.loadbinary_note")
    def load_note(stream):
        note = stream.read(int.from_bytes(stream.read(8), "little")).decode()
        return pyrtmod.Module({note: lambda: note, "test.callback": lambda: note})

    module = load_module(path)
    assert module.imported_modules[0].imported_modules[0]["two"]() == "two"
    assert module["forward"]() == "one"
    pyrtmod.register_func("runtime.module.loadbinary_note", lambda stream: 1 / 0, override=True)
    with pytest.raises(LoadError, match="loadbinary_note raised ZeroDivisionError"):
        load_module(path)


@pytest.mark.linux
@pytest.mark.parametrize("abi", ["packed", "ffi"])
def test_corrupt_blobs(embed, abi):
    model = [("GraphExecutorFactory", formats.factory()), LIB]
    whole = blob(abi, model)
    for content, message in (
        (whole[:-1], "only .* remain"),  # bounded by the symbol, though the file goes on
        (integers(1 << 60) + whole[8:], "remain"),
        (whole[:8] + integers(1 << 40) + whole[16:], "remain"),
        (blob(abi, model, children=(2,)), "out of range"),
        (blob(abi, model, (0, 1, 2), (1, 0)), "cycle"),
        (blob(abi, [LIB, LIB]), "twice"),
    ):
        with pytest.raises(LoadError, match=message):
            load_module(embed(abi, content))


def check_graph(model):
    first, second = model(X), model(x=2 * X)
    assert [np.asarray(output).tolist() for output in first] == [[[1, 2], [3, 4]], [1, 2, 3, 4]]
    assert np.asarray(second[1]).tolist() == [2, 3, 4, 5]


@pytest.mark.linux
@pytest.mark.parametrize("key", ["GraphExecutorFactory", "GraphRuntimeFactory"])
def test_a_graph_under_its_own_name(embed, key):
    module = load_module(embed("packed", blob("packed", [(key, formats.factory("net")), LIB])))
    assert module.function_names() == ["net"] and "vadd" in module.imported_modules[0]
    check_graph(module["net"])


@pytest.mark.linux
def test_without_a_tree_the_library_imports_all(embed):
    content = blob("packed", [("relax.VMExecutable", formats.bytecode())], rows=())
    main = load_module(embed("packed", content)).imported_modules[0]["main"]
    np.asarray(main(True))[:] = -1  # a result is never the weight itself
    assert (np.asarray(main(flag=True)).tolist(), main(False)) == ([0, 1, 2, 3], (7,))


def test_three_files(lib, tmp_path):
    path, graph = lib("packed_leaf"), json.dumps(formats.graph())
    check_graph(load_graph_model(path, graph, formats.PARAMS))
    assert load_graph_model(path, graph, None).input_names == ("x", "w")
    with pytest.raises(LoadError, match="no such file"):
        load_graph_model(path, tmp_path / "absent.json", None)
    with pytest.raises(LoadError, match="same build"):
        load_graph_model(path, graph.replace("[[4], [4]", "[[4], [5]"), formats.PARAMS)
    with pytest.raises(pyrtmod.NotFoundError, match="vmul"):
        load_graph_model(path, graph.replace("vadd", "vmul"), formats.PARAMS)
    with pytest.raises(LoadError, match="GiB"):
        load_graph_model(path, graph.replace("[2, 2]", "[1000000, 1000000]"), formats.PARAMS)


def test_closing_lets_a_running_model_finish(lib):
    module, graph = load_module(lib("packed_slots")), formats.graph()
    graph["nodes"][3]["attrs"]["func_name"] = "forward"
    pyrtmod.register_func("test.callback", lambda *tensors: module.close())
    model = load_graph_model(module, json.dumps(graph), formats.PARAMS)
    assert np.asarray(model(X)[1]).tolist() == [1, 2, 3, 4]
    with pytest.raises(pyrtmod.ClosedError):
        model(X)


@pytest.mark.linux
def test_a_graph_has_a_signature_and_a_profile_and_lets_go_of_its_weights(embed):
    module = load_module(embed("packed", blob("packed", [("GraphExecutorFactory", formats.factory()), LIB])))
    net = module["net"]
    signature = inspect.signature(net)
    assert str(signature.parameters["x"]) == 'x: R.Tensor((4,), dtype="float32")'
    assert [field.shape for field in signature.return_annotation.fields] == [(2, 2), (4,)]
    assert {row.name: row.calls for row in net.profile(x=X)} == {"vadd": 2, "__copy": 1}
    check_graph(net)
    graphs = weakref.WeakSet(each for each in gc.get_objects() if type(each) is Graph)
    count = len(graphs)
    module.close()
    assert len(graphs) == count - 1
    with pytest.raises(pyrtmod.ClosedError):
        net(X)
