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


def test_defaults_are_imported_late():
    code = """
        pyrtmod.register_func("vm.builtin.copy", print)
        assert not [module for module in sys.modules if "tvm" in module]
        print(pyrtmod.get_global_func("vm.builtin.make_tuple")(1, 2))
    """
    assert child(code) == "(1, 2)"


@pytest.mark.parametrize(
    "name",
    [
        "vm.builtin.make_tuple",
        "tvm.contrib.sort.topk",
        "runtime.module.loadbinary_relax.VMExecutable",
        "runtime.resource.get_serialized",
    ],
)
def test_a_registration_wins_over_a_default_until_it_is_removed(name):
    default = get_global_func(name)
    assert register_func(name, abs) is get_global_func(name)
    remove_global_func(name)
    assert get_global_func(name) is default
    with pytest.raises(pyrtmod.NotFoundError, match="is a default"):
        remove_global_func(name)
