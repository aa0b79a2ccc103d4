import ctypes
import gc
import weakref

import numpy as np
import pytest

import pyrtmod
from support import WINDOWS, is_mapped

# Not `basics`, which can start a thread and so is always pinned.
KEEPS_A_CALLBACK = """
static int (*kept)(int);
void store(int (*f)(int)) { kept = f; }
int fire(int v) { return kept(v); }
"""


def explode(*arguments):
    raise KeyError("from the callback")


def test_qsort():
    qsort = pyrtmod.load_module("msvcrt" if WINDOWS else "c").declare(
        "void qsort(void *base, size_t n, size_t size, int (*compare)(const int *, const int *));"
    )
    values = np.array([3, 1, 2, 0], "int32")
    qsort(values, 4, 4, lambda a, b: a[0] - b[0])
    assert values.tolist() == [0, 1, 2, 3]
    calls = []
    with pytest.raises(KeyError, match="from the callback"):
        qsort(values, 4, 4, lambda a, b: explode(calls.append(1)))
    assert calls == [1]


@pytest.mark.glibc
def test_a_stored_callback_lives_as_long_as_the_module(cc):
    path = cc(KEEPS_A_CALLBACK)
    module = pyrtmod.load_module(path)
    fire = module.declare("int fire(int)")

    def callback(value, keeps_a_cycle=module):
        return 10 // value

    alive = weakref.ref(callback)
    module.declare("void store(int (*)(int))")(callback)
    del callback
    gc.collect()
    assert fire(5) == 2
    with pytest.raises(ZeroDivisionError):
        fire(0)
    del module, fire
    for _ in range(3):
        gc.collect()
    assert alive() is None and not is_mapped(path)


def test_a_callback_on_the_librarys_own_thread(basics):
    apply = basics.declare("int apply_on_thread(int (*)(int), int)")
    assert apply(lambda value: value + 1, 1) == 2
    with pytest.raises(KeyError):
        apply(explode, 1)


def test_modules_of_one_file_share_its_callbacks(basics):
    fire = pyrtmod.load_module(basics.library.path).declare("int fire(int)")
    basics.declare("void store(int (*)(int))")(explode)
    with pytest.raises(KeyError):
        fire(1)


def test_results_are_checked(basics):
    apply = basics.declare("int apply(int (*)(int), int)")
    with pytest.raises(TypeError, match="callback's result"):
        apply(lambda value: None, 1)
    with pytest.raises(OverflowError):
        apply(lambda value: 1 << 40, 1)
    with pytest.raises(TypeError, match="expected a callable"):
        apply(b"code", 1)


def test_nested_calls_and_ctypes_callbacks(basics):
    apply = basics.declare("int apply(int (*)(int), int)")

    def recovering(value):
        with pytest.raises(KeyError):
            apply(explode, value)
        return apply(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs), value)

    assert apply(recovering, -4) == 4


def test_the_user_chooses_what_c_gets_when_a_callback_raises(basics):
    store, fire = basics.declare("void store(int (*)(int))"), basics.declare("int fire(int)")
    unguarded_fire = ctypes.CDLL(basics.library.path).fire

    class Divider:
        @pyrtmod.callback(on_error=-3)
        def divide(self, value):
            return 10 // value

    assert Divider().divide(5) == 2 and Divider.divide.__name__ == "divide"
    wrappers = [pyrtmod.callback(explode, on_error=value) for value in (-1, -2)]
    for function, expected in zip([explode, *wrappers, Divider().divide], range(4), strict=True):
        store(function)
        assert unguarded_fire(0) == -expected
        with pytest.raises((KeyError, ZeroDivisionError)):
            fire(0)
    assert fire(2) == 5


def test_on_error_is_checked_when_it_is_passed(basics):
    store = basics.declare("void store(int (*)(int))")
    for value, error in ((None, TypeError), ("1", TypeError), (1 << 40, OverflowError)):
        with pytest.raises(error, match=r"store\(\) argument 1.*on_error \(int\)"):
            store(pyrtmod.callback(explode, on_error=value))
    with pytest.raises(TypeError, match="returns void"):
        basics.declare("void store(void (*)(int))")(pyrtmod.callback(explode, on_error=1))
    with pytest.raises(TypeError, match="must be callable"):
        pyrtmod.callback(1, on_error=1)


