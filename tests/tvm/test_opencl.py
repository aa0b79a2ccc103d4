"""Tensors, kernels and models on PoCL, against TVM's results for the same models built for llvm.

Each test runs in a child, since a process that has used OpenCL has threads and cannot fork.
"""

import json
import os
import pickle
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from tvm_builds import built_by_tvm

import pyrtmod
from pyrtmod.devices.opencl.program import options_for
from support import FIXTURES, child, need, unavailable

pytestmark = [pytest.mark.linux, pytest.mark.peers]
SCRIPTS = [
    "kernels", "mlp", "convolutions", "features", "full_attention", "attention_in_parts",
    "checkpoints", "recurrent_state", "simple_cache",
]  # fmt: skip
PRELUDE = """
import itertools, pickle, numpy as np
from pytest import raises
from pyrtmod import CallError, Device, NotFoundError, empty, load_module, tensor
os.chdir(folder)
ones = np.ones(8, "float32")
def builtin(name): return pyrtmod.get_global_func(f"vm.builtin.{name}")
def on_device(array): return tensor(array, device="opencl")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need("tvm")
    if not list(Path("/etc/OpenCL/vendors").glob("pocl*")):
        unavailable("needs Debian's pocl-opencl-icd")
    return shutil.copytree(built_by_tvm("compile_opencl.py"), tmp_path_factory.mktemp("opencl") / "built")


def assert_close(got, expected):
    if isinstance(expected, (list, tuple)):
        for pair in zip(got, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, np.ndarray):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert abs(got - expected).max(initial=0) <= 1e-4
    else:
        assert got == expected


def in_child(folder, code, env=(), **values):
    drivers = {"OCL_ICD_VENDORS": "pocl.icd", "POCL_DEVICES": "pthread pthread", "POCL_CACHE_DIR": folder / "pocl"}
    code = PRELUDE + textwrap.dedent(code)
    return child(code, env=drivers | dict(env), folder=folder, **values)


@pytest.fixture
def check(folder):
    return lambda code, **values: in_child(folder, code, **values)


@pytest.mark.parametrize("script", SCRIPTS)
def test_scripts_see_what_tvm_sees_on_the_cpu(folder, check, script):
    """With inputs on the host and on the device; interpreted and replayed."""
    code = """
        sys.path.insert(0, fixtures)
        import generation, opencl_scripts, pathlib, random
        from pyrtmod.tvm.relax import replay
        (script,) = [s for s in opencl_scripts.SCRIPTS if s.__name__ == name]
        runtime, seen = generation.with_pyrtmod(), []
        runtime.tensor = on_device
        for runtime.array in (np.array, on_device):
            for replay.RUNS_BEFORE_REPLAY in (0, 10**9):
                seen.append(list(script(runtime, pathlib.Path("opencl").resolve(), random.Random(0))))
        assert "tvm" not in sys.modules
        pathlib.Path("ours.pickle").write_bytes(pickle.dumps(seen))
    """
    check(code, fixtures=FIXTURES / "tvm", name=script)
    expected = pickle.loads((folder / "observed.pickle").read_bytes())[script]
    assert expected
    assert_close(pickle.loads((folder / "ours.pickle").read_bytes()), [expected] * 4)


def test_a_cache_follows_its_model_to_another_device(check):
    code = """
        sys.path.insert(0, fixtures)
        import generation, language_scripts, pathlib, random
        runtime, folder = generation.with_pyrtmod(), pathlib.Path("opencl").resolve()
        runtime.tensor = runtime.array = lambda array: tensor(array, device="opencl:1")
        remembering = load_module("opencl/remembering.so")
        effects = remembering["_initialize_effect"]()
        for total in (2, 4):
            sums, effects = remembering["remember"](runtime.array(ones.reshape(2, 4)), (total,), *effects)
            assert sums.numpy().tolist() == [total] * 4
        ours, plain = language_scripts.Session(runtime, folder), language_scripts.Session(runtime, folder.parent / "llvm")
        plain.runtime, plain.weights = generation.with_pyrtmod(), [*map(tensor, plain.weights)]
        language_scripts.check_token_trees(ours, plain, random.Random(0))
        assert {pages.device for pages in ours.cache.pages.values()} == {Device(4, 1)}
        for session in (ours, plain):
            session.state("clear"), session.state("add_sequence", 0), session.feed({0: [1, 2, 3]})
        runtime.array, ours.weights = on_device, [*map(on_device, ours.weights)]
        assert np.allclose(ours.feed({0: [4]}), plain.feed({0: [4]}), atol=1e-4)
        kernels = load_module("opencl/state.so")
        state = builtin("rnn_state_create")(1, 4, 3, [kernels["get"]], [kernels["set"]], [on_device(ones[:5])])
        builtin("kv_state_add_sequence")(state, 0), builtin("kv_state_begin_forward")(state, [0], [1])
        builtin("rnn_state_get")(state, 0, 0, out := empty((1, 5), device="opencl:1"))
        assert out.numpy().tolist() == [[1] * 5]
    """
    check(code, fixtures=FIXTURES / "tvm")


def test_kernels_see_what_host_code_assigns(check):
    check("""
        library = load_module("./host_values.so")
        for n in (5, 5, 5, -1, 0):
            for out in (np.zeros(2, "int32"), empty(2, "int32", device="opencl:1")):
                library["assigned"](out, n)
                assert np.asarray(out).tolist() == [3 * n + 1, 3 * n + 2]
        library["long_table"](ends := np.zeros(2, "int32"), 2)
        assert ends.tolist() == [100000, 100001]
        for n in (41, 0, 7):
            library["updated_table"](ends, n)
            assert ends.tolist() == [n, n + 1]
        with raises(CallError, match="only a kernel has filled"):
            library["overwritten_table"](ends, 3)
        library["counted"](total := np.zeros(2, "float32"), 250)
        assert total.tolist() == [1.5 * sum(range(250))] * 2
        library["table"](squares := np.zeros(6, "int64"), 1 << 40)
        assert squares.tolist() == [(j * j << 40) + 1 for j in (5, 1, 2, 3, 4, 5)]
        pyrtmod.register_func("test.fill", lambda a, out: np.copyto(out.numpy(), a.numpy() * 3))
        library["shown"](x := on_device(ones))
        assert x.numpy().tolist() == [6] * 8
    """)


def test_bool_parameters(check):
    check("""
        flagged, out = load_module("./host_values.so")["flagged"], empty(2, "int32", device="opencl")
        mask = on_device(np.array([True, False]))
        for flag, other in [(True, False), (False, True), (True, True), (False, False)] * 2:
            flagged(out, mask, flag, other)
            assert out.numpy().tolist() == [(10 if flag else 20) + other, 20 + other]
    """)


def test_a_bound_tensor_is_refilled(check):
    check("""
        forward, x = load_module("opencl/mlp.so")["forward"], empty((2, 16), device="opencl")
        bound, values = forward.bind(x), np.linspace(0, 1, 32, dtype="float32").reshape(16, 2).T
        for source in (values, on_device(values * 2), tensor(values * 3, device="opencl:1")):
            x.copy_from(source)
            assert np.array_equal(bound(), forward(np.array(source)))
        pyrtmod.get_global_func("tvm.contrib.random.random_fill")(x)
        assert 1 <= x.numpy().min() < x.numpy().max() <= 10
    """)


def test_idle_scratch_makes_room(check):
    """The device has 1 GiB, and a quarter of that for one buffer."""
    code = """
        from pyrtmod.arrays.driver import driver_for
        from pyrtmod.arrays.pool import StoragePool
        pool, blocks = StoragePool(64, 4 << 30, driver_for(Device(4, 0))), []
        for megabytes in (128, 160, 192, 224, 256, 112):
            pool.take(megabytes << 20)
            assert sum(block.size for spare in pool._spare.values() for block in spare) <= 1 << 30
        assert list(pool._spare) == [112 << 20]
        with raises(MemoryError, match=f"cannot allocate {(256 << 20) + 1} bytes on opencl:0"):
            pool.take((256 << 20) + 1)
    """
    check(code, env={"POCL_MEMORY_LIMIT": 1})


def test_ctrl_c_ends_a_wait_for_the_device(check):
    """The queue is held up by an event that only this test completes, so the wait would never end."""
    check("""
        import ctypes, faulthandler, signal
        from pyrtmod.devices.opencl.driver import driver_of
        faulthandler.dump_traceback_later(120, exit=True)
        x, queue, cl = on_device(ones), driver_of(0).queue, load_module("OpenCL")
        large = empty(1 << 20, device="opencl")
        gate = cl.declare("uintptr_t clCreateUserEvent(uintptr_t, int *)")(queue.context, None)
        queue.api.call("clEnqueueMarkerWithWaitList", queue.handle, 1, (ctypes.c_size_t * 1)(gate), None)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in (x.numpy, large.numpy, x.__dlpack__):
            with raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                wait()
        cl.declare("int clSetUserEventStatus(uintptr_t, int)")(gate, 0)
        assert x.numpy().tolist() == [1] * 8
    """)


@pytest.mark.parametrize("device", ["OpenCL 1.2 PoCL HSTR: pthread", "OpenCL 1.2 pocl HSTR: pthread"])
def test_old_pocl_is_known_by_either_name(device):
    source = "for (;;) { barrier(CLK_LOCAL_MEM_FENCE); break; }"
    assert options_for(source, device, "1.8") == "-cl-opt-disable"
    assert options_for(source, device, "7.1") == options_for(source, "OpenCL 3.0 CUDA", "5.0") == ""


def test_tensors(check):
    check("""
        table = np.arange(12, dtype="int16").reshape(3, 4)
        t = on_device(table.T)
        assert (t.device, t.__dlpack_device__()) == (Device(4, 0), (4, 0))
        assert repr(t) == "<Tensor int16[4, 3] on opencl:0>"
        other = tensor(t, device=Device(4, 1))
        assert other.device == empty(0, device="opencl:1").device == Device(4, 1)
        assert tensor(t).device == empty(1).device == Device()
        stored = pickle.loads(pickle.dumps(other))
        assert stored.device == other.device
        for copy in (t.numpy(), other, stored, tensor(t), on_device(t), np.from_dlpack(t, device="cpu")):
            assert np.array_equal(copy, table.T)
        for copy in (t.numpy(), np.asarray(t)):
            with raises(ValueError, match="read-only"):
                copy[:] = 0
        assert t.numpy().any() and not empty(100000, device="opencl").numpy().any()
        assert empty((0, 3), device="opencl").numpy().shape == (0, 3)
        with raises((BufferError, RuntimeError), match="(?i)device"):
            np.from_dlpack(t)
        with raises(BufferError, match="on opencl:0"):
            t.__dlpack__(dl_device=(1, 0), copy=False)
        with raises(ValueError, match="device type 4"):
            pyrtmod.from_dlpack(t.__dlpack__())
        with raises(MemoryError, match="cannot allocate 4398046511104 bytes on opencl:0"):
            empty(1 << 40, device="opencl")
        with raises(NotFoundError, match=r"no device opencl:2; .*opencl:1 \\(pthread"):
            empty(1, device="opencl:2")
    """)


def test_builtins_move_weights(check):
    check("""
        builtin("tensor_cache.load")("llvm/tiny.npz", 4, 1)
        weight = builtin("tensor_cache.get")("arr_0")
        back = builtin("to_device")(weight, 1, 0)
        assert (weight.device, back.device) == (Device(4, 1), Device())
        assert np.array_equal(back, np.load("llvm/tiny.npz")["arr_0"])
        assert builtin("to_device")(back, 4, 0).device == Device(4, 0)
    """)


def test_code_for_the_cpu_refuses_a_device_tensor(check, lib, cc):
    code = """
        t, kernel = on_device(ones), load_module("llvm/state.so")["axpy"]
        for _ in range(3):
            kernel(1.0, *[tensor(ones)] * 3)  # which makes its fast path
        c = load_module(plain)
        uses = [
            lambda: t.data_ptr,
            lambda: kernel(1.0, t, t, t),
            lambda: kernel.bind(1.0, t, t, t),
            lambda: load_module("llvm/features.so")["branch"](t),
            lambda: load_module("llvm/state.so", staging="off")["axpy"](1.0, t, t, t),
            lambda: builtin("apply_softmax_with_temperature")(t, 1.0),
            lambda: pyrtmod.get_global_func("tvm.contrib.sort.sort")(ones, t, 0, True),
            *(
                lambda kind=kind: c.declare(f"void take({kind} *)")(t)
                for kind in ("void", "const float", "DLTensor", "DLManagedTensor")
            ),
        ]
        for use in uses:
            with raises(ValueError, match="is on opencl:0, and is needed on the CPU"):
                use()
        assert builtin("sample_top_p_from_logits")(on_device(np.float32([0, 5, 1])), 0, 1, 0) == 1
    """
    check(code, plain=cc("void take(void *p) { __builtin_trap(); }"))


def test_staging(check):
    check("""
        axpy, out = load_module("opencl/state.so")["axpy"], np.zeros(16, "float32")
        aligned = np.asarray(tensor(ones))
        for scale in range(4):
            axpy(float(scale), np.broadcast_to(ones, 8), aligned, out[::2])
            assert out.tolist() == [scale + 1, 0] * 8
        with raises(ValueError, match="argument 4 is read-only, but the call wrote"):
            axpy(1.0, ones, ones, np.broadcast_to(ones * 5, 8))
        x, result = on_device(ones), empty(8, device="opencl")
        for mode in ("error", "off"):
            strict = load_module("opencl/state.so", staging=mode)["axpy"]
            for _ in range(3):
                strict(2.0, x, x, result)
            with raises(ValueError, match="argument 2: .*not on opencl:0.*device='opencl:0'"):
                strict(2.0, tensor(ones), x, result)
        with raises(TypeError, match="float32"):
            axpy(1.0, x, x, empty(8, "int32", device="opencl"))
        bound = axpy.bind(1.0, x, result, result)
        bound(), bound()
        assert result.numpy().tolist() == [5] * 8
        half, _ = load_module("opencl/features.so")["second_half"](np.arange(8, dtype="float32"))
        four = on_device(ones[:4])
        for _ in range(4):
            axpy(1.0, half, four, half)  # a view that begins in the middle of its buffer
        assert half.numpy().tolist() == [12, 14, 16, 18]
    """)


def test_a_call_runs_where_its_inputs_lie(check):
    check("""
        forward, axpy = load_module("opencl/mlp.so")["forward"], load_module("opencl/state.so")["axpy"]
        x = np.linspace(0, 1, 32, dtype="float32").reshape(2, 16)
        for _ in range(4):
            results = [forward(x), forward(on_device(x)), forward(tensor(x, device="opencl:1"))]
            assert [result.device[1] for result in results] == [0, 0, 1]
            assert all(np.allclose(result, results[0]) for result in results)
            second = tensor(ones, device="opencl:1")
            axpy(2.0, second, second, second)
        axpy(2.0, ones, second, second)
        assert second.numpy().tolist() == [5] * 8
        with raises(ValueError, match="argument 3: .* is on opencl:0, and is needed on opencl:1"):
            axpy(2.0, second, on_device(ones), second)
        assert np.allclose(forward.bind(on_device(x))(), results[0])
        assert forward(x[:0]).shape == (0, 4)
    """)


def test_a_model_uploads_its_constants_once_and_waits_only_to_read(check):
    check("""
        from pyrtmod.devices.opencl.driver import driver_of
        forward, x = load_module("opencl/mlp.so")["forward"], np.ones((2, 16), "float32")
        first, api, calls = forward(x).numpy(), driver_of(0).queue.api, []
        call = api.call
        api.call = lambda name, *rest: (calls.append(name), call(name, *rest))
        results = [forward(x) for _ in range(5)]
        assert calls == ["clEnqueueCopyBuffer"] * 5, calls  # the input
        assert np.array_equal(results[-1].numpy(), first) and calls[5] == "clEnqueueReadBuffer"
    """)


def test_launches(check):
    check("""
        library = load_module("./launches.so")
        out = np.zeros((5, 3, 4), "int64")
        library["grid"](out, 1 << 40)
        assert out.ravel().tolist() == list(range(1 << 40, (1 << 40) + 60))
        library["grid"](out[:0], 0)
        with raises(CallError, match="one_group_kernel is too large for opencl:0.*groups of .100000, 1, 1"):
            library["one_group"](empty(100000, "int32", device="opencl"))
        with raises(CallError, match="needs 268435456 bytes of local memory"):
            library["greedy"](ones[:2])
        library["one_group"](few := np.zeros(3, "int32"))
        assert few.tolist() == [0, 1, 2]
        with raises(TypeError, match="only its library can launch"):
            library.get_function("grid_kernel", query_imports=True)(1, 2, 3)
    """)


def test_repeated_launches_follow_their_arguments(check):
    check("""
        library = load_module("opencl/state.so")
        axpy, reverse, x = library["axpy"], library["twice_reversed"], on_device(ones)
        for size in [8, 8, 4, 8] * 5:  # fresh buffers, often under the handles of dead ones
            for scale in (2.0, 2.0, 3.0):
                a, out = on_device(np.arange(size, dtype="float32")), empty(size, device="opencl")
                axpy(scale, a, a, out), axpy(scale, a, out, out), axpy(scale, a, out, out)
                assert out.numpy().tolist() == [(3 * scale + 1) * i for i in range(size)]
        rows = [on_device(ones * value) for value in range(3)]
        expected = [0, 1, 2]
        for a, b, out in [*itertools.product(range(3), repeat=3)] * 2:  # some of them are one tensor
            axpy(-1.0, rows[a], rows[b], rows[out])
            expected[out] = expected[b] - expected[a] + 1
            axpy(1.0, x, rows[out], rows[out])
            assert [row.numpy()[0] for row in rows] == expected
        zeros, out = on_device(np.full(8, -0.0, "float32")), empty(8, device="opencl")
        for scale in (0.0, -0.0) * 2:
            axpy(scale, x, zeros, out)
            assert np.signbit(out.numpy()).tolist() == [np.signbit(scale)] * 8
        axpy(1.0, x, x, out), axpy(1.0, x, x, out)
        with raises((TypeError, ValueError)):
            axpy(1.0, x, x, builtin("reshape")(out, (4,)))
        row, result = on_device(np.arange(4096, dtype="float32")), empty(4096, device="opencl")
        for _ in range(4):  # its workspace is another each time
            reverse(row, result)
            builtin("memory_manager.clear")()
            assert result.numpy()[0] == 8190
        library.close()
        with raises(pyrtmod.ClosedError):
            axpy(1.0, x, x, out)
    """)


def test_host_code_that_calls_c_runs_every_time(check):
    check("""
        import ctypes
        libc, seeded = ctypes.CDLL(None), load_module("./seeded.so")["seeded"]
        out, seen = empty(2, "int32", device="opencl"), []
        seeded(out), out.numpy()  # a driver's compiler may draw numbers too
        libc.srand(1)
        for _ in range(4):
            seeded(out)
            seen.append(out.numpy()[0])
        libc.srand(1)
        assert seen == [libc.rand() for _ in range(4)]
        axpy, x = load_module("opencl/state.so")["axpy"], on_device(ones)
        axpy(1.0, x, x, x), axpy(1.0, x, x, x)
        axpy.kernel.native = None  # plain host code is still skipped
        axpy(1.0, x, x, x)
        assert x.numpy()[0] == 8
    """)


@pytest.mark.parametrize("name", ["fills", "fills_by_kernel"])
def test_a_registered_function_fills_its_output(check, name):
    code = """
        def through_numpy(a, out): out.numpy()[:] = a.numpy() * 3
        def through_asarray(a, out): np.asarray(out)[:] = np.asarray(a) * 3
        for fill in (through_numpy, through_asarray):
            pyrtmod.register_func("test.fill", fill, override=True)
            model = load_module("./callers.so", staging="error")[name]
            for value in range(1, 6):
                x = tensor(ones * value, device=Device(4, value % 2))
                assert model(x).numpy().tolist() == [7 * value] * 8
    """
    check(code, name=name)


def test_a_registered_functions_result_goes_to_the_device(check):
    check("""
        with raises(NotFoundError, match="returns needs test.give"):
            load_module("./callers.so")["returns"]
        pyrtmod.register_func("test.give", lambda pair: pair[0].numpy() * 3)
        for mode in ("auto", "error", "off"):
            returns = load_module("./callers.so", staging=mode)["returns"]
            for _ in range(4):
                total, given = returns(tensor(ones, device="opencl:1"))
                assert (total.numpy()[0], given.numpy()[0], given.device) == (7, 6, Device(4, 1))
    """)


def test_a_functions_device_does_not_depend_on_its_name(check):
    check("""
        (library,) = load_module("./callers.so").imported_modules
        for x in (ones.copy(), on_device(ones)):
            library["bump"](x), library["bump_kernel"](x)
            assert np.asarray(x).tolist() == [4] * 8
        pyrtmod.register_func("test.fill", lambda a, out: np.copyto(out.numpy(), a))
        library["extern"](x, out := empty(8, device="opencl"))
        assert out.numpy().tolist() == [4] * 8
    """)


def test_a_signals_handler_may_launch_the_kernel_that_it_interrupts(check):
    """The profiler raises the signal at each call and return of a launch in turn."""
    check("""
        import faulthandler, signal
        faulthandler.dump_traceback_later(120, exit=True)
        axpy, one = load_module("opencl/state.so")["axpy"], on_device(ones)
        ours, theirs, handled = empty(8, device="opencl"), empty(8, device="opencl"), []
        signal.signal(signal.SIGALRM, lambda *_: handled.append(axpy(1.0, ones, theirs, theirs)))
        def count_down(*event):
            global left
            left -= 1
            if left == 0:
                signal.raise_signal(signal.SIGALRM)
        axpy(0.0, one, ours, ours)
        total = 0
        for moment in range(1, 40):
            for _ in range(3):  # the second call is recorded, and the third repeated
                left = moment
                sys.setprofile(count_down)
                axpy(float(moment), one, ours, ours)
                sys.setprofile(None)
                total += moment
        assert len(handled) > 40
        assert (ours.numpy()[0], theirs.numpy()[0]) == (total, len(handled))
    """)


def test_launches_cannot_queue_without_limit(check):
    check("""
        from pyrtmod.devices.opencl import queue
        axpy, x, waits = load_module("opencl/state.so")["axpy"], on_device(ones), []
        queue.MAX_BYTES_AHEAD, wait = 100 * queue.BYTES_PER_COMMAND, queue.Queue.wait
        queue.Queue.wait = lambda self: waits.append(wait(self))
        for _ in range(1050):
            axpy(0.0, x, x, x)
        assert len(waits) == 10
    """)


def test_threads_share_a_model(check):
    check("""
        from concurrent.futures import ThreadPoolExecutor
        forward = load_module("opencl/mlp.so")["forward"]
        inputs = np.random.default_rng(0).normal(size=(300, 2, 16)).astype("float32")
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda x: forward(x).numpy(), inputs))
        assert np.array_equal(results, [forward(x).numpy() for x in inputs])
    """)


def test_ten_thousand_runs_leak_nothing(check):
    """PoCL's device memory is this process's own."""
    check("""
        from support import assert_flat
        forward, x = load_module("opencl/mlp.so")["forward"], np.ones((8, 16), "float32")
        assert_flat(lambda: forward(x).numpy(), 10000)
        reverse, row = load_module("opencl/state.so")["twice_reversed"], np.ones(4096, "float32")
        assert_flat(lambda: reverse(on_device(row), row), 1000)
        assert_flat(lambda: load_module("opencl/state.so")["axpy"](0.0, ones, ones, ones.copy()), 10)
    """)


def test_signal_handlers_stay_as_they_were(check):
    check("""
        import signal
        seen = []
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, lambda number, frame: seen.append(number))
        load_module("opencl/features.so")["branch"](ones).numpy()
        signal.raise_signal(signal.SIGUSR1), signal.raise_signal(signal.SIGTERM)
        assert seen == [signal.SIGUSR1, signal.SIGTERM]
    """)


def test_a_result_outlives_its_model(check):
    check("""
        with load_module("opencl/features.so") as model:
            branch = model["branch"]
            result = branch(ones)
        with raises(pyrtmod.ClosedError):
            branch(ones)
        with raises(pyrtmod.ClosedError):
            branch(tensor(ones, device="opencl:1"))
        del model, branch
        gc.collect()
        assert result.numpy().tolist() == [2] * 8
    """)


def test_forks_pickles_and_workers(check):
    check("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        branch = pickle.loads(pickle.dumps(load_module("opencl/features.so")["branch"]))
        axpy = load_module("opencl/state.so")["axpy"]
        def in_fork(action):
            if not (pid := os.fork()):
                try:
                    action()
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(pid, 0)[1] == 0
        in_fork(lambda: branch(ones).numpy())  # loading alone has not used OpenCL
        kept = [branch(ones)]
        axpy(1.0, *kept * 3)
        def use_it():
            for use in (kept[0].numpy, lambda: axpy(1.0, *kept * 3), lambda: empty(1, device="opencl:1")):
                with raises(CallError, match="forked after its first use"):
                    use()
            kept.clear()
        in_fork(use_it)
        assert kept[0].numpy().tolist() == [4] * 8
        with load_module("opencl/features.so", isolated=True) as model:
            assert model["branch"](ones).numpy().tolist() == [2] * 8
            assert model["branch"](kept[0]).numpy().tolist() == [8] * 8
    """)


