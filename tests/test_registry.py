from concurrent.futures import ThreadPoolExecutor

import pytest

import pyrtmod
from pyrtmod import get_global_func, list_global_func_names, register_func, remove_global_func
from support import child


def test_register_get_list_remove():
    @register_func("test.f")
    def function():
        return 1

    assert get_global_func("test.f") is function
    assert "test.f" in list_global_func_names()
    remove_global_func("test.f")
    assert get_global_func("test.f", allow_missing=True) is None
    with pytest.raises(pyrtmod.NotFoundError):
        remove_global_func("test.f")


def test_a_duplicate_needs_override():
    register_func("test.f", len)
    with pytest.raises(ValueError, match="override=True"):
        register_func("test.f", abs)
    assert get_global_func("test.f") is len
    register_func("test.f", abs, override=True)
    assert get_global_func("test.f") is abs


def test_a_miss_suggests_close_names():
    with pytest.raises(LookupError, match=r"did you mean 'runtime\.module\.loadfile_so'"):
        get_global_func("runtime.module.loadfile_os")


@pytest.mark.parametrize(
    ("name", "function", "error"), [(len, None, TypeError), ("", len, ValueError), ("a", "os:x", TypeError)]
)
def test_bad_registrations(name, function, error):
    with pytest.raises(error):
        register_func(name, function)


def test_one_of_many_racing_threads_wins():
    def attempt(number):
        try:
            return register_func(f"test.race{number // 16}", lambda: number)
        except ValueError:
            return None

    with ThreadPoolExecutor(16) as threads:
        assert len([*filter(None, threads.map(attempt, range(1600)))]) == 100


def test_every_own_key_resolves():
    names = list_global_func_names()
    assert "vm.builtin.alloc_tensor" in names
    assert all(callable(get_global_func(name)) for name in names)


def test_built_in_entries_are_imported_late_and_behave_like_any_other():
    code = """
        import pytest
        name = "vm.builtin.make_tuple"
        assert not [module for module in sys.modules if "tvm" in module]
        with pytest.raises(ValueError, match="already registered"):
            pyrtmod.register_func(name, print)
        assert pyrtmod.get_global_func(name)(1, 2) == (1, 2)
        pyrtmod.remove_global_func(name)
        assert pyrtmod.get_global_func(name, True) is None
        assert name not in pyrtmod.list_global_func_names()
        print(pyrtmod.register_func(name, abs) is pyrtmod.get_global_func(name))
    """
    assert child(code) == "True"
