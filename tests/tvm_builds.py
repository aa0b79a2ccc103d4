"""Build each thing in fixtures/tvm once, however many tests and pytest processes want it.

PYRTMOD_TEST_BUILDS names the folder for the outputs. Set it yourself to keep them between runs.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from support import FIXTURES, build, need, run

# TVM and tvm_ffi import torch if it is installed, which takes longer than most builds.
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None"
_RUN_SCRIPT = "import os, runpy, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(sys.argv[0]); runpy.run_path(sys.argv[0], run_name='__main__')"


def run_fixture(script, *arguments, python=sys.executable):
    path = FIXTURES / "tvm" / script
    code = _RUN_SCRIPT if "import torch" in path.read_text() else f"{WITHOUT_TORCH}\n{_RUN_SCRIPT}"
    return run("-c", code, path, *arguments, python=python, env={"PYTHONPATH": ""}, timeout=900)


def built_by_tvm(script, *arguments, python=sys.executable):
    """The folder that `python fixtures/tvm/SCRIPT FOLDER ARGUMENT...` fills. Tests must not change it."""
    if python == sys.executable:
        need("tvm")
    path = FIXTURES / "tvm" / script

    def run_script(folder):
        done = run_fixture(script, folder, *arguments, python=python)
        assert done.returncode == 0, done.stderr

    return _once(path.stem, (*_sources_of(path), arguments, python), run_script)


def built_for_deploying(script):
    """The folder in which `python3 fixtures/tvm/SCRIPT .` has run, as the manual says. Tests must not change it."""
    for peer in ("tvm", "tokenizers", "huggingface_hub"):
        need(peer)
    path = FIXTURES / "tvm" / script

    def run_script(folder):
        done = run(path, ".", cwd=folder, env={"PYTHONPATH": ""}, timeout=900)
        assert done.returncode == 0, done.stderr

    return _once(path.stem, _sources_of(path), run_script)


def link_deployed(script, folder):
    """Give `folder` the files that running the script there would."""
    for file in built_for_deploying(script).iterdir():
        (Path(folder) / file.name).symlink_to(file)


def built_with_tvm_ffi(wheel, source, *flags):
    """The library of fixtures/tvm/SOURCE, which is C++ that links the runtime in the folder `wheel`."""
    path = FIXTURES / "tvm" / source
    flags = "-std=c++17", "-O0", *flags, f"-I{wheel}/include", f"-L{wheel}/lib", "-ltvm_ffi"

    def compile_source(folder):
        build["compile_library"](path, folder / f"{path.stem}.so", *flags)

    return _once(path.stem, (path.read_text(), flags), compile_source) / f"{path.stem}.so"


def _sources_of(script):
    source = script.read_text()
    return source, [other.read_text() for other in sorted(script.parent.glob("*.py")) if f" {other.stem}" in source]


def _once(name, inputs, fill):
    import fcntl

    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    folder = Path(os.environ["PYRTMOD_TEST_BUILDS"]) / f"{name}-{digest[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".state"), "a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        if not state.seek(0, os.SEEK_END):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            state.write("built")
    return folder
