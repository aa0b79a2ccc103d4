import ctypes
import functools
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyrtmod
from pyrtmod import CallError, DataType, Device, Module, load_module, register_func
from support import assert_flat, child, is_mapped

VALUES = [None, True, -(1 << 63), (1 << 63) - 1, 2.5, "", "né", b"a\0b", DataType("bfloat16"), Device(2, 1)]


def kind(path, own):
    return own if "ffi" in path.name else CallError


def test_detection_and_entry(kernels, kernels_path):
    assert pyrtmod.inspect_library(kernels_path).abi == kernels_path.stem[3:].split("_")[0]
    assert kernels(2, 3) == 5 and "vadd" in kernels and "memmove" not in kernels
    assert not [name for name in kernels.function_names() if name.startswith("_")]


@pytest.mark.parametrize("recipe", ["ffi_slots", "ffi_leaf", "packed_slots", "packed_leaf"])
def test_values_on_the_general_fast_and_bound_paths(lib, recipe):
    module = load_module(lib(recipe))
    for value in [*VALUES, np.float32(0.5), np.int8(3), np.dtype("bool")]:
        echo = load_module(module.library.path)["echo"]
        results = [echo(value), echo(value), echo(value), echo.bind(value)()]
        assert results == [str(value) if isinstance(value, np.dtype) else value] * 4
    assert module["echo"](ctypes.c_void_p(64)).value == 64
    add = module["add"]
    assert [add(n, 1) for n in range(4)] == [1, 2, 3, 4]
    with pytest.raises(OverflowError, match=r"add\(\) argument 2"):
        add(1, 1 << 63)
    for arguments in ((1,), (1, 2, 3), (1, 2.0)):
        with pytest.raises((TypeError, CallError), match="two ints"):
            add(*arguments)
    with pytest.raises(TypeError, match=r"argument 1.*not list"):
        add([1], 2)
    bound = add.bind(1, 2)
    module.close()
    for call in (lambda: add(1, 2), bound):
        with pytest.raises(pyrtmod.ClosedError):
            call()


def test_a_returned_argument_keeps_its_memory(kernels):
    echoed = [kernels["echo"](np.full(1000, float(n))) for n in range(4)]
    gc.collect()
    assert [np.asarray(tensor)[999] for tensor in echoed] == [0, 1, 2, 3]


def test_a_callbacks_array_outlives_the_call(kernels):
    register_func("test.callback", lambda: np.ones(1 << 23))
    assert np.asarray(kernels["forward"]()).all()


def test_errors_are_per_thread(kernels, kernels_path):
    def fail(number):
        with pytest.raises(kind(kernels_path, IndexError)) as caught:
            kernels["fail"]("IndexError", str(number))
        return str(caught.value)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(fail, range(400))) == list(map(str, range(400)))
    with pytest.raises(CallError, match="odd"):
        kernels["fail"]("SystemExit", "odd")
    with pytest.raises(CallError, match="without giving a reason"):
        kernels["fail_silently"]()


def test_workspaces(kernels):
    for size in (0, 1000, 32 << 10, (32 << 10) + 1, 5 << 20):
        assert kernels["workspace"](size) % 128 == 0
    with pytest.raises(MemoryError):
        kernels["workspace"](1 << 62)


def test_workspaces_have_the_alignment_that_was_asked_for(lib):
    workspace = load_module(lib("ffi_slots"), alignment=4096)["workspace"]
    assert [workspace(size) % 4096 for size in (8, 40_000)] == [0, 0]


def test_callbacks_look_in_imports_then_the_registry(kernels):
    forward = kernels["forward"]
    with pytest.raises(pyrtmod.NotFoundError, match=r"'test\.callback'.*register_func"):
        forward()
    register_func("test.callback", lambda value: value)
    assert [forward(value) for value in VALUES] == VALUES
    kernels.import_module(Module({"test.callback": kernels["add"]}))
    assert forward(1, 2) == 3


def test_a_callback_gets_views_that_expire(kernels):
    seen, values = [], np.zeros(3)

    @register_func("test.callback")
    def callback(tensor):
        seen.append(tensor)
        np.asarray(tensor)[:] = 7

    kernels["forward"](values)
    assert values.tolist() == [7] * 3 and seen[0].shape == (3,)
    with pytest.raises(pyrtmod.ClosedError, match="only during the callback"):
        np.asarray(seen[0])


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
def test_a_callbacks_own_exception_comes_back(kernels, error):
    @register_func("test.callback")
    def callback():
        raise error

    with pytest.raises(type(error)) as caught:
        kernels["forward"]()
    assert caught.value is error


@pytest.mark.unloads
def test_dropping_the_module_unmaps_at_once(kernels_path):
    module = load_module(kernels_path)
    assert [module["add"](1, 1) for _ in range(3)] == [2] * 3
    del module
    assert not is_mapped(kernels_path)


def test_parallel_regions(kernels, kernels_path):
    parallel = kernels["parallel"]
    assert parallel(5, -1, 0, 3) == 5
    assert parallel(3, -1, 2, 1) == 3
    for failing in (0, 2):  # the other tasks must not wait for it at the barrier
        with pytest.raises(kind(kernels_path, IndexError), match="a task failed"):
            parallel(3, failing, 0, 1)
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(lambda n: parallel(n % 3, -1, 1, 2), range(24)))


