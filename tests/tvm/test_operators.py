"""What models leave to their host, against TVM's own results."""

import ctypes
import pickle
import shutil
import subprocess

import numpy as np
import pytest
from tvm_builds import built_by_tvm

import pyrtmod
from pyrtmod import get_global_func
from support import child, need, run

pytestmark = [pytest.mark.linux, pytest.mark.peers]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need("tvm"), need("ml_dtypes")
    return shutil.copytree(built_by_tvm("compile_operators.py"), tmp_path_factory.mktemp("operators") / "built")


@pytest.fixture(scope="module")
def recorded(folder):
    return pickle.loads((folder / "recorded.pickle").read_bytes())


@pytest.fixture
def model(folder):
    with pyrtmod.load_module(folder / "operators.so") as module:
        yield module


def exactly(value):
    if isinstance(value, (tuple, list)):
        return [exactly(item) for item in value]
    if isinstance(value, (np.ndarray, pyrtmod.Tensor)):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return value


def test_models_give_and_print_what_tvm_does(model, recorded, capsys):
    for name, inputs, result, printed in recorded["runs"]:
        for _ in range(4):  # the third and later runs are replays
            assert exactly(model[name](*inputs)) == exactly(result), name
            assert capsys.readouterr().out == printed


def test_each_operator_with_every_flag(recorded):
    assert len(recorded["calls"]) > 700
    for name, arguments, after, result in recorded["calls"]:
        own = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
        assert exactly(get_global_func(name)(*own)) == exactly(result), (name, arguments)
        assert exactly(own) == exactly(after), (name, arguments)


def test_seeded_draws_are_tvms(recorded):
    assert len(recorded["draws"]) > 30
    for name, (*arguments, output), (*_, expected), _ in recorded["draws"]:
        get_global_func(name)(*arguments, output)
        assert abs(output - expected).max(initial=0) <= (0 if name.endswith("uniform") else 4e-6), (name, arguments)


def test_draws_without_seeds_differ_and_keep_to_their_bounds():
    uniform, normal, randint = (get_global_func(f"tvm.contrib.random.{n}") for n in ("uniform", "normal", "randint"))
    first, second = np.zeros((2, 10_000), "float32")
    uniform(2.0, 3.0, first), uniform(0, 0, 2.0, 3.0, second)
    assert (first != second).any() and 2 <= first.min() < 2.1 and 2.9 < first.max() <= 3
    normal(5.0, 2.0, first)
    assert abs(first.mean() - 5) < 0.2 and abs(first.std() - 2) < 0.2
    randint(-3, 1000, small := np.zeros(100_000, "int8"))
    assert set(small) == set(range(-3, 128))
    for refused, error, words in [
        (lambda: uniform(1.0, 1.0, first), ValueError, "high must be above 1.0"),
        (lambda: normal(0.0, -1.0, first), ValueError, "scale must be above 0"),
        (lambda: normal(0.0, 1.0, small), TypeError, "output of float32, not int8"),
        (lambda: randint(0, 2, first), TypeError, "output of int, not float32"),
    ]:
        with pytest.raises(error, match=words):
            refused()


def test_a_failed_assertion(model):
    with pytest.raises(AssertionError, match=r"\[1 2\] is wrong"):
        model["talk"](np.array(False), np.array([1, 2], "int32"))


def test_a_users_operator_wins(folder):
    code = """
        import numpy as np
        sets = pyrtmod.load_module(f"{folder}/operators.so")["sets"]
        x = np.ones((3, 300), "float32")
        before = sets(x)[1].shape
        pyrtmod.register_func("relax.run.nonzero", lambda x: np.zeros((2, 1), "int64"))
        during = sets(x)[1].shape
        pyrtmod.remove_global_func("relax.run.nonzero")
        print(before, during, sets(x)[1].shape)
    """
    assert child(code, folder=folder) == "(2, 900) (2, 1) (2, 900)"


def test_without_numpy(folder):
    code = """
        sys.modules["numpy"] = None
        model, x = pyrtmod.load_module(f"{folder}/operators.so"), pyrtmod.empty((3, 300))
        print(model["lengths"](x), len(pyrtmod.load_params(f"{folder}/f32-to-bf16")))
        for name in ("sorts", "sets"):
            try:
                model[name](x)
            except ImportError as error:
                print(str(error).partition(";")[0])
    """
    assert child(code, folder=folder).splitlines() == [
        "<Tensor int64[2]> 6",
        "tvm.contrib.sort.sort needs NumPy",
        "relax.run.unique needs NumPy",
    ]


def test_deep_recursion(model):
    assert model["count"](np.array(100_000, "int32")).numpy() == 200_000
    assert model["step"](np.array(15_002, "int32"), np.array(3, "int32")).numpy() == 2


def test_endless_recursion(model, monkeypatch):
    monkeypatch.setattr("pyrtmod.tvm.relax.interpreter.MAX_DEPTH", 2000)
    with pytest.raises(RecursionError, match=r"forever\(\) went 2000 calls deep"):
        model["forever"](np.array(1, "int32"))


