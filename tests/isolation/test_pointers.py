"""The same lines of a program in process, in a worker, and through generated bindings."""

import ctypes
import gc
import importlib
import inspect
import pickle
import shutil
import sys

import numpy as np
import pytest

import pyrtmod
from pyrtmod.cli.main import main
from support import FIXTURES, build, child

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
HEADER = FIXTURES / "c" / "scene.h"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build["compile_library"](HEADER.with_suffix(".c"), tmp_path_factory.mktemp("scene") / "libscene.so")


@pytest.fixture(scope="module", params=["in process", "isolated", "bindings"])
def loaded(request, path, tmp_path_factory):
    """The module, and its C names."""
    folder = tmp_path_factory.mktemp("loaded")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYRTMOD_CACHE_DIR", str(folder))
        own = shutil.copy(path, folder)
        if request.param == "bindings":
            assert main(["bind", own, str(HEADER), "-o", str(folder / "scene_c.py")]) == 0
            patch.syspath_prepend(folder)
            names = importlib.import_module("scene_c")
            module = sys.modules.pop("scene_c").__pyrtmod__
        else:
            module = pyrtmod.load_module(own, header=HEADER, isolated=request.param == "isolated")
            names = module.c
    with module:
        yield module, names


@pytest.fixture
def module(loaded):
    return loaded[0]


@pytest.fixture
def c(loaded):
    return loaded[1]


@pytest.fixture(params=["pointer", "handle"])
def scene(request, module, c):
    pointer = c.scene_new()
    with module.own(pointer, release="scene_free") as handle:
        yield pointer if request.param == "pointer" else handle


@pytest.fixture
def remote(path):
    with pyrtmod.load_module(path, header=HEADER, isolated=True) as module:
        yield module


def test_fields(c, scene):
    scene.width, scene.rate.den, scene.pixels[1], scene.title = 352, 2, 9, "né"
    assert (scene.width, c.scene_area(scene), list(scene.pixels), len(scene.pixels)) == (352, 704, [0, 9, 0, 0], 4)
    assert scene.title == "né".encode() == bytes(scene.title) and scene.title.decode() == "né"
    scene.rate, scene[0].value = (1, 3), 7
    assert (c.scene_area(scene), scene[0].value, c.ratio_twice(scene.rate).num) == (1056, 7, 2)
    scene.rate = c.ratio(1, 4)
    assert (scene.next, scene.user, scene.scale(5), scene.rate.den) == (None, None, 15, 4)
    scene.next = scene.user = scene
    assert scene.next.next.width == 352 and c.scene_area(scene.user) == 1408
    scene.next = scene.user = None
    with pytest.raises(AttributeError, match="did you mean 'width'"):
        scene.widht = 1
    with pytest.raises(AttributeError, match="no field 'height'"):
        _ = scene.height
    with pytest.raises(OverflowError, match="width"):
        scene.width = 1 << 40


def test_fields_with_the_names_of_a_handles_attributes(module, c):
    with module.own(pointer := c.scene_new(), release="scene_free") as handle:
        pointer.value, pointer.closed = 5, 6
        assert (pointer.closed, handle[0].closed, handle.closed) == (6, 6, False)
        assert pointer.value == handle.value.value == 5 and handle.value == pointer


def test_equality_and_arithmetic(module, c, scene):
    first, again = c.pixels_of(scene), c.pixels_of(scene)
    assert first == again != first + 1 and {first: 1}[again] == 1 and first < first + 1
    assert (int(first + 3) - int(first), (first + 3) - first) == (3, 3)
    (first + 2)[0] = 200
    assert first[:4] == [0, 0, 200, 0] and module.cast("int8_t *", first)[2] == -56
    with pytest.raises(OverflowError):
        first[0] = 300
    with pytest.raises(TypeError, match="const"):
        module.cast("const uint8_t *", first)[0] = 1
    with pytest.raises(TypeError, match=r"expected const (struct )?scene \*"):
        c.scene_area(first)
    assert (module.cast("uint8_t", 300), module.cast("uintptr_t", first)) == (44, int(first))


def test_a_function_pointer_equals_its_function(c, scene):
    scene.scale = c.negated
    assert scene.scale == c.negated == scene.scale and scene.scale != c.triple


