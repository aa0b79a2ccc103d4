"""What a Relax model can do, in both exec modes."""

import gc
import inspect
import pickle
import pydoc
import re
import shutil
import sys

import numpy as np
import pytest
from tvm_builds import built_by_tvm

import pyrtmod
from pyrtmod.tvm.relax import planner, replay
from pyrtmod.tvm.signature import Annotation, ModelSignature
from support import child, is_mapped, need

pytestmark = [pytest.mark.linux, pytest.mark.peers]
RUNS = range(replay.RUNS_BEFORE_REPLAY + 3)
X = np.arange(4, dtype="float32")
WEIGHT = (np.arange(256, dtype="float32").reshape(16, 16) % 7 - 3) / 8


@pytest.fixture
def folder():
    return built_by_tvm("compile_vm.py")


@pytest.fixture(params=["bytecode", "compiled"])
def path(request, folder):
    return folder / f"{request.param}.so"


@pytest.fixture
def model(path):
    with pyrtmod.load_module(path) as module:
        yield module


@pytest.fixture
def bytecode(folder):
    with pyrtmod.load_module(folder / "bytecode.so") as module:
        yield module


def test_branches_on_data(model):
    inputs = np.random.default_rng(0).standard_normal((12, 1, 16), "float32")
    results, taken = [model["branch"](x) for x in inputs], set()
    for x, result in zip(inputs, results, strict=True):
        hidden = x @ WEIGHT
        taken.add(hidden.sum() > 0)
        assert np.allclose(result, x + (np.maximum(hidden @ WEIGHT, 0) if hidden.sum() > 0 else -hidden), atol=1e-5)
    assert len(taken) == 2


def test_branches_of_different_shapes(model):
    cases = [(flag, np.arange(n, dtype="float32") + run) for run in RUNS for n in (2, 5) for flag in (True, False)]
    for (flag, x), (y, shape) in zip(cases, [model["either"](*case) for case in cases], strict=True):
        assert y.numpy().tolist() == [*2 * x, *x[: flag * len(x)]] and shape == x.shape


def test_loops_of_any_length(model):
    lengths, state = [3, 3, 3, 0, 5, 1, 5, 20, 2], pyrtmod.tensor(np.linspace(-1, 1, 16, dtype="float32")[None])
    assert [int(model["count"](n).numpy()) for n in lengths] == [2 * n for n in lengths]
    for steps, result in zip(lengths, [model["recur"](state, n) for n in lengths], strict=True):
        expected = state.numpy()
        for _ in range(steps):
            expected = np.tanh(expected @ WEIGHT)
        assert np.allclose(result, expected, atol=1e-2) and result.data_ptr != state.data_ptr


def test_a_replay_runs_no_bytecode_until_it_outgrows_its_budget(bytecode, monkeypatch):
    count, resumed = bytecode["count"], []
    interpret = planner.interpret
    monkeypatch.setattr(planner, "interpret", lambda *state: resumed.append(1) or interpret(*state))
    assert [int(count(10).numpy()) for _ in RUNS] == [20] * len(RUNS)
    monkeypatch.setattr(replay, "interpret", None)
    assert [int(count(n).numpy()) for n in (10, 4, 30)] == [20, 8, 60] and not resumed
    for budget in range(600_000, 640_000, 2000):  # it runs out at each step of a round in turn
        monkeypatch.setattr(planner, "MAX_BYTES", budget)
        monkeypatch.setattr(replay, "RUNS_BEFORE_REPLAY", 0)
        pyrtmod.get_global_func("vm.builtin.memory_manager.clear")()
        assert [int(count(n).numpy()) for n in (80, 80, 3, 90)] == [160, 160, 6, 180]
    assert resumed


def test_compiled_recursion_ends_at_pythons_limit(folder):
    count = pyrtmod.load_module(folder / "compiled.so")["count"]
    with pytest.raises(RecursionError, match=r"count\(\) went too deep.*setrecursionlimit"):
        count(sys.getrecursionlimit())
    assert count(3).numpy() == 6


