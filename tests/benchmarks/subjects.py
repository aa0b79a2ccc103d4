"""Build the libraries that the benchmarks run."""

import itertools
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT

# TVM imports these if they are installed, which is not its own cost.
WITHOUT_EXTRAS = "import sys; sys.modules['torch'] = sys.modules['ml_dtypes'] = None; "
_copies = itertools.count()
build = runpy.run_path(str(ROOT / "fixtures" / "build.py"))


def own_copy(path):
    """Pointer slots belong to a mapping, so no two contenders may share a file."""
    return str(shutil.copy(path, path.with_name(f"copy{next(_copies)}-{path.name}")))


def c_library(folder, recipe="basics"):
    return build["compile_recipe"](recipe, folder, ".so")


def kernel(folder, name):
    if not (folder / f"{name}.so").exists():
        subprocess.run([sys.executable, __file__, folder], check=True)
    return folder / f"{name}.so"


def _compiled(product, script, *arguments):
    if not product.exists():
        command = [sys.executable, ROOT / "fixtures" / "tvm" / script, product.parent, *arguments]
        subprocess.run(command, check=True, capture_output=True)
    return product.with_suffix(".so")


def minilm(folder):
    return _compiled(folder / "minilm.npz", "compile_minilm.py")


def smollm(folder):
    return _compiled(folder / "smollm.json", "compile_smollm.py")


def small_model(folder, name):
    return _compiled(folder / f"{name}.so", "compile_small.py", name)


def vm_model(folder):
    return _compiled(folder / "bytecode.so", "compile_vm.py")


def _compile_kernels(folder):
    import tvm
    from tvm import te

    cases = runpy.run_path(str(ROOT / "fixtures" / "tvm" / "compile_cases.py"))
    stages = [te.placeholder((1024,), name="x")]
    for index in range(100):
        stages.append(te.compute((1024,), lambda i: stages[-1][1023 - i] + 1, f"stage{index}"))
    regions = tvm.s_tir.Schedule(cases["prim_func"]("regions", stages[0], stages[-1]))
    for index in range(100):
        regions.parallel(regions.get_loops(regions.get_sblock(f"stage{index}"))[0])
    modules = {
        "scalars": cases["Scalars"],
        "vadd": cases["vadd"](te.var("n")),
        "matmul": cases["matmul"](512),
        "regions": regions.mod,
    }
    for name, module in modules.items():
        tvm.compile(module, target="llvm").export_library(str(folder / f"{name}.so"))


if __name__ == "__main__":
    _compile_kernels(Path(sys.argv[1]))
