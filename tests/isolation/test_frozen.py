"""Applications that are not started by Python's own executable."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from pyrtmod import LoadError, load_module
from support import FIXTURES, ROOT, child, need, run

APPLICATION = """
import os, sys
print("started", flush=True)
if os.environ.get("IS_RUNNING"):
    sys.exit("the application was started again")
os.environ["IS_RUNNING"] = "1"

import pyrtmod
basics, kernels = sys.argv[1:]
for isolated in (False, True):
    module = pyrtmod.load_module(basics, isolated=isolated, reloadable=True)
    is_elsewhere = module.declare("int process_id(void)")() != os.getpid()
    print(is_elsewhere, pyrtmod.load_module(kernels, isolated=isolated)(1, 2))
try:
    module.declare("void crash(void)")()
except pyrtmod.WorkerCrashedError as error:
    print(error.signal, module.declare("int add(int, int)")(2, 3))
print(pyrtmod.get_global_func("demo.greet")("you"))
print("runtime.module.loadfile_so" in [plugin.name for plugin in pyrtmod.discover_plugins()])
"""


@pytest.mark.linux
@pytest.mark.peers
@pytest.mark.toolchain
def test_a_pyinstaller_build_with_no_flags(lib, tmp_path):
    need("PyInstaller")
    site = tmp_path / "site"
    done = run("-m", "pip", "install", "--no-deps", "--target", site, ROOT, FIXTURES / "distribution")
    assert done.returncode == 0, done.stderr
    (tmp_path / "app.py").write_text(APPLICATION)
    env = {"PYTHONPATH": site, "PYINSTALLER_CONFIG_DIR": tmp_path / "config"}
    done = run("-m", "PyInstaller", "app.py", cwd=tmp_path, env=env, timeout=900)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(site)
    program = tmp_path / "dist" / "app" / "app"
    done = run(lib("basics"), lib("ffi_symbols"), python=program, env={"PYTHONPATH": ""})
    expected = ["started", "False 3", "True 3", "11 5", "hello, you", "True"]
    assert (done.stdout.splitlines(), done.stderr) == (expected, "")


@pytest.mark.parametrize(
    ("module", "attributes", "phrase"),
    [
        ("sys", {"frozen": True}, "only one frozen by PyInstaller"),
        ("__main__", {"__compiled__": ()}, "only one frozen by PyInstaller"),
        ("sys", {"frozen": True, "_MEIPASS": "."}, "without pyrtmod's PyInstaller hooks"),
        ("sys", {"executable": ""}, "is not a Python"),
        ("sys", {"executable": None}, "is not a Python"),
        ("sys", {"executable": __file__}, "is not a Python"),
    ],
)
def test_other_freezers_are_refused(lib, monkeypatch, module, attributes, phrase):
    path = lib("plugin")
    for name, value in attributes.items():
        monkeypatch.setattr(sys.modules[module], name, value, raising=False)
    with pytest.raises(LoadError, match=f"isolated=True: .*{phrase}"):
        load_module(path, isolated=True)
    assert load_module(path)["twice"](2) == 4


@pytest.mark.linux
@pytest.mark.peers
@pytest.mark.toolchain
def test_an_embedding_application_is_not_started_again(lib, tmp_path):
    """Marked as peers because it needs the development files of this Python."""
    (tmp_path / "host.c").write_text("""
        #include <Python.h>
        int main(int count, char **arguments) {
            PyConfig config;
            PyConfig_InitPythonConfig(&config);
            config.parse_argv = 0;
            PyConfig_SetBytesArgv(&config, count, arguments);
            Py_InitializeFromConfig(&config);
            return PyRun_SimpleString(arguments[1]) || Py_FinalizeEx();
        }
    """)
    folder, version = sysconfig.get_config_vars("LIBDIR", "LDVERSION")
    flags = [f"-I{sysconfig.get_path('include')}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    command = ["cc", "host.c", "-o", "host", *flags, f"-lpython{version}"]
    subprocess.run(command, cwd=tmp_path, check=True)
    code = f"import pyrtmod; pyrtmod.load_module({str(lib('plugin'))!r}, isolated=True)"
    done = run(code, python=tmp_path / "host", env={"PYTHONHOME": sys.base_prefix})
    assert "LoadError" in done.stderr and "host') is not a Python" in done.stderr


@pytest.mark.linux
@pytest.mark.toolchain
def test_a_renamed_python_is_still_one(lib, tmp_path):
    renamed = shutil.copy(os.path.realpath(sys.executable), tmp_path / "service")
    env = {"PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}
    code = 'print(pyrtmod.load_module(path, isolated=True)["twice"](4))'
    assert child(code, env, python=renamed, path=lib("plugin")) == "8"


@pytest.mark.linux
@pytest.mark.toolchain
def test_a_script_that_wraps_python_is_one(lib, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'#!/bin/bash\nexec -a "$0" "{os.path.realpath(sys.executable)}" "$@"\n')
    wrapper.chmod(0o755)
    code = 'print(sys.executable, pyrtmod.load_module(path, isolated=True)["twice"](4))'
    env = {"PYTHONHOME": sys.base_prefix}
    assert child(code, env, python=wrapper, path=lib("plugin")) == f"{wrapper} 8"