def test_a_returned_closure_takes_any_array_and_keeps_its_model(path):
    model = pyrtmod.load_module(path)
    closures = [model["adder"](X + run) for run in RUNS]
    assert all(np.array_equal(model["apply"](f, X), X + 2 * (X + run)) for run, f in enumerate(closures))
    del model
    assert np.array_equal(closures[0](np.arange(8, dtype="float32")[::2]), 4 * X)
    with pytest.raises(TypeError, match=r"add\(\) input 'x': expected dtype float32"):
        closures[0](X.astype("float64"))
    with pytest.raises(TypeError, match="takes 1 input"):
        closures[0](X, X)


def test_python_gives_and_takes_numpy_arrays(model):
    pyrtmod.register_func("demo.borrow", lambda closure: closure(X[::-1]).numpy()[::-1])
    for run in RUNS:
        assert np.array_equal(model["lend"](X * run), X + run * X[::-1])
        assert np.array_equal(model["apply"](lambda x, run=run: x.numpy() + run, X), X + run)


def test_a_lazy_weight_transform(model):
    weights, results = [np.arange(6, dtype="float32").reshape(2, 3), X.copy()], []
    pyrtmod.register_func("get_item", lambda index: weights[index].copy())
    pyrtmod.register_func("set_item", lambda index, tensor: results[-1].update({index: tensor}))
    for _ in RUNS:
        results.append({})
        model["transform_params"]()
        weights = [weight + 1 for weight in weights]
    for run, result in enumerate(results):
        assert np.array_equal(result[0], np.arange(6).reshape(2, 3).T + run) and np.array_equal(
            result[1], 2 * (X + run)
        )


def test_a_result_that_nothing_reads_asks_for_no_new_plan(bytecode, monkeypatch):
    weights, answers = [np.ones((2, 3), "float32"), X], iter(range(100))
    pyrtmod.register_func("get_item", weights.__getitem__)
    pyrtmod.register_func("set_item", lambda index, tensor: next(answers))
    for _ in RUNS:
        bytecode["transform_params"]()
    monkeypatch.delattr(planner.Planner, "successor")
    assert bytecode["transform_params"]() == ()


def test_a_kernel_that_calls_by_name(model):
    assert model["largest"](np.stack([X, -X])).numpy().tolist() == [[3, 2, 1, 0], [0, -1, -2, -3]]


def test_a_misaligned_view_never_reaches_a_kernel(folder, bytecode):
    x = np.arange(32, dtype="float32")
    assert all(np.array_equal(bytecode["shifted"](x + run), 2 * (x[1:17] + run)) for run in RUNS)
    with pytest.raises(ValueError, match="byte_offset"):  # as under TVM
        pyrtmod.load_module(folder / "compiled.so")["shifted"](x)


def test_a_missing_function_and_a_failing_one(model):
    with pytest.raises(pyrtmod.NotFoundError, match=r"needs demo\.borrow"):
        model["lend"](X)
    for error in (KeyError("mine"), KeyboardInterrupt()):

        def fail(x, error=error):
            raise error

        with pytest.raises(type(error)) as caught:
            model["apply"](fail, X)
        assert caught.value is error


def test_numbers_for_0_d_inputs(model):
    bfloat16 = __import__(need("ml_dtypes").name).bfloat16
    for number in (1.00390625, 1.01171875, -3, np.float64(0.1), np.int8(7)):
        flag, byte, (real, count) = model["scalars"](np.True_, 255, (number, np.int64(-5)))
        assert (flag.numpy(), byte.numpy(), real.numpy(), count.numpy()) == (True, 255, bfloat16(number), -5)
    for inputs, error, words in [
        ((True, 256, (0, 0)), OverflowError, "input 'b': 256 does not fit in uint8"),
        ((True, 1.0, (0, 0)), TypeError, "input 'b': expected uint8, not the float 1.0"),
        ((2, 1, (0, 0)), TypeError, "input 'a': expected bool, not the int 2"),
        ((True, 1, (1e300, 0)), OverflowError, "input 'pair': 1e+300 does not fit in bfloat16"),
    ]:
        with pytest.raises(error, match=re.escape(words)):
            model["scalars"](*inputs)


