"""TVM's kernels."""

import time

import numpy as np

import pyrtmod
from harness import process, race, row
from subjects import WITHOUT_EXTRAS, c_library, kernel, own_copy


def _aligned(*shape):
    return np.asarray(pyrtmod.tensor(np.ones(shape, "float32")))


def start(folder):
    path = str(kernel(folder, "scalars"))
    scripts = {name: f"import {name}; {name}.load_module({path!r})['add'](1, 2)" for name in ("pyrtmod", "tvm_ffi")}
    results = race({n: process(WITHOUT_EXTRAS + c) for n, c in scripts.items()})
    row("process: import, load, first tvm-ffi call", results)


def calls(folder):
    import tvm_ffi

    def both(name, function):
        return [m.load_module(own_copy(kernel(folder, name)))[function] for m in (pyrtmod, tvm_ffi)]

    def on(function, arguments):
        return "f(a, b, c)", dict(zip("fabc", (function, *arguments), strict=True))

    ours, theirs = both("scalars", "add")
    results = race({"pyrtmod": ("f(1, 2)", {"f": ours}), "tvm_ffi": ("f(1, 2)", {"f": theirs})})
    row("tvm-ffi function of two ints", results)

    arrays = [_aligned(16) for _ in range(3)]
    tensors, their_tensors = ([m.from_dlpack(a) for a in arrays] for m in (pyrtmod, tvm_ffi))
    ours, theirs = both("vadd", "vadd")
    peer = {"tvm_ffi": on(theirs, their_tensors)}
    row("kernel on three `Tensor`s", race({"pyrtmod": on(ours, tensors)} | peer))
    bound = "f()", {"f": ours.bind(*tensors)}
    row("the same through `.bind()`", race({"pyrtmod": bound} | peer))
    results = race({"pyrtmod": on(ours, arrays), "tvm_ffi": on(theirs, arrays)})
    row("kernel on three aligned NumPy arrays", results)


def sizes(folder):
    # This kernel reads no element, so all that is timed is the overhead.
    same = pyrtmod.load_module(own_copy(c_library(folder, "ffi_leaf")))["same"]
    small, large = ([_aligned(size)] * 3 for size in (16, 16 << 20))
    results = race({"pyrtmod": lambda: same(*large), "16 elements": lambda: same(*small)})
    row("overhead on 16 million elements", results)

    vadd = pyrtmod.load_module(own_copy(kernel(folder, "vadd")))["vadd"]
    a, b, out = (_aligned((16 << 20) + 1)[1:] for _ in range(3))

    def staged():
        out[0] = 0  # or nothing would change, and nothing be copied back
        vadd(a, b, out)

    def by_hand():
        copies = []
        for array in (a, b, out):
            room = np.empty(array.size + 16, "float32")
            copies.append(room[-room.ctypes.data % 64 // 4 :][: array.size])
            np.copyto(copies[-1], array)
        vadd(*copies)
        np.copyto(out, copies[2])

    results = race({"pyrtmod": staged, "kernel and NumPy copies": by_hand}, 15)
    row("three staged 64 MB arrays", results)


def parallel(folder):
    import tvm

    from pyrtmod.tvm import thread_pool

    def contenders(name, *shapes):
        arrays = [_aligned(*shape) for shape in shapes]
        ours, alone, theirs = (
            m.load_module(own_copy(kernel(folder, name)))[name] for m in (pyrtmod, pyrtmod, tvm.runtime)
        )
        tensors = [tvm.runtime.tensor(array) for array in arrays]

        def on_one_thread():
            usual, thread_pool.thread_count = thread_pool.thread_count, lambda: 1
            alone(*arrays)
            thread_pool.thread_count = usual

        return {"pyrtmod": lambda: ours(*arrays), "TVM": lambda: theirs(*tensors), "one thread": on_one_thread}

    threads = thread_pool.thread_count()
    assert tvm.runtime.num_threads() == threads
    # TVM's workers spin after a call, which would slow whoever is timed next.
    rest = {"rounds": 41, "between": lambda: time.sleep(0.05)}
    row(f"parallel 512x512 matmul, {threads} threads", race(contenders("matmul", *[(512, 512)] * 3), **rest))
    row("100 short parallel regions", race(contenders("regions", (1024,), (1024,)), **rest))
