"""Kernels and models compiled by today's TVM, against its own results."""

import os
import pickle
import re
import shutil
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from preloads import preloading
from tvm_builds import WITHOUT_TORCH, built_by_tvm, built_for_deploying

import pyrtmod
from support import assert_flat, child, is_mapped, need, unavailable

pytestmark = [pytest.mark.linux, pytest.mark.peers]
# Interpreters that have an older apache-tvm installed.
OLDER = [python for python in os.environ.get("PYRTMOD_TEST_OLDER_TVM", "").split(os.pathsep) if python]

REPLAY = (
    f"    {WITHOUT_TORCH}"
    + """
    import numpy as np, pickle
    def same(got, expected):
        if isinstance(expected, (tuple, list)):
            return len(got) == len(expected) and all(map(same, got, expected))
        return np.array_equal(got, expected)

    @pyrtmod.register_func("demo.affine")
    def affine(source, destination, offset, scale, tag):
        np.asarray(destination)[:] = np.asarray(source) * scale + offset
    pyrtmod.register_func("demo.negate", lambda x: -np.asarray(x))

    modules = {}
    def replay():
        with open(f"{folder}/cases.pickle", "rb") as file:
            cases = pickle.load(file)
        for name, function, arguments, after, result in cases:
            module = modules.setdefault(name, pyrtmod.load_module(f"{folder}/{name}"))
            for _ in range(4):  # enough for the fast paths and for replays
                assert same(module[function](*arguments), result), (name, function)
                assert same(arguments, after), (name, function)
        for name in ("vadd.so", "c_vadd.so"):
            try:
                modules[name](*[np.zeros(64)] * 3)
            except TypeError as error:
                assert "float32" in str(error), error
            else:
                raise AssertionError("a wrong dtype passed")
        return len(cases)
"""
)


def test_cases_match_without_tvm(compiled):
    code = (
        REPLAY
        + '    print(replay(), {"tvm", "tvm_ffi"} & set(sys.modules), "libtvm" in open("/proc/self/maps").read())'
    )
    assert child(code, folder=compiled) == "28 set() False"


@pytest.mark.parametrize("python", OLDER or [None])
def test_cases_of_older_releases(python):
    if python is None:
        unavailable("set PYRTMOD_TEST_OLDER_TVM to interpreters with apache-tvm 0.25 and 0.26")
    assert child(REPLAY + "    print(replay())", folder=built_by_tvm("compile_cases.py", python=python)) == "28"


@pytest.mark.parametrize("order", ["import tvm; replay()", "replay(); import tvm; replay()"])
def test_beside_real_tvm(compiled, tmp_path, lib, order):
    code = f"""{REPLAY}
    {order}
    import pytest
    kernels = pyrtmod.load_module(handwritten)
    pyrtmod.register_func("test.callback", lambda: 7)
    assert kernels["forward"]() == 7 and kernels["parallel"](2, -1, 0, 1) == 2
    tvm.register_global_func("demo.affine", lambda *arguments: None)
    ones, out = (tvm.runtime.tensor(np.ones(1024, "float32")) for _ in range(2))
    for path in (own_copy, f"{{folder}}/calls_python.so"):  # the second is mapped by pyrtmod too
        theirs = tvm.runtime.load_module(path)
        theirs["calls_python"](ones, out)
        for module in (theirs, pyrtmod.load_module(path)):
            with pytest.raises(TypeError, match="calls_python"):
                module["calls_python"](ones)
    print(out.numpy()[0], replay())
    """
    own_copy = Path(shutil.copy(compiled / "calls_python.so", tmp_path))
    assert child(code, folder=compiled, own_copy=own_copy, handwritten=lib("ffi_symbols")) == "4.5 28"


def test_a_slice_that_crashes_tvm(compiled):
    values, out = np.arange(65, dtype="float32"), np.zeros(65, "float32")
    pyrtmod.load_module(compiled / "vadd.so")(values[1:], values[:-1], out[1:])
    assert np.array_equal(out[1:], values[1:] + values[:-1])


