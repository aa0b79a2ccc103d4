"""Create an environment in .venv and run the tests there.

    python3 tests/run.py [--slow | --all] [PYTEST_ARGUMENT...]

With no option it runs the quick tests. --slow runs the others: the stress tests, and those that
need a large peer, which it installs (TVM in three versions, torch, dask, and with micromamba ONNX
Runtime's C package). --all runs both.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
XGRAMMAR = "xgrammar==0.2.9"
SELECTIONS = {None: "not stress and not peers", "--slow": "stress or peers", "--all": ""}
OLDER_TVM = {
    "tvm-0.25": ["apache-tvm==0.25.0.post1", "apache-tvm-ffi==0.1.12", "pytest"],
    "tvm-0.26": ["apache-tvm==0.26.0", "pytest"],
}


def environment(folder, *requirements):
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    for arguments in (["pip>=25.1"], requirements):  # an older pip knows no dependency groups
        subprocess.run([python, "-m", "pip", "install", "-q", *arguments], cwd=ROOT, check=True)
    return str(python)


def onnx_runtime(folder):
    """Its wheel has no header, and conda-forge's package does."""
    if not folder.exists():
        create = ["micromamba", "create", "-qy", "-p", folder, "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", "onnxruntime-cpp=*=*cpu"], check=True)
    return str(folder)


def xgrammar(python, folder):
    """Only its library is wanted. Its dependencies would change the environment's own."""
    if not folder.exists():
        install = [python, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*install, XGRAMMAR], check=True)
    return str(folder)


def main(arguments):
    option = next((argument for argument in arguments if argument in SELECTIONS), None)
    groups = ["--group", "test", "--group", "peers"] if option else ["--group", "test"]
    python = environment(ROOT / ".venv", "--editable", ".", *groups)
    if option:
        older = [environment(ROOT / ".venv" / name, *pins) for name, pins in OLDER_TVM.items()]
        os.environ["PYRTMOD_TEST_OLDER_TVM"] = os.pathsep.join(older)
        os.environ["PYRTMOD_TEST_XGRAMMAR"] = xgrammar(python, ROOT / ".venv" / "xgrammar")
        if shutil.which("micromamba"):
            os.environ["PYRTMOD_TEST_ONNXRUNTIME"] = onnx_runtime(ROOT / ".venv" / "onnxruntime")
    rest = ["-m", SELECTIONS[option], *(argument for argument in arguments if argument != option)]
    return subprocess.run([python, "-m", "pytest", "-q", "-n", "auto", *rest], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
