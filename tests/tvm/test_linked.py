"""Generated C that links libtvm_ffi and calls functions by name."""

import pytest
from tvm_builds import built_by_tvm

from support import child, need

pytestmark = [pytest.mark.linux, pytest.mark.peers]


@pytest.fixture
def linked():
    return built_by_tvm("compile_linked.py") / "linked.so"


@pytest.mark.parametrize("when", ["before", "after", "never"])
def test_it_calls_registered_functions(linked, when):
    code = """
        import pytest
        sys.modules["torch"] = None  # which tvm_ffi would import
        if when == "before":
            import tvm_ffi
        mod = pyrtmod.load_module(linked)
        if when == "after":
            import tvm_ffi
        with pytest.raises(Exception, match="demo.report"):
            mod["report"](1)
        pyrtmod.register_func("demo.report", print)
        mod["report"](2)
        pyrtmod.register_func("demo.report", lambda *_: 1 / 0, override=True)
        with pytest.raises(ZeroDivisionError):
            mod["report"](3)
        pyrtmod.register_func("tvm.contrib.demo", print)
        mod["unmirrored"](4)
    """
    assert child(code, linked=linked, when=when) == "2 hello\n4"


def test_it_finds_mirrors_when_bound_to_the_runtime_already(linked):
    code = """
        import ctypes, pytest
        mapped = ctypes.CDLL(f"{wheel}/lib/libtvm_ffi.so"), ctypes.CDLL(linked)
        mod = pyrtmod.load_module(linked)
        with pytest.raises(RuntimeError, match="Cannot find function demo.report"):
            mod["report"](1)
        pyrtmod.register_func("demo.report", print)
        mod["report"](2)
    """
    assert child(code, linked=linked, wheel=need("tvm_ffi")) == "2 hello"
