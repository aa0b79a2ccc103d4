"""A second tvm-ffi library that registers a name which the first has."""

import shutil
import signal
from pathlib import Path

import pytest
from tvm_builds import WITHOUT_TORCH, built_with_tvm_ffi

from support import child, need, run, script

pytestmark = [pytest.mark.linux, pytest.mark.peers]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    wheel, folder = need("tvm_ffi"), tmp_path_factory.mktemp("taken")
    definitions = {"base": ['-DNAME="demo.base"'], "client": ['-DNAME="demo.client"', '-DCALLS="demo.base"']}
    paths = {}
    for name, flags in definitions.items():
        built = built_with_tvm_ffi(wheel, "registers.cc", "-fvisibility=hidden", *flags, f"-DEXPORT={name}")
        paths[name] = Path(shutil.copy(built, folder / f"{name}.so"))
        paths[f"{name}_copy"] = folder / f"{name}_copy.so"
        shutil.copy(paths[name], paths[f"{name}_copy"])
    return paths


def test_tvm_ffi_itself_aborts(libraries):
    code = f"{WITHOUT_TORCH}; import tvm_ffi; tvm_ffi.load_module(base), tvm_ffi.load_module(base_copy)"
    assert run("-c", script(code, **libraries)).returncode == -signal.SIGABRT


@pytest.mark.parametrize("first", ["pyrtmod", "tvm_ffi"])
def test_a_taken_name_is_refused_and_a_used_one_is_not(libraries, first):
    code = """
        import pytest
        sys.modules["torch"] = None
        def refused(path, name, **options):
            with pytest.raises(pyrtmod.LoadError, match=f"taken.*: '{name}'\\n") as caught:
                pyrtmod.load_module(path, **options)
            assert [problem.kind for problem in caught.value.problems] == ["name-taken"]

        kept = __import__(first).load_module(base)
        refused(base_copy, "demo.base")
        refused(base, "demo.base", reloadable=True)
        assert pyrtmod.inspect_library(client).loadable
        for path in (client, client, base):
            pyrtmod.load_module(path)
        refused(client_copy, "demo.client")
        assert not pyrtmod.inspect_library(client_copy).loadable
        assert pyrtmod.load_module(base_copy, isolated=True)["base"]() == 0
        print(pyrtmod.get_global_func("demo.client")())
    """
    assert child(code, first=first, **libraries) == "2"


def test_one_private_copy_and_a_python_function_take_no_name(libraries):
    code = """
        pyrtmod.load_module(client)
        pyrtmod.register_func("demo.base", lambda: 5)
        assert pyrtmod.inspect_library(base).loadable
        print([pyrtmod.load_module(base, reloadable=True)["base"]() for _ in range(2)])
    """
    assert child(code, **libraries) == "[0, 0]"