def test_a_models_own_view_needs_no_staging(folder):
    shifted = pyrtmod.load_module(folder / "operators.so", staging="error")["shifted"]
    x = np.arange(32, dtype="float32")
    assert np.array_equal(shifted(pyrtmod.tensor(x)), 2 * x[1:17])


def test_inspection_lists_what_each_function_lacks(folder):
    report = pyrtmod.inspect_library(folder / "operators.so")
    (problem,) = report.problems
    assert report.loadable and problem.kind == "unusable-function"
    assert problem.message.startswith("unready needs demo.absent, demo.missing, which")
    printed = run("-m", "pyrtmod", "inspect", folder / "operators.so").stdout
    assert printed.endswith("it would load, but 1 function cannot run\n")
    for name in ("demo.absent", "demo.missing"):
        pyrtmod.register_func(name, print)
    assert not pyrtmod.inspect_library(folder / "operators.so").problems


def test_a_packed_constant(folder):
    constant = pyrtmod.load_module(folder / "packed.so")()
    assert (constant.dtype, constant.shape) == ("int4", (6,))
    assert ctypes.string_at(constant.data_ptr, constant.nbytes) == b"abc"
    with pytest.raises(ValueError, match="whole bytes"):
        np.asarray(constant)
    with pytest.raises(ValueError, match="whole bytes"):
        pyrtmod.tensor(np.zeros(6, __import__("ml_dtypes").int4))


@pytest.mark.toolchain
def test_the_advice_for_a_tar_export_works(folder, tmp_path):
    with pytest.raises(pyrtmod.LoadError, match="tar archive of object files") as error:
        pyrtmod.load_module(folder / "operators.tar")
    unpack, link = str(error.value).split("`")[1::2]
    subprocess.run([*unpack.split(), folder / "operators.tar"], cwd=tmp_path, check=True)
    subprocess.run(link, shell=True, cwd=tmp_path, check=True)
    count = pyrtmod.load_module(tmp_path / "library.so")["count"]
    assert count(np.array(3, "int32")).numpy() == 6


def test_a_missing_input_among_many_is_reported_briefly(model):
    with pytest.raises(TypeError, match=r"missing the input 'layer_1_weight', .* 194 more") as e:
        model["many"](np.zeros(1, "float32"))
    assert len(str(e.value)) < 300


def test_only_repeated_staging_warns_and_only_once(folder):
    code = """
        import numpy as np, warnings
        first = pyrtmod.load_module(f"{folder}/operators.so")["first"]
        misaligned = lambda size: pyrtmod.empty(size).numpy()[1:]
        small, large, aligned = misaligned(100), misaligned(1 << 19), pyrtmod.empty(1 << 19)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(10):
                first(small), first(aligned), first(misaligned(1 << 19))
            assert not caught
            for _ in range(10):
                first(large)
        (warning,) = caught
        print(warning.filename, warning.message)
    """
    said = child(code, folder=folder)
    assert said.startswith("<string> first() input 'weight': the same array of 2.0 MiB")
    assert "load_params" in said


def test_tvms_weight_files(folder, recorded, tmp_path):
    older = shutil.copytree(folder / "raw", tmp_path / "older")
    (older / "tensor-cache.json").rename(older / "ndarray-cache.json")
    for path, expected in {**recorded["weights"], older: recorded["weights"]["raw"]}.items():
        loaded = pyrtmod.load_params(folder / path)
        assert {n: exactly(t) for n, t in loaded.items()} == {n: exactly(a) for n, a in expected.items()}
        assert {tensor.data_ptr % 128 for tensor in loaded.values()} == {0}


def test_the_tensor_cache(folder, recorded):
    def call(name, *arguments):
        return get_global_func(f"vm.builtin.{name}")(*arguments)

    expected = [exactly(recorded["weights"]["raw"][f"w_{n}"]) for n in range(3)]
    call("tensor_cache.load", str(folder / "raw"), 1, 0)
    assert exactly(call("param_array_from_cache", "w", -1)) == expected
    assert exactly(call("param_module_from_cache", "w", 2)["get_params"]()) == expected[:2]
    assert exactly(call("param_array_from_cache_by_name", ["w_2", "w_0"])) == expected[::-2]
    assert exactly(call("param_array_from_cache_by_name_unpacked", "w_1")) == expected[1:2]
    with pytest.raises(pyrtmod.NotFoundError, match="'w_3'"):
        call("param_array_from_cache", "w", 4)
    with pytest.raises(ValueError, match="already"):
        call("tensor_cache.update", "w_0", np.ones(2))
    call("tensor_cache.update", "w_0", np.arange(4)[::2], True)
    call("tensor_cache.remove", "w_1")
    assert [t.numpy().tolist() for t in call("param_array_from_cache", "w", -1)] == [[0, 2]]
    call("tensor_cache.clear")
    assert call("tensor_cache.get", "w_0") is None