def test_without_a_driver_a_library_still_loads(check, tmp_path):
    code = """
        forward = load_module("opencl/mlp.so")["forward"]
        assert not pyrtmod.inspect_library("opencl/mlp.so").problems
        from pyrtmod.devices.opencl import api
        name, api.LIBRARY = api.LIBRARY, "NoSuchOpenCL"
        with raises(NotFoundError, match="the OpenCL library was not found"):
            forward(ones)
        api.LIBRARY = name
        with raises(NotFoundError, match="no device opencl:0; install your device's OpenCL driver"):
            forward(ones)
    """
    check(code, env={"OCL_ICD_VENDORS": tmp_path})


def changed(folder, path, old, new):
    content = (folder / "opencl" / "state.so").read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new))
    return path


def test_a_failed_build_has_the_drivers_log(folder, check, tmp_path):
    code = """
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # PoCL also prints
        with raises(CallError, match="(?s)opencl:0 cannot build axpy_kernel.*undeclared.*'snail'"):
            load_module(path)["axpy"](1.0, ones, ones, ones)
    """
    check(code, path=changed(folder, tmp_path / "bad.so", b"(scale *", b"(snail *"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"\2\0\0\0\0\0\0\0cl", b"\2\0\0\0\0\0\0\0xx", "format 'xx'"),
        (b"// Function: axpy", b"// Function: axpz", "no source for axpy_kernel"),
        (b"threadIdx.x", b"threadIdx.w", "uses threadIdx.w"),
        (b"__global float* restrict a_ptr", b"image2d_array_t          a_ptr", "image2d_array_t"),
        (b"\6\0\0\0\0\0\0\0opencl", b"\6\0\0\0\0\0\0\0vulkan", "device code that pyrtmod cannot"),
    ],
)
def test_other_device_code_is_refused(folder, tmp_path, old, new, words):
    with pytest.raises(pyrtmod.LoadError, match=words):
        pyrtmod.load_module(changed(folder, tmp_path / "bad.so", old, new))


