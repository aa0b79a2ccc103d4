"""C++ exceptions that nothing catches."""

import signal

import pytest
from leaving import Functions

from pyrtmod import CallError, ClosedError, NativeExitError
from support import child, run, script

pytestmark = [pytest.mark.linux, pytest.mark.glibc]


@pytest.fixture(params=["-O0", "-O2"])
def cxx(copy_of, request):
    return Functions(copy_of("throwing.cc", "-std=c++17", request.param), "throwing")


@pytest.mark.parametrize(
    ("kind", "error", "message", "guards"),
    [
        (0, CallError, "std::invalid_argument: not a number", 2),
        (1, CallError, "shop::SoldOut: no more tea", 2),
        (2, CallError, "int$", 2),
        (3, CallError, r"char const\*: plain text", 2),
        (4, MemoryError, "std::bad_alloc", 2),
        (5, CallError, "std::out_of_range: vector", 2),
        (6, CallError, "shop::SoldOut: no more tea", 3),
        (7, CallError, "std::logic_error: second", 3),
        (8, CallError, "std::range_error: stored", 2),
    ],
)
def test_it_is_raised_once_the_destructors_have_run(cxx, kind, error, message, guards):
    with pytest.raises(error, match=rf"^C\+\+ threw {message}") as raised:
        cxx.attempt(kind)
    assert type(raised.value) is error
    assert (cxx.guards_alive(), cxx.guards_rolled_back(), cxx.is_handling()) == (0, guards, 0)
    assert (cxx.attempt(99), cxx.recover(kind)) == (99, -1)


@pytest.mark.parametrize("function", ["promise", "give_up"])
def test_a_throw_out_of_noexcept_or_a_handler_that_gives_up_stops_the_library(copy_of, function):
    cxx = Functions(path := copy_of("throwing.cc", "-std=c++17", "-O2"), "throwing")
    with pytest.raises(NativeExitError, match=r"std::terminate\(\) after C\+\+ threw std::invalid_argument"):
        getattr(cxx, function)(0)
    assert not Functions(path, "throwing").is_handling()


def test_after_an_exit_in_a_handler_no_exception_is_being_handled(copy_of):
    path = copy_of("throwing.cc", "-std=c++17", "-O2")
    with pytest.raises(NativeExitError, match=r"exit\(3\)"):
        Functions(path, "throwing").exit_in_handler(0)
    assert not Functions(path, "throwing").is_handling()


def test_a_library_that_ctypes_loaded_first(copy_of):
    code = """
        import ctypes, leaving
        ctypes.CDLL(path)
        try:
            leaving.Functions(path, "throwing").attempt(2)
        except pyrtmod.CallError as error:
            print(error)
    """
    assert child(code, path=copy_of("throwing.cc", "-std=c++17", "-O2")) == "C++ threw int"


def test_std_terminate_stops_the_library(cc):
    module = Functions(
        cc('#include <exception>\nextern "C" int attempt(int) { std::terminate(); }', language="cc"), "throwing"
    )
    with pytest.raises(NativeExitError, match=r"called std::terminate\(\)$"):
        module.attempt(0)
    with pytest.raises(ClosedError):
        module.attempt(0)


def test_another_user_of_the_library_is_terminated_as_ever(copy_of):
    code = """
        import ctypes
        module = pyrtmod.load_module(path)
        ctypes.CDLL(path).attempt(0)
    """
    done = run("-c", script(code, path=copy_of("throwing.cc", "-std=c++17", "-O2")))
    assert done.returncode == -signal.SIGABRT
    assert "terminate called after throwing an instance of 'std::invalid_argument'" in done.stderr
