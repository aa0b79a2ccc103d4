"""C's ways of leaving a call give in a worker what they give in process."""

import pytest

import pyrtmod
from support import FIXTURES, build

pytestmark = [pytest.mark.glibc, pytest.mark.toolchain]
TEXT = """
    int count(void), leave(int), check(int);
    void give_up(void), leave_on_thread(void);
    static inline int leave_inline(int status) { return leave(status); }
    #define LEAVE(status) leave(status)
"""


@pytest.fixture(scope="module")
def compiled_from(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaving")
    return lambda source: build["compile_library"](
        FIXTURES / "unwind" / source, folder / f"lib{source[:4]}.so", "-w", "-pthread"
    )


@pytest.fixture(scope="module")
def path(compiled_from):
    return compiled_from("leaving.c")


def loaded(path, isolated, text=TEXT):
    module = pyrtmod.load_module(path, isolated=isolated)
    module.define(text)
    return module


@pytest.mark.parametrize(
    ("name", "arguments", "status", "assertion"),
    [
        ("leave", [3], 3, None),
        ("leave_inline", [4], 4, None),
        ("LEAVE", [5], 5, None),
        ("give_up", [], None, None),
        ("check", [0], None, "n > 0"),
    ],
)
def test_an_exit_stops_the_library(path, name, arguments, status, assertion):
    messages = []
    for isolated in (False, True):
        with loaded(path, isolated) as module:
            count = module.c.count
            with pytest.raises(pyrtmod.NativeExitError) as exited:
                getattr(module.c, name)(*arguments)
            with pytest.raises(pyrtmod.ClosedError) as closed:
                count()
        assert (exited.value.status, exited.value.assertion) == (status, assertion)
        messages.append((str(exited.value), str(closed.value)))
    assert messages[0] == messages[1]


def test_reloading_gives_a_fresh_copy(path):
    with loaded(path, isolated=True) as module:
        assert module.c.count() == 1
        with pytest.raises(pyrtmod.NativeExitError):
            module.c.leave(1)
        with module.reload() as fresh:
            assert fresh.c.count() == 1


def test_an_exit_that_cannot_be_caught_ends_the_worker(path):
    with loaded(path, isolated=True) as module:
        with pytest.raises(pyrtmod.WorkerCrashedError, match="status 7"):
            module.c.leave_on_thread()
        assert module.c.count() == 1


def test_a_cpp_exception_leaves_the_library_usable(compiled_from):
    path, outcomes = compiled_from("throwing.cc"), []
    for isolated in (False, True):
        with loaded(path, isolated, "int attempt(int); long guards_alive(void);") as module:
            for kind in (1, 4):
                with pytest.raises((pyrtmod.CallError, MemoryError)) as caught:
                    module.c.attempt(kind)
                outcomes.append((caught.type, str(caught.value), module.c.guards_alive()))
    assert outcomes[:2] == outcomes[2:] and {alive for *_, alive in outcomes} == {0}
