"""C++ libraries that link libtvm_ffi. Each test has its own process: the runtime never unloads."""

import shutil

import pytest
from tvm_builds import WITHOUT_TORCH, built_with_tvm_ffi

import pyrtmod
from support import child, need

pytestmark = [pytest.mark.linux, pytest.mark.peers]
PRELUDE = f"""
    {WITHOUT_TORCH}
    import numpy as np, pytest, threading, weakref
    from pyrtmod import get_global_func as get, register_func
    from support import assert_flat, is_mapped
"""


@pytest.fixture(scope="module")
def wheel():
    return need("tvm_ffi")


@pytest.fixture(scope="module")
def libraries(wheel):
    flags = "-fno-gnu-unique", "-fvisibility=hidden"
    return {
        "objects": built_with_tvm_ffi(wheel, "objects.cc", *flags),
        "registering": built_with_tvm_ffi(wheel, "objects.cc", "-DREGISTER", *flags),
        "testing": wheel / "lib" / "libtvm_ffi_testing.so",
    }


@pytest.fixture
def check(libraries):
    return lambda code, **values: child(PRELUDE + code, **libraries, **values)


@pytest.mark.parametrize("when", ["before", "after", "never"])
def test_values_errors_and_exit(check, when):
    code = """
    if when == "before":
        import tvm_ffi
    pyrtmod.load_module(testing)
    mod = pyrtmod.load_module(objects)
    if when == "after":
        import tvm_ffi
    echo, apply = get("testing.echo"), get("testing.apply")
    assert mod["greet"]("") == "hello, " and mod["greet"]("a\\0long name") == "hello, a\\0long name"
    assert mod["greet"].__doc__ == "Greets someone by name."
    assert mod["shape_of"](np.zeros((2, 3))) == (2, 3) and mod["volume"]([2, 3]) == 6
    assert apply(mod["adder"](1), 2) == 3 and apply(lambda *a: {"got": a}, 1, "x" * 9) == {"got": (1, "x" * 9)}
    assert echo(len) is len and echo([marker := object()])[0] is marker
    assert get("testing.schema_id_list_int")([1, 2]) == (1, 2)
    opaque = get("testing.make_unregistered_object")()
    assert echo(opaque) == opaque and "Unregistered" in opaque.type_key

    with pytest.raises(IndexError, match="boom") as caught:
        get("testing.test_raise_error")("IndexError", "boom")
    assert "testing" in caught.value.native_backtrace
    error = KeyError("mine")
    def fail():
        raise error
    for route in (apply, mod["on_thread"], lambda f: apply(lambda: apply(f))):
        with pytest.raises(KeyError) as caught:
            route(fail)
        assert caught.value is error
    assert mod["recover"](fail) == "KeyError: 'mine'"

    alive_at_exit = mod["arange"](3), np.from_dlpack(mod["arange"](3)), mod["adder"](1), opaque
    mod["keep"]([lambda: 1, np.zeros(3), object()])
    print(any(name.startswith("tvm_ffi") for name in sys.modules))
    """
    assert check(code, when=when) == str(when != "never")


def test_tensors_and_their_lifetimes(check):
    code = """
    pyrtmod.load_module(testing)
    mod, values = pyrtmod.load_module(objects), np.arange(9, dtype="float32")
    nested = get("testing.make_nested_map_with_tensor")(values, values[1:])
    assert nested["map"]["t"].data_ptr == nested["array"][1].data_ptr - 4 == values.ctypes.data
    assert get("testing.make_list_with_tensor")(values, 5)[1] == 5
    assert get("testing.make_dict_with_tensor")(values)["value"] == 42
    mod["double_in_place"](values[::4])
    assert values[[3, 4, 8]].tolist() == [3, 8, 16]

    assert repr(mod["allocate_like"](values)) == "<Tensor float32[9]>"
    assert np.asarray(mod["pass_view"](np.ones(1 << 23), lambda x: [x.numpy()[1:]])[0]).all()

    released, lent = [], np.full(3, 2.0)
    weakref.finalize(lent, lambda: released.append(threading.current_thread().name))
    mod["keep"](lent)
    del lent
    gc.collect()
    assert np.asarray(mod["kept"]()).sum() == 6 and not released
    mod["drop_on_thread"]()
    assert released == ["MainThread"]

    result, adder = mod["arange"](4), mod["adder"](1)
    mod["arange"](2)
    assert mod["live_tensors"]() == 1
    mod.close()
    assert np.asarray(result).tolist() == [0, 1, 2, 3] and adder(1) == 2
    del result, adder
    print(is_mapped(objects))
    """
    assert check(code) == "False"


def test_an_object_from_the_librarys_own_thread_keeps_it_mapped(check):
    code = """
    register_func("store", (stored := []).append)
    with pyrtmod.load_module(objects) as mod:
        mod["publish_on_thread"]("store")
    print(stored[0](1))
    """
    assert check(code) == "2"


