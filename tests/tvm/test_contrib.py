"""tvm.contrib.cblas and random_fill, called as kernels call them."""

import itertools

import numpy as np
import pytest

from pyrtmod import get_global_func


def stored(matrices, transposed):
    return np.ascontiguousarray(matrices.swapaxes(-1, -2)) if transposed else matrices


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "batches"),
    [
        ("matmul", ((), ())),
        ("batch_matmul", ((2,), (2,))),
        ("batch_matmul", ((1,), (2,))),
        ("batch_matmul", ((2,), (1,))),
    ],
)
def test_products(name, batches, dtype):
    multiply, random = get_global_func(f"tvm.contrib.cblas.{name}"), np.random.default_rng(0)
    a, b = (random.integers(9, size=(*batch, *shape)) for batch, shape in zip(batches, [(3, 4), (4, 5)], strict=True))
    expected = (a[..., None] * b[..., None, :, :]).sum(-2)
    for flags in itertools.product([False, True], repeat=2):
        inputs = [stored(matrices.astype(dtype), flag) for matrices, flag in zip((a, b), flags, strict=True)]
        multiply(*inputs, out := np.full(expected.shape, np.nan, dtype), *flags)
        assert np.array_equal(out, expected)
        multiply(*inputs, out, *flags, 2.0, 3.0)
        assert np.array_equal(out, 5 * expected)


@pytest.mark.parametrize(
    ("arrays", "error", "words"),
    [
        ([np.ones((2, 2), "int32")] * 3, TypeError, "all float32 or all float64"),
        ([np.ones(2)] * 3, ValueError, "expected 2 dimensions"),
        ([np.ones((2, 3))] * 3, ValueError, r"cannot have the shape \(2, 3\)"),
    ],
)
def test_what_is_no_product(arrays, error, words):
    with pytest.raises(error, match=words):
        get_global_func("tvm.contrib.cblas.matmul")(*arrays, False, False)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float32", "float64"])
def test_random_fill(dtype):
    values = np.zeros((1000, 2), dtype)
    get_global_func("tvm.contrib.random.random_fill")(values[:, 0])
    assert 1 <= values[:, 0].min() < 2 and 9 <= values[:, 0].max() <= 10 and not values[:, 1].any()
