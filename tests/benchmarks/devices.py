"""Launching an OpenCL kernel, against PyOpenCL on the same source and device."""

import itertools
import re
import subprocess
import sys

import numpy as np

from harness import ROOT, race, row


def launches(folder):
    import pyopencl

    import pyrtmod

    path = folder / "opencl" / "state.so"
    if not path.exists():
        script = ROOT / "fixtures" / "tvm" / "compile_opencl.py"
        subprocess.run([sys.executable, script, folder, "kernels"], check=True)
    source = re.search(rb"(?s)__kernel void axpy_kernel[^;]*?{.*?\n}", path.read_bytes())[0]
    context = pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1])
    queue = pyopencl.CommandQueue(context)
    theirs = pyopencl.Program(context, source.decode()).build().axpy_kernel
    theirs.set_scalar_arg_dtypes([None, None, None, np.int32, np.float32])
    a, b, c = (pyopencl.Buffer(context, pyopencl.mem_flags.READ_WRITE, 1024) for _ in range(3))
    ours = pyrtmod.load_module(path)["axpy"]
    x, y, out = (pyrtmod.empty(256, device="opencl") for _ in range(3))
    host = np.empty(256, "float32")

    def wait():
        queue.finish()
        out.numpy()

    names = locals()
    launch = {"pyrtmod": "ours(2.0, x, y, out)", "PyOpenCL": "theirs(queue, (256,), (256,), a, b, c, 256, 2.0)"}
    read = {"pyrtmod": "out.numpy()", "PyOpenCL": "pyopencl.enqueue_copy(queue, host, c)"}
    times = race({name: (code, names) for name, code in launch.items()}, between=wait)
    row("OpenCL: launching a small kernel", times)
    scales = map(float, itertools.count(1))
    tensors = itertools.cycle([[pyrtmod.empty(256, device="opencl") for _ in range(3)] for _ in range(2000)])
    buffers = itertools.cycle([[pyopencl.Buffer(context, a.flags, 1024) for _ in range(3)] for _ in range(2000)])
    names = locals()
    for title, old, new in [
        ("tensors", "x, y, out|a, b, c", {"pyrtmod": "*next(tensors)", "PyOpenCL": "*next(buffers)"}),
        ("numbers", r"2\.0", dict.fromkeys(launch, "next(scales)")),
    ]:
        contenders = {name: (re.sub(old, new[name], code), names) for name, code in launch.items()}
        row(f"OpenCL: launching it with new {title}", race(contenders, between=wait))
    times = race({name: (f"{launch[name]}; {read[name]}", names) for name in launch})
    row("OpenCL: launching it and reading its result", times)