def test_text_and_binary_data(c):
    data = c.blob(size := ctypes.c_int())
    assert (data[: size.value], bytes(data)) == (b"a\0b", b"a")
    text = c.text_new()
    assert (text, c.is_the_text(text), c.is_the_text(bytes(text))) == (b"text", 1, 0)
    assert type(pickle.loads(pickle.dumps(text))) is bytes


def test_ownership_of_out_parameters(module, c):
    before = c.scenes_alive()
    c.opaque_open(opaque := module.type("opaque *")())
    c.scene_open(untyped := ctypes.c_void_p())
    with (
        module.own(opaque, release=c.opaque_close),
        module.own(module.cast("scene *", untyped), release="scene_free") as scene,
    ):
        scene.width = 3
        assert (scene.width, c.scenes_alive()) == (3, before + 2)
    assert c.scenes_alive() == before
    with pytest.raises(pyrtmod.ClosedError):
        _ = scene.width
    pointer = module.own(c.scene_new(), release="scene_free").detach()
    gc.collect()
    assert c.scenes_alive() == before + 1
    module.own(pointer, release="scene_free").close()


def test_a_pointer_that_c_changes(c):
    c.scene_free(pointer := c.scene_new())
    assert not pointer and int(pointer) == 0


def test_variables(c, scene):
    c.current, c.default_rate.den = scene, 30
    c.current.width = 8
    assert (scene.width, c.ratio_twice(c.default_rate).den) == (8, 30)
    c.current = None
    assert c.current is None


def test_what_a_c_programmer_would_write(c, scene):
    assert (c.total([1, 2, 3], 3), c.ratio_twice((2, 5)).num, c.ratio_twice({"num": 4}).num) == (6, 4, 8)
    assert (c.checksum("ab", 2), c.apply(c.triple, 2), c.apply(scene.scale, 3)) == (195, 6, 9)
    scene.width, scene.title = 4, "name"
    span = c.span_of(scene)
    assert span.start == b"name" and c.span_size(span) == 4


def test_a_list_of_strings_lives_as_long_as_the_list(c):
    c.keep_arguments(arguments := ["first" * 9, "second"])
    for number in range(50):
        c.scan(str(number) * 45, "")
    assert [c.kept_argument(index) for index in range(3)] == [*map(str.encode, arguments), None]


def test_formats(c):
    out = bytearray(32)
    size = c.print(out, 32, "%.1f %s %s %ld %u", 1, "a", bytearray(b"b"), -1, ctypes.c_uint(7))
    assert out[:size] == b"1.0 a b -1 7"
    number, reals = ctypes.c_int(), np.zeros(1)
    assert c.scan("4 2.5 word", "%d %lf %31s", ctypes.byref(number), reals, out) == 3
    assert (number.value, reals[0], out[:5]) == (4, 2.5, b"word\0")


def test_checks(module, c):
    for call, error, message in (
        (lambda: c.scene_area(None), ValueError, "argument 1.* must not be NULL"),
        (lambda: c.checksum(b"hi", 3000), ValueError, "argument 1.* room for 2 bytes"),
        (lambda: c.print(bytearray(9), 9, "%s", 5), TypeError, "argument 4 \\(%s\\)"),
        (lambda: c.print(bytearray(9), 9, "%d"), TypeError, "asks for 1 argument"),
        (lambda: c.scan("1", "%lf", ctypes.byref(ctypes.c_int())), TypeError, "double, not int"),
        (lambda: c.scan("1", "%9s", bytearray(4)), ValueError, "room for 4"),
    ):
        with pytest.raises(error, match=message):
            call()
    with module.declare("block_new", release="bytes_free")(4) as block:
        block.write(b"abcd")
        with pytest.raises(ValueError, match="has 4 bytes"):
            block.read(5)
    assert c.print(out := bytearray(9), 9, memoryview(b"abcdef")[:2]) == 2 and out[:3] == b"ab\0"


def test_errno_and_errcheck(c):
    assert (c.fail_with(13), ctypes.get_errno(), c.fail_with(2), ctypes.get_errno()) == (-1, 13, -1, 2)
    c.fail_with.errcheck = lambda result, function, arguments: (result, ctypes.get_errno(), arguments)
    assert c.fail_with(5) == (-1, 5, (5,))
    del c.fail_with.errcheck
    with pytest.raises(TypeError, match="disagrees"):
        c.fail_with.argtypes = [ctypes.c_double]