def test_the_two_registries(check):
    code = """
    register_func("early", lambda x: x + 1)
    register_func("objects.greet", lambda name: "from Python")  # the library registers this too
    register_func("vm.builtin.mine", len)
    register_func("tvm.contrib.sort.sort", len)  # and so does importing TVM
    mod = pyrtmod.load_module(registering)
    call = mod["call_global"]
    register_func("late", lambda x: x + 2)
    assert (call("early", 1), call("late", 1), call("objects.greet", "you")) == (2, 3, "hello, you")
    register_func("late", abs, override=True)
    assert call("late", -1) == 1 and get("objects.greet")("you") == "from Python"
    for name in ("late", "objects.greet"):
        pyrtmod.remove_global_func(name)
    for name in ("late", "vm.builtin.mine", "vm.builtin.copy"):
        with pytest.raises(ValueError, match="not found"):
            call(name, 1)
    mod.close()
    assert get("objects.greet")("me") == "hello, me" and is_mapped(registering)
    assert "objects.greet" in pyrtmod.list_global_func_names()
    import tvm
    tvm.register_global_func("vm.builtin.only_in_tvm", lambda: 1)
    print(get("vm.builtin.only_in_tvm", allow_missing=True))
    """
    assert check(code) == "None"


def test_nested_values_echo_as_in_tvm_ffi(check):
    code = """
    import random, tvm_ffi
    pyrtmod.load_module(testing)
    rng = random.Random(6)
    def value(depth):
        size = rng.choice([0, 1, 7, 8, 30])
        makers = [
            lambda: rng.choice([None, True, False, rng.random(), rng.randrange(-1 << 63, 1 << 63)]),
            lambda: "".join(rng.choices("aé字", k=size)),
            lambda: rng.randbytes(size),
            lambda: [value(depth - 1) for _ in range(size % 9)],
            lambda: {rng.choice([n, "k" * n]): value(depth - 1) for n in range(size % 9)},
        ]
        return rng.choice(makers if depth else makers[:3])()
    def plain(x):
        if hasattr(x, "items"):
            return {plain(k)[1]: plain(v) for k, v in x.items()}
        if isinstance(x, (tuple, tvm_ffi.Array)):
            return [plain(item) for item in x]
        return next(k for k in (bool, int, float, str, bytes, type(None)) if isinstance(x, k)), x
    ours, theirs = get("testing.echo"), tvm_ffi.get_global_func("testing.echo")
    print(sum(plain(ours(v)) == plain(theirs(v)) for v in (value(3) for _ in range(500))))
    """
    assert check(code) == "500"


@pytest.mark.stress
def test_100_000_round_trips_stay_flat(check):
    code = """
    pyrtmod.load_module(testing)
    echo, apply, uses = (get(f"testing.{name}") for name in ("echo", "apply", "object_use_count"))
    held, values = get("testing.make_unregistered_object")(), np.zeros(4)
    def four_trips():
        echo([held, "a long string", {1: b"some long bytes"}])
        echo(values)
        apply(lambda x: x, held)
        with pytest.raises(ZeroDivisionError):
            apply(lambda: 1 / 0)
    before = uses(held), sys.getrefcount(values)
    assert_flat(four_trips, 25_000)
    print((uses(held), sys.getrefcount(values)) == before)
    """
    assert check(code) == "True"


@pytest.mark.stress
def test_10_000_loads_stay_flat(check):
    code = """
    def cycle():
        with pyrtmod.load_module(objects) as module:  # it can start threads, so it has to be closed
            module["arange"](1)
    assert_flat(cycle, 10_000)
    print(is_mapped(objects))
    """
    assert check(code) == "False"


def test_finding_the_runtime(libraries, wheel, tmp_path, cc):
    code = """
        sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
        try:
            print(pyrtmod.load_module(objects)["greet"]("you"))
        except pyrtmod.LoadError as error:
            print(error)
    """
    assert "pip install apache-tvm-ffi" in child(code, objects=libraries["objects"])
    shutil.copy(wheel / "lib" / "libtvm_ffi.so", tmp_path)
    assert child(code, {"PYRTMOD_LIBRARY_PATH": tmp_path}, objects=libraries["objects"]) == "hello, you"
    cc("void TVMFFIGetVersion(unsigned *v) { v[0] = 9; }", name="future/libtvm_ffi.so")
    message = child(code, {"PYRTMOD_LIBRARY_PATH": tmp_path / "future"}, objects=libraries["objects"])
    assert "version is 9.0.0" in message
    report = pyrtmod.inspect_library(libraries["objects"])
    assert (report.abi, report.problems, "greet" in report.functions) == ("ffi", [], True)


def test_isolated_objects_are_handles(libraries):
    with pyrtmod.load_module(libraries["objects"], isolated=True) as module:
        adder = module["adder"](1)
        module["keep"]({"f": adder, "t": module["arange"](2)})
        assert isinstance(adder, pyrtmod.Handle) and set(module["kept"]()) == {"f", "t"}
