import gc
import pickle
import weakref

import numpy as np
import pytest

import pyrtmod
from support import child, need

DTYPES = ["bool", "int8", "uint16", "int64", "float16", "float32", "complex64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_views_and_copies(dtype, shape):
    source = np.ones(shape, dtype)
    made = pyrtmod.tensor(source)
    assert (made.shape, made.dtype, made.data_ptr % 128) == (shape, dtype, 0)
    for seen in (made.numpy(), np.asarray(made), np.from_dlpack(made)):
        assert seen.dtype == dtype and np.array_equal(seen, source)
        assert not seen.size or seen.ctypes.data == made.data_ptr
    assert np.array_equal(pickle.loads(pickle.dumps(made)), source)
    assert not np.asarray(pyrtmod.empty(shape, np.dtype(dtype))).any()


def test_pickles_are_written_as_version_2():
    restore, arguments = pyrtmod.tensor(bytearray(b"ab")).__reduce__()
    assert arguments == (2, (2,), "uint8", b"ab", pyrtmod.Device())
    assert restore(1, *arguments[1:-1]).numpy().tobytes() == b"ab"


def test_copy_from():
    values = np.arange(12.0).reshape(3, 4)
    made = pyrtmod.empty((4, 3), "float64")
    made.copy_from(values.T)
    assert np.array_equal(made, values.T)
    for target, source in [(np.s_[1:], np.s_[:-1]), (np.s_[:, ::-1], np.s_[:]), (np.s_[:, :2], np.s_[:, 1:3])]:
        expected = values.copy()
        expected[target] = values[source]
        pyrtmod.from_dlpack(values[target]).copy_from(values[source])
        assert np.array_equal(values, expected)
    with pytest.raises(ValueError, match=r"expected the shape \(4, 3\), not \(3, 4\)"):
        made.copy_from(values)
    with pytest.raises(TypeError, match="expected dtype float64, not float32"):
        made.copy_from(np.ones((4, 3), "float32"))
    with pytest.raises(ValueError, match="read-only"):
        pyrtmod.from_dlpack(b"ab").copy_from(b"cd")


def test_a_view_keeps_strides_and_protection():
    source = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    source.flags.writeable = False
    seen = pyrtmod.from_dlpack(source)
    for again in (np.asarray(seen), np.from_dlpack(seen)):
        assert np.array_equal(again, source) and np.shares_memory(again, source)
        assert not again.flags.writeable
    with pytest.raises(BufferError):
        seen.__dlpack__()
    assert np.array_equal(pickle.loads(pickle.dumps(seen)), source)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_capsules_are_consumed_once(version):
    source = np.arange(3.0)
    capsule = source.__dlpack__(max_version=version)
    assert pyrtmod.from_dlpack(capsule).data_ptr == source.ctypes.data
    with pytest.raises(ValueError, match="used already"):
        pyrtmod.from_dlpack(capsule)


@pytest.mark.parametrize("consume", [np.from_dlpack, lambda tensor: tensor.__dlpack__()])
def test_an_export_holds_the_tensor_until_dropped(consume):
    made = pyrtmod.empty(4)
    alive, consumer = weakref.ref(made), consume(made)
    del made
    gc.collect()
    assert alive() is not None
    del consumer
    gc.collect()
    assert alive() is None


def test_an_exception_survives_the_deleter():
    with pytest.raises(IndexError):
        np.from_dlpack(pyrtmod.empty(3))[99]


class OnDevice:
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        raise AssertionError("must not be exported")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pyrtmod.tensor(np.zeros(2, ">f4")), "byte order"),
        (lambda: pyrtmod.tensor(np.zeros(2, object)), "Python objects"),
        (lambda: pyrtmod.tensor(np.zeros(2, "M8[s]")), "datetime64"),
        (lambda: pyrtmod.tensor(OnDevice()), "not the CPU"),
        (lambda: pyrtmod.tensor([1]), "not list"),
        (lambda: pyrtmod.empty((-1, -1)), "negative"),
        (lambda: pyrtmod.empty((1 << 62, 8)), "too large"),
        (lambda: pyrtmod.empty(1.5), "sequence of ints"),
        (lambda: pyrtmod.empty(1, "flaot32"), "unknown dtype"),
        (lambda: pyrtmod.empty(1, "int4"), "whole bytes"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_without_numpy(lib):
    code = """
        import array
        sys.modules["numpy"] = None
        values = array.array("f", range(8))
        out = pyrtmod.empty(4)
        kernels = pyrtmod.load_module(path)
        kernels["vadd"](memoryview(values)[::2], memoryview(values)[::-2], out)
        kernels["copy"](out, memoryview(values)[1::2])
        print(values.tolist())
    """
    assert child(code, path=lib("ffi_leaf")) == "[0.0, 7.0, 2.0, 7.0, 4.0, 7.0, 6.0, 7.0]"


@pytest.mark.peers
def test_torch_and_bfloat16(lib):
    need("torch"), need("ml_dtypes")
    code = """
        import ml_dtypes, numpy as np, pytest, torch
        kernels = pyrtmod.load_module(path)
        a, out = torch.arange(6.0).reshape(2, 3), torch.zeros(3, 2)
        assert kernels["address"](a) == a.data_ptr()
        kernels["vadd"](a, a, out.T)
        assert torch.equal(out.T, 2 * a)
        pyrtmod.load_module(basics).declare("void fill(double *, long, double)")(b := a.double(), 6, 1.0)
        assert b.sum() == 6
        with pytest.raises(ValueError, match="argument 1.*detach"):
            kernels["address"](torch.ones(1, requires_grad=True))
        with pytest.raises(ValueError, match="resolve_neg"):
            kernels["address"](torch.tensor([2j]).conj().imag)
        half, copy = pyrtmod.empty(3, torch.bfloat16), np.zeros(3, ml_dtypes.bfloat16)
        kernels["copy"](torch.tensor([1, 2, 3], dtype=torch.bfloat16), half)
        kernels["copy"](half, copy[::-1])
        assert torch.from_dlpack(half).data_ptr() == half.data_ptr == np.asarray(half).ctypes.data
        for t in (half, pyrtmod.empty(3)):
            assert np.asarray(t, t.numpy().dtype, copy=False).ctypes.data == t.data_ptr
            with pytest.raises(ValueError, match="copy"):
                np.asarray(t, "float64", copy=False)
        print(copy.tolist(), kernels["dtype"](copy), kernels["echo"](torch.bfloat16))
        kept_until_exit = torch.from_dlpack(half)
    """
    assert child(code, path=lib("ffi_leaf"), basics=lib("basics")) == "[3.0, 2.0, 1.0] 416 bfloat16"