def test_inline_functions(c, scene):
    scene.title = "four"
    assert (c.scene_grow(scene), scene.width, c.title_length(scene), c.ratio_inverse((1, 2)).num) == (1, 1, 4, 2)
    assert (c.apply(c.negated, 3), list(c.primes), c.NEXT_ID + 1 == c.next_id()) == (-3, [2, 3, 5], True)
    scene.scale = c.negated
    assert scene.scale(4) == -4
    with pytest.raises(ValueError, match="NULL"):
        c.scene_grow(None)


def test_macros_on_the_librarys_memory(module, c, scene):
    c.current, alive = scene, c.ALIVE
    c.CURRENT_WIDTH, c.SCENE_RATE(scene).den = 6, 2
    assert (c.SCENE_WIDTH(scene), c.CURRENT_WIDTH, c.scene_area(scene)) == (6, 6, 12)
    c.current = None
    c.OPEN(opaque := module.type("opaque *")())
    assert alive + 1 == c.ALIVE
    c.opaque_close(opaque)
    for ratios in (c.NEW(c.ratio, 2), c.NEW("ratio", 2), module.cast("ratio *", c.NEW_BYTES(16))):
        ratios[0], ratios[1] = c.RATIO_INIT, c.RATIO_OF(3)
        assert (ratios.den, ratios[1].num) == (50, 3)
        c.bytes_free(ratios)


def test_macros_on_pythons_objects(module, c):
    c.SWAP(a := ctypes.c_int(1), b := ctypes.c_int(2))
    c.FILL(values := np.zeros(3, "int32"))
    assert (a.value, b.value, values.tolist(), c.SUM(values), c.SUM([1, 2])) == (2, 1, [7, 7, 0], 14, 3)
    twice = c.TWICE(c.ratio(c.RATIO_INIT))
    assert isinstance(twice, c.ratio) and (twice.num, c.ratio_twice(c.RATIO_OF(4)).num) == (2, 8)
    assert (c.NAME_OF("x"), c.POINTER_TO("ratio"), c.fail_with(9), c.LAST_ERROR) == (
        b"x", module.type("ratio *"), -1, 9
    )  # fmt: skip
    ctypes.set_errno(0)
    assert c.LAST_ERROR == 0 and "(a, b, /)" in str(inspect.signature(c.SWAP))
    with pytest.raises((IndexError, ValueError)):
        c.FILL(np.zeros(1, "int32"))
    with pytest.raises(TypeError, match="takes 2 arguments"):
        c.SWAP(a)


def test_translated_code_in_a_pickle(c, tmp_path):
    (stored := tmp_path / "stored").write_bytes(pickle.dumps((c.negated, c.SUM)))
    code = "import pickle; negated, total = pickle.loads(open(stored, 'rb').read()); print(negated(total([1, 2])))"
    assert child(code, stored=stored) == "-3"


def test_what_a_worker_could_not_keep_or_show_is_refused(remote):
    c, scene = remote.c, remote.c.scene_new()
    for call, message in (
        (lambda: setattr(scene, "user", bytearray(4)), "cannot keep"),
        (lambda: setattr(scene, "user", c.ratio()), "cannot keep"),
        (lambda: setattr(scene, "scale", abs), "callback cannot cross"),
        (lambda: remote.cast("int *", (ctypes.c_int * 2)()), "cannot keep"),
        (lambda: remote.own(int(scene), release="scene_free"), "raw address"),
        (lambda: c.scene_area(int(scene)), "raw address"),
        (lambda: c.scene_area(c.scene()), "holds pointers"),
        (lambda: c.scene_open(remote.type("scene *")()), "pass a c_void_p"),
        (lambda: pyrtmod.view(c.pixels_of(scene), 4), "isolated"),
        (lambda: list(scene), "only an array"),
    ):
        with pytest.raises(TypeError, match=message):
            call()
    assert (scene.user, scene.scale(1)) == (None, 3)


def test_a_wild_pointer_ends_only_the_worker(remote):
    text, scene, start = remote.c.text_new(), remote.c.scene_new(), remote.c.RATIO_INIT
    with pytest.raises(pyrtmod.WorkerCrashedError):
        _ = remote.cast("scene *", 8192).width
    with pytest.raises(pyrtmod.ClosedError):
        _ = scene.width
    assert (remote.c.is_the_text(text), remote.c.apply(remote.c.triple, 1)) == (0, 3)
    assert remote.c.ratio_twice(start).den == 50