def test_an_input_past_its_upper_bound(model):
    for _ in RUNS:
        assert model["bounded"](0.5, np.ones((16, 8), "float32")).numpy() == 128
        with pytest.raises(ValueError, match=r"bounded\(\) input 'x' has n = 17, which is past an upper bound"):
            model["bounded"](0.5, np.ones((17, 8), "float32"))


def test_signatures(model, path):
    signature = pickle.loads(pickle.dumps(inspect.signature(model["bounded"])))
    x, text = signature.parameters["x"].annotation, 'x: R.Tensor((n, 8), dtype="float32")'
    assert (list(signature.parameters), x.shape, x.dtype) == (["scale", "x"], ("n", 8), "float32")
    assert text in str(signature) and text in pydoc.render_doc(model["bounded"])
    pair = inspect.signature(model["scalars"]).parameters["pair"].annotation
    assert [(field.shape, field.dtype) for field in pair.fields] == [((), "bfloat16"), ((), "int32")]
    assert inspect.signature(model["apply"]).return_annotation.shape == (4,)
    assert inspect.signature(model["apply"]).parameters["function"].annotation is inspect.Parameter.empty


def test_names_that_python_cannot_have():
    signature = ModelSignature(["x", "x", "lambda", "input.1", "arg1"], {3: Annotation("R.Tensor")})
    assert str(signature.for_python()) == "(x, arg1_, arg2, arg3: R.Tensor, /, arg1)"


def test_a_profile(bytecode):
    profile = bytecode["count"].profile(n=5)
    assert {row.name.rstrip("0123456789"): row.calls for row in profile} == {"equal": 6, "subtract": 5, "add": 5}
    assert [row.seconds for row in profile] == sorted((row.seconds for row in profile), reverse=True)
    assert profile[-1].seconds > 0 and profile.outside_seconds > 0
    assert sum(row.share for row in profile) + profile.outside_seconds / profile.seconds == pytest.approx(1)
    table = [line.split() for line in str(pickle.loads(pickle.dumps(profile))).splitlines()]
    assert table[0] == ["kernel", "calls", "time", "share"] and table[-2][:2] == ["(outside", "kernels)"]
    assert table[-1][:2] == ["total", "16"] and table[-1][-1] == "100.0%"
    with pytest.raises(TypeError, match="missing the input 'n'"):
        bytecode["count"].profile()


def test_a_profile_runs_the_function_once_and_has_rows_for_python(model):
    calls = []
    pyrtmod.register_func("demo.borrow", lambda closure: calls.append(1) or X)
    rows = {row.name: row.calls for row in model["lend"].profile(X)}
    assert calls == [1] and rows.pop("demo.borrow") == 1 and rows in ({}, {"__vmtir__lend": 1})


@pytest.mark.glibc
def test_dropping_a_model_that_recurses_unmaps_it_at_once(path, tmp_path):
    own = shutil.copy(path, tmp_path)
    gc.disable()
    try:
        count = pyrtmod.load_module(own)["count"]
        assert [count(2).numpy() for _ in RUNS] == [4] * len(RUNS)
        del count
        assert not is_mapped(own)
    finally:
        gc.enable()


def test_closing_lets_a_run_finish_and_refuses_the_next(model):
    adder, apply = model["adder"](X), model["apply"]
    assert np.array_equal(apply(lambda x: model.close() or x, X), X)
    for call in (lambda: apply(print, X), lambda: adder(X), lambda: apply.profile(print, X)):
        with pytest.raises(pyrtmod.ClosedError):
            call()


