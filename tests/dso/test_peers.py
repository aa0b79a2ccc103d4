"""Libraries that are bound to their own symbols, beside the large packages that share a process with them."""

import pytest

from support import child, need

pytestmark = [pytest.mark.glibc, pytest.mark.peers]

SOURCE = """
    int step(int x) { return x + 1; }
    int crc32(int x) { return x; }
    int omp_get_max_threads(void);
    int f(void) { int n = 0;
        #pragma omp parallel num_threads(2) reduction(+:n)
        n += step(crc32(20));
        return n; }
"""
WORK = """
        def work():
            import numpy, scipy.linalg, torch, tvm
            array = numpy.eye(200, dtype="float32") * 2
            on_tvm = tvm.runtime.tensor(array).numpy()
            return int((torch.from_numpy(on_tvm) @ torch.from_numpy(scipy.linalg.inv(array))).sum())
"""


@pytest.mark.parametrize("imported_first", [True, False])
def test_torch_numpy_scipy_and_tvm(cc, imported_first):
    site = need("torch").parent
    need("scipy"), need("tvm")
    theirs = [site / "torch/lib/libtorch_cpu.so", *sorted(site.glob("*py.libs/libscipy_openblas*"))]
    code = f"""{WORK}
        if imported_first:
            work()
        modules = [pyrtmod.load_module(library) for library in (path, *theirs)]
        f = modules[0].declare("int f(void)")
        print(f(), work(), f())
        with open("/proc/self/maps") as maps:  # each is mapped once, and from its file
            starts = [line.split()[-1] for line in maps if " 00000000 " in line]
        print([starts.count(os.path.realpath(library)) for library in theirs])
    """
    values = {"path": cc(SOURCE, "-fopenmp"), "theirs": list(map(str, theirs)), "imported_first": imported_first}
    assert child(code, **values).splitlines() == ["42 200 42", str([1] * len(theirs))]