def test_a_loader_of_the_users_wins(folder, tmp_path):
    own = pyrtmod.Module()
    pyrtmod.register_func("runtime.module.loadbinary_opencl", lambda stream: own)
    path = shutil.copy(folder / "opencl" / "state.so", tmp_path)
    assert pyrtmod.load_module(path).imported_modules == [own]


def test_built_programs_are_cached(check):
    code = """
        from pyrtmod.devices.opencl.driver import driver_of
        api, made = driver_of(0).queue.api, []
        create = api.create
        api.create = lambda name, *rest: (made.append(name), create(name, *rest))[1]
        load_module("opencl/state.so")["axpy"](2.0, ones, ones, out := ones.copy())
        print(out[0], *(name for name in made if "Program" in name))
    """
    assert [check(code), check(code)] == [f"3.0 clCreateProgramWith{w}" for w in ("Source", "Binary")]
    (record,) = Path(os.environ["PYRTMOD_CACHE_DIR"]).glob("*/*.json")
    digest, binary = json.loads(record.read_text())
    record.write_text(json.dumps([digest, binary[:100]]))
    assert check(code) == "3.0 clCreateProgramWithSource"
    assert check(code, env={"PYRTMOD_CACHE_DIR": record}) == "3.0 clCreateProgramWithSource"
    assert check(code, env={"POCL_DEVICES": "basic"}) == "3.0 clCreateProgramWithSource"