def test_closing_frees_the_memory_whatever_refers_to_the_model(folder):
    code = """
        import numpy as np
        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
        gc.disable()
        x, before = pyrtmod.tensor(np.ones((2048, 1), "float32")), megabytes()
        model = pyrtmod.load_module(path)
        main, bound = model["main"], model["main"].bind(x)
        results = [main(x), main(x), main(x), bound(), main.profile(x)]
        during = megabytes()
        model.close()
        print(during - before >= 64, megabytes() - before < 12, results[3].numpy())
    """
    assert child(code, path=folder / "heavy.so") == "True True 8.388608e+06"


@pytest.mark.toolchain
@pytest.mark.parametrize("name", ["cpu_first", "device_first"])
def test_the_cpu_and_a_device_together(folder, name):
    code = """
        import numpy as np, pytest
        main, x = pyrtmod.load_module(path)["main"], np.arange(4, dtype="float32")
        there = pyrtmod.tensor(x + 1, device="opencl")
        results = [main(x + run, there if run % 2 else x + 1) for run in range(6)]
        for run, (product, total) in enumerate(results):
            assert np.array_equal(product.numpy(), 2 * (x + run) * (x + 1))
            assert np.array_equal(total, product.numpy() - x - run)
        with pytest.raises(ValueError, match="input 'x'.* is needed on the CPU"):
            main(there, there)
        print(product, total, len(main.profile(x, there)))
    """
    assert child(code, path=folder / f"{name}.so") == "<Tensor float32[4] on opencl:0> <Tensor float32[4]> 3"


def test_one_storage_for_two_devices_is_named(folder):
    code = """
        import numpy as np, pytest
        x = np.ones(4, "float32")
        with pytest.raises(pyrtmod.CallError, match="one storage to kernels for the CPU and for its device"):
            pyrtmod.load_module(path)["main"](x, x)
    """
    child(code, path=folder / "one_storage.so")


def test_storage_that_tvm_left_in_a_branch_is_named(model):
    pyrtmod.register_func("demo.borrow", lambda doubled: X)
    for _ in RUNS:
        with pytest.raises(pyrtmod.CallError, match="after an `if`, the storage of one branch"):
            model["misplanned"](X, False)


def test_the_fields_of_a_tuple_have_plain_lengths(model):
    declared = inspect.signature(model["first"]).parameters["pair"].annotation
    assert [field.shape for field in declared.fields] == [("n", 8), (4,)]
    assert str(declared) == 'R.Tuple(R.Tensor((n, 8), dtype="float32"), R.Tensor((4,), dtype="float32"))'


def test_a_closure_counts_only_its_callers_inputs(model):
    add = model["adder"](X)
    with pytest.raises(TypeError, match=r"add\(x\) is missing the input 'x'"):
        add()
    with pytest.raises(TypeError, match=r"takes 1 input\(s\), not 2"):
        add(X, X)


def test_compiled_code_needs_the_device_first(folder):
    code = """
        import numpy as np, pytest
        x = np.ones(4, "float32")
        with pytest.raises(ValueError, match="the CPU cannot be the first vdevice"):
            pyrtmod.load_module(f"{folder}/cpu_first_compiled.so")["main"](x, x)
        print(pyrtmod.load_module(f"{folder}/device_first_compiled.so")["main"](x, x * 3)[1].numpy())
    """
    assert child(code, folder=folder) == "[5. 5. 5. 5.]"


def test_weights_are_held_once_and_outlast_their_file(folder, tmp_path):
    code = """
        import numpy as np
        def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        before = peak()
        main = pyrtmod.load_module(path)["main"]
        assert peak() - before < 1.5 * os.path.getsize(path)
        open(path, "wb").close()
        print(int(main(np.ones((2048, 1), "float32")).numpy()))
    """
    assert child(code, path=shutil.copy(folder / "heavy.so", tmp_path / "heavy.so")) == str(2048 * 4096)
