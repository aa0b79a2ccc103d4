"""Run each of the scripts in fixtures/tvm once, however many tests and pytest processes want its output.

PYRTMOD_TEST_BUILDS names the folder for the outputs. Set it yourself to keep them between runs.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from support import FIXTURES, need, run

# TVM imports torch if it is installed, which takes longer than most builds.
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None"
_RUN_SCRIPT = "import os, runpy, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(sys.argv[0]); runpy.run_path(sys.argv[0], run_name='__main__')"


def built_by_tvm(script, *arguments, python=sys.executable):
    """The folder that `python fixtures/tvm/SCRIPT FOLDER ARGUMENT...` fills. Tests must not change it."""
    import fcntl

    if python == sys.executable:
        need("tvm")
    path = FIXTURES / "tvm" / script
    source = path.read_text()
    helpers = [other.read_text() for other in sorted(path.parent.glob("*.py")) if f" {other.stem}" in source]
    digest = hashlib.sha256(repr((source, helpers, arguments, python)).encode()).hexdigest()
    folder = Path(os.environ["PYRTMOD_TEST_BUILDS"]) / f"{path.stem}-{digest[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".state"), "a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        if not state.seek(0, os.SEEK_END):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            code = _RUN_SCRIPT if "import torch" in source else f"{WITHOUT_TORCH}\n{_RUN_SCRIPT}"
            done = run("-c", code, path, folder, *arguments, python=python, env={"PYTHONPATH": ""}, timeout=900)
            assert done.returncode == 0, done.stderr
            state.write("built")
    return folder