class Doubler:
    def double(self, value):
        return 2 * value

    __call__ = double


class Slotted:
    __slots__ = ("witness",)
    double = __call__ = Doubler.double


def doubling_function():
    return lambda value: 2 * value


def with_witness():
    owner = Slotted()
    owner.witness = Doubler()
    return owner


@pytest.fixture
def hand_on(cc):
    """Gives a callback to a plugin, which stores it in a dependency, and closes the plugin."""
    core = cc("int (*stored)(int); int fire(int value) { return stored(value); }")
    plugin = cc("extern int (*stored)(int); void start(int (*f)(int)) { stored = f; }", core)
    dependency = ctypes.CDLL(str(core))

    def hand_on(function):
        with pyrtmod.load_module(plugin) as module:
            module.declare("void start(int (*)(int))")(function)
        del module, function
        for _ in range(3):
            gc.collect()
        assert not is_mapped(plugin)
        return dependency

    return hand_on


@pytest.mark.glibc
@pytest.mark.parametrize(
    ("make", "as_callback"),
    [
        (doubling_function, lambda owner: owner),
        (doubling_function, lambda owner: pyrtmod.callback(owner, on_error=1)),
        (Doubler, lambda owner: owner),
        (Doubler, lambda owner: owner.double),
        (with_witness, lambda owner: owner),
        (with_witness, lambda owner: owner.double),
        (lambda: type("Table", (dict,), {})({21: 42}), lambda owner: owner.get),
        (lambda: ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(Doubler()), lambda owner: owner),
    ],
)
def test_a_callback_outlives_its_library_while_the_user_keeps_it(hand_on, make, as_callback):
    owner = make()
    dependency = hand_on(as_callback(owner))
    others = [ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs) for _ in range(50)]
    assert dependency.fire(21) == 42, others  # those would have taken a freed thunk's place
    alive = weakref.ref(getattr(owner, "witness", owner))
    del owner
    for _ in range(3):
        gc.collect()
    assert alive() is None


@pytest.mark.linux
@pytest.mark.parametrize("kept_by", ["a pin", "another module", "ctypes"])
def test_a_callback_in_a_cycle_with_its_module_lasts_while_the_library_does(cc, kept_by):
    path = cc(KEEPS_A_CALLBACK)

    def register():
        module, factors = pyrtmod.load_module(path), pyrtmod.tensor(bytes([2] * 100_000))
        module.declare("void store(int (*)(int))")(lambda n: n * int(factors.numpy()[0]) if module else 0)
        if kept_by == "a pin":
            module.declare("void *fire(int)")(0)

    holder = {"a pin": str, "another module": pyrtmod.load_module, "ctypes": ctypes.CDLL}[kept_by](str(path))
    register()
    for _ in range(4):
        gc.collect()
    # These would take the place of a thunk or a tensor that was freed.
    others = [(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs), pyrtmod.empty(100_000, "uint8")) for _ in range(50)]
    assert ctypes.CDLL(str(path)).fire(21) == 42, (holder, others)


@pytest.mark.linux
def test_such_a_callback_lasts_if_ctypes_opens_the_library_later(cc):
    path = cc(KEEPS_A_CALLBACK)

    def register():
        module = pyrtmod.load_module(path)
        module.declare("void store(int (*)(int))")(lambda n: 2 * n if module else 0)
        return ctypes.CDLL(str(path))

    plain = register()
    for _ in range(4):
        gc.collect()
    others = [ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs) for _ in range(50)]
    assert plain.fire(21) == 42, others


@pytest.mark.linux
@pytest.mark.stress
def test_thunks_do_not_pile_up(hand_on):
    def thunks():
        for _ in range(3):  # one sees that the function is gone, one runs the entry point's finalizer, one frees it
            gc.collect()
        return sum(type(item).__name__ == "EntryPoint" for item in gc.get_objects())  # one each

    function = doubling_function()
    for _ in range(3):
        assert hand_on(function).fire(1) == 2
        hand_on(doubling_function())
    before = thunks()
    for _ in range(3):
        hand_on(function)
        hand_on(doubling_function())
    assert thunks() == before
    del function
    assert thunks() == before - 1