def test_model_inputs(compiled):
    linear = pyrtmod.load_module(compiled / "features.so")["linear"]
    x, weight = np.ones((2, 8), "float32"), np.ones((4, 8), "float32").T
    assert linear.input_names == ("x", "weight")
    assert np.asarray(linear(weight=weight, x=x)).tolist() == [[8] * 4] * 2
    assert np.asarray(linear.bind(pyrtmod.tensor(x), pyrtmod.tensor(weight))()).sum() == 64
    for error, message, call in (
        (TypeError, "did you mean 'weight'", lambda: linear(x, wieght=weight)),
        (TypeError, "takes 2 input(s), not 3", lambda: linear(x, x, x)),
        (TypeError, "'x' twice", lambda: linear(x, x=x)),
        (TypeError, "input 'x': expected dtype float32, not float64", lambda: linear(x.astype("f8"), weight)),
        (TypeError, "expected an array, not int", lambda: linear(1, weight)),
        (ValueError, "input 'weight': expected shape[0] to be 8, not 4", lambda: linear(x, weight.T)),
        (ValueError, "expected 2 dimensions", lambda: linear(x[0], weight)),
    ):
        with pytest.raises(error, match=re.escape(message)):
            call()


def test_results_never_alias_inputs_and_ints_never_wrap(compiled):
    features, x = pyrtmod.load_module(compiled / "features.so"), np.ones(4, "float32")
    earlier = features["add"](x, x)
    assert features["swap"]((earlier, x[:2]))[1].data_ptr != earlier.data_ptr
    with pytest.raises(OverflowError, match="input 'shape'"):
        features["zeros_of"](((1 << 64) + 2, 3))


def test_results_stay_and_threads_are_safe(compiled):
    path = compiled / "mlp.so"
    main = pyrtmod.load_module(path)["main"]
    inputs = [np.full((1 + n % 3, 8), n, "float32") for n in range(200)]
    expected = [np.array(main(x)[1]) for x in inputs]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(main, inputs))
    assert all(np.array_equal(result[1], e) for result, e in zip(results, expected, strict=True))
    del results
    assert len({main(inputs[0])[0].data_ptr for _ in range(100)}) < 40  # storage is reused
    assert_flat(lambda main=main: main(inputs[5]), 2000)
    del main
    assert not is_mapped(path)


def test_a_missing_builtin_is_named_at_fetch(compiled):
    module = pyrtmod.load_module(compiled / "needs_cache.so")
    assert module.function_names() == ["decode", "main"] and "decode" in module
    with pytest.raises(pyrtmod.NotFoundError, match=r"vm\.builtin\.of_a_fork"):
        module["decode"]
    pyrtmod.register_func("vm.builtin.of_a_fork", lambda x: "supplied")
    assert module["decode"](np.zeros(4, "float32")) == "supplied"


def test_models_pickle_reload_and_isolate(compiled):
    x = np.ones((3, 8), "float32")
    module = pyrtmod.load_module(compiled / "mlp.so", reloadable=True)
    remote = pyrtmod.load_module(compiled / "mlp.so", isolated=True)
    assert remote["main"].input_names == ("x",)
    for main in (pickle.loads(pickle.dumps(module["main"])), module.reload(), remote):
        assert np.array_equal(main(x=x)[0], module(x)[0])
    with pytest.raises(ValueError, match="expected shape"):
        remote(x.T)


def test_minilm_with_only_numpy(tmp_path):
    need("onnx")
    folder = built_for_deploying("compile_minilm.py")
    venv.create(tmp_path / "env")
    site = next((tmp_path / "env" / "lib").glob("*/site-packages"))
    for name in ("numpy", "numpy.libs"):
        (site / name).symlink_to(Path(np.__file__).parent.with_name(name))
    code = """
        import importlib.util, numpy as np
        recorded = dict(np.load(f"{folder}/minilm.npz"))
        expected = recorded.pop("output")
        main = pyrtmod.load_module(f"{folder}/minilm.so")["main"]
        output, *later = (main(**recorded) for _ in range(4))
        assert all(np.array_equal(output, replayed) for replayed in later)
        print(output.shape, abs(output.numpy() - expected).max() <= 1e-5, importlib.util.find_spec("tvm_ffi"))
    """
    python = tmp_path / "env" / "bin" / Path(sys.executable).name
    assert child(code, python=python, folder=folder) == "(1, 32, 384) True None"


@pytest.mark.toolchain
@pytest.mark.parametrize(("allocator", "first"), [("jemalloc", "import tvm"), ("asan", ""), ("asan", "import tvm")])
def test_with_a_preloaded_allocator(compiled, allocator, first):
    code = f"{REPLAY}    {first}\n    print(replay())"
    assert child(code, preloading(allocator), folder=compiled) == "28"
