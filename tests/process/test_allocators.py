"""Processes whose allocator is not the C library's."""

import pytest
from preloads import preloading

from support import child, need

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]

KERNEL = """
#include <stdlib.h>
#include <string.h>
void TVMFFIErrorSetRaisedFromCStr(const char *, const char *);
int __tvm_ffi_fail(void *self, long *args, int count, long *out) {
    char *text = strdup((char *)args[1]);
    TVMFFIErrorSetRaisedFromCStr("KeyError", text);
    free(text);
    return -1;
}
"""


@pytest.fixture(params=["jemalloc", "asan"])
def preload(request):
    return preloading(request.param)


def test_release_is_the_function_that_the_library_would_call(cc, preload):
    path = cc("#include <stdlib.h>\nvoid *make(void) { return malloc(100); }")
    code = """
        libc = pyrtmod.load_module("c")
        makers = [
            (pyrtmod.load_module(path).declare("void *make(void)", release="free"),),
            (libc.declare("char *strdup(const char *)", release="free"), "text"),
            (libc.declare("void *malloc(size_t)", release="free"), 100),
            (libc.declare("void *calloc(size_t, size_t)", release="free"), 10, 10),
        ]
        for make, *arguments in makers:
            pyrtmod.release_all([make(*arguments) for _ in range(100)])
        print("freed")
    """
    assert child(code, preload, path=path) == "freed"


def test_a_librarys_own_release_function_beats_a_global_one(cc):
    source = "int freed; void *make(void) { return &freed; } void drop(void *p) { freed++; }"
    code = """
        import ctypes
        rival = ctypes.CDLL(other, ctypes.RTLD_GLOBAL)
        pyrtmod.load_module(path).declare("void *make(void)", release="drop")().close()
        print(ctypes.c_int.in_dll(rival, "freed").value)
    """
    assert child(code, path=cc(source, "-Wl,-Bsymbolic"), other=cc(source)) == "0"


def test_kernels(cc, lib, preload):
    code = """
        try:
            pyrtmod.load_module(path)["fail"]("its text")
        except KeyError as error:
            print(error, pyrtmod.load_module(parallel)["parallel"](2, -1, 0, 1))
    """
    assert child(code, preload, path=cc(KERNEL), parallel=lib("ffi_symbols")) == "'its text' 2"


@pytest.mark.peers
@pytest.mark.parametrize("tvm_first", [True, False])
def test_kernels_beside_real_tvm(cc, lib, preload, tvm_first):
    need("tvm")
    code = """
        if tvm_first:
            import tvm
        failing, kernels = pyrtmod.load_module(path), pyrtmod.load_module(forwarding)
        import tvm
        pyrtmod.register_func("test.callback", lambda: 7)
        try:
            failing["fail"]("its text")
        except KeyError as error:
            print(error, kernels["forward"](), kernels["parallel"](0, -1, 0, 1) > 0)
    """
    values = {"path": cc(KERNEL), "forwarding": lib("ffi_symbols"), "tvm_first": tvm_first}
    assert child(code, preload, **values) == "'its text' 7 True"
