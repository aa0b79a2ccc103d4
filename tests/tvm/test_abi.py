"""What is read from a TVM library's file before it is loaded."""

import numpy as np
import pytest
from tvm_builds import built_by_tvm

import pyrtmod

pytestmark = pytest.mark.linux

# A kernel that checks a mask as the code of TVM 0.22 and 0.23 does, with their message.
COUNT = r"""
#include "dlpack_layout.h"
typedef struct { int64_t code; union { int64_t number; DLTensor *array; }; } Any;
void (*__TVMFFIErrorSetRaisedFromCStr)(const char *, const char *);
int __tvm_ffi_count(void *self, Any *args, int count, Any *out) {
    DLTensor *mask = args[0].array;
    if (mask->code != CODE || mask->bits != BITS) {
        __TVMFFIErrorSetRaisedFromCStr("RuntimeError",
            "Assert fail: T.tvm_struct_get(mask, 0, 5, \"uint8\") == T.uint8(CODE) and "
            "T.tvm_struct_get(mask, 0, 6, \"uint8\") == T.uint8(BITS) and "
            "T.tvm_struct_get(mask, 0, 7, \"uint16\") == T.uint16(1), "
            "count.mask.dtype is expected to be bool");
        return -1;
    }
    *out = (Any){1};
    for (int64_t i = 0; i < element_count(mask); i++) out->number += ((char *)mask->data)[i];
    return 0;
}
"""


@pytest.mark.toolchain
@pytest.mark.parametrize(("code", "bits"), [("1", "1"), ("6", "8")], ids=["0.22", "0.23"])
def test_bool_is_spelled_as_the_kernel_expects(cc, code, bits):
    path = cc(COUNT.replace("CODE", code).replace("BITS", bits))
    mask = np.arange(100) % 3 == 0
    for given in (mask, pyrtmod.tensor(mask)):
        count = pyrtmod.load_module(path)["count"]
        # The third call in a row takes the fast path.
        assert [count.bind(pyrtmod.tensor(mask))(), *(count(given) for _ in range(4))] == [34] * 5
    with pytest.raises(RuntimeError, match="expected to be bool"):
        count(mask.astype("uint8"))
    assert pyrtmod.inspect_library(path).abi == "ffi"


@pytest.mark.corpus
def test_that_message_is_the_one_that_tvm_writes(corpus):
    """No release of TVM 0.22 can be installed, but 0.19 makes its checks with the same code."""
    compiled = (corpus / "v0.19" / "half_and_mask.so").read_bytes()
    assert b'T.tvm_struct_get(mask, 0, 6, "uint8") == T.uint8(1) and ' in compiled


@pytest.mark.peers
def test_inspection_lists_what_kernels_call_and_nobody_supplies():
    folder = built_by_tvm("compile_callers.py")

    def lacking(name):
        report = pyrtmod.inspect_library(folder / name)
        assert report.loadable
        return [(p.kind, p.message.partition(", which")[0]) for p in report.problems]

    kind = "unusable-function"
    assert lacking("model.so") == [(kind, "a kernel needs vendor.first, vendor.second")]
    assert lacking("kernel.so") == [(kind, "a kernel needs vendor.first")]

    def double(source, target):
        target.numpy()[:] = 2 * source.numpy()

    pyrtmod.register_func("vendor.first", double)
    assert lacking("model.so") == [(kind, "a kernel needs vendor.second")]
    pyrtmod.register_func("vendor.second", double)
    assert lacking("model.so") == lacking("kernel.so") == []
    main = pyrtmod.load_module(folder / "model.so")["main"]
    assert main(np.array([3, 1, 2, 0], "float32")).numpy().tolist() == [0, 4, 8, 12]