def test_the_pool_is_sized_and_reused(lib):
    code = """
        from pyrtmod.tvm import thread_pool as pool
        parallel = pyrtmod.load_module(path)["parallel"]
        try:
            print({parallel(0, -1, 0, 1) for _ in range(5)}, len(pool._workers) + 1)
        except ValueError as error:
            print(error)
    """
    path = lib("ffi_slots")
    assert child(code, {"PYRTMOD_NUM_THREADS": 3}, path=path) == "{3} 3"
    assert "must be from 1" in child(code, {"PYRTMOD_NUM_THREADS": "many"}, path=path)


@pytest.mark.linux
def test_the_pool_follows_cpu_affinity(lib):
    code = """
        os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
        print(pyrtmod.load_module(path)["parallel"](0, -1, 0, 1))
    """
    assert child(code, path=lib("ffi_slots")) == "1"


@pytest.mark.linux
def test_the_pool_keeps_off_the_callers_cpu(lib):
    code = """
        from pyrtmod.tvm import thread_pool as pool
        before = os.sched_getaffinity(0)
        pyrtmod.load_module(path)["parallel"](2, -1, 0, 1)
        (worker,) = pool._workers
        print(len(before - os.sched_getaffinity(worker._native_id)), os.sched_getaffinity(0) == before)
    """
    has_another_cpu = len(os.sched_getaffinity(0)) > 1
    assert child(code, path=lib("ffi_slots")) == f"{has_another_cpu:d} True"


@pytest.mark.linux
def test_a_result_does_not_linger_into_the_next_call(cc):
    path = cc("""
        int sometimes(long *a, int *c, int n, long *out, int *code) {
            static int calls;
            if (calls++ % 2) *out = *a, *code = *c;
            return 0;
        }
    """)
    sometimes = load_module(path, abi="packed")["sometimes"]
    for value in (7, 0.5):
        for call in (functools.partial(sometimes, value), sometimes.bind(value)):
            assert [call() for _ in range(8)] == [None, value] * 4


@pytest.mark.parametrize("recipe", ["ffi_slots", "ffi_leaf", "packed_leaf"])
def test_threads_never_share_a_calls_memory(lib, recipe):
    add = load_module(lib(recipe))["add"]
    with ThreadPoolExecutor(8) as threads:
        sums = threads.map(lambda base: [add(base, n) - n for n in range(2000)], range(8))
        assert list(map(set, sums)) == [{base} for base in range(8)]


@pytest.mark.linux
def test_an_unmarked_library_needs_abi(cc):
    path = cc("int f(long *a, int *c, int n, long *out, int *code) { *out = *a + 1; return *code = 0; }")
    with pytest.raises(TypeError, match='abi="packed"'):
        load_module(path)["f"](1)
    assert load_module(path, abi="packed")["f"](1) == 2


@pytest.mark.linux
def test_the_hybrid_of_0_21_is_refused(cc):
    with pytest.raises(pyrtmod.LoadError, match=r"TVM 0\.21"):
        load_module(cc('void *__tvm_ffi_library_ctx; const char __tvm_main__[] = "f"; void f(void) {}'))


@pytest.mark.glibc
def test_a_library_that_was_mapped_plainly_still_gets_its_services(lib):
    code = """
        import pytest
        plain = pyrtmod.DSOLibrary(path)
        with pytest.raises(KeyError) as caught:
            pyrtmod.load_module(path)["fail"]("KeyError", "reported")
        print(caught.value)
    """
    assert child(code, path=lib("ffi_symbols")) == "'reported'"


@pytest.mark.linux
@pytest.mark.stress
def test_100_000_calls_leave_memory_flat(kernels):
    register_func("test.callback", lambda tensor, text: text)
    values = np.zeros(65, "float32")[1:]

    def four_calls():
        kernels["vadd"](values, values, values)
        kernels["forward"](values, "text")
        for name, *arguments in (("workspace", 10_000, True), ("fail", "ValueError", "no")):
            with pytest.raises((ValueError, CallError)):
                kernels[name](*arguments)

    assert_flat(four_calls, 25_000)


def test_repeated_argument_types_take_the_fast_path(lib):
    module = load_module(lib("ffi_leaf"))
    tensor = pyrtmod.empty(16)

    def python_frames(function, *arguments):
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        function(*arguments)
        sys.setprofile(None)
        return events.count("call")

    for name, arguments in (("add", (1, 2)), ("same", (tensor, tensor.numpy()))):
        counts = [python_frames(module[name], *arguments) for _ in range(4)]
        assert counts[0] > 10 and counts[-1] == 1


def test_only_numpys_own_arrays_are_trusted_for_their_dtype(lib):
    class array(np.ndarray):
        dtype = "whatever its buffer holds"

    dtype, memory = load_module(lib("ffi_leaf"))["dtype"], pyrtmod.empty(4).numpy()
    given = [memory.view(kind).view(array) for kind in ["float32"] * 4 + ["int32"]]
    assert list(map(dtype, given)) == [232] * 4 + [32]
