"""What a stopped library has registered to run later."""

import pytest

from support import child

pytestmark = [pytest.mark.linux, pytest.mark.glibc]

ABORT = -1
AS_IN_C = ["on_exit", "second", "first", "destructor", "fini"]
STOP = """
import ctypes, faulthandler
from leaving import Functions
faulthandler.dump_traceback_later(60, exit=True)
{before}
try:
    Functions(path, "locking").leave_locked(status)
except pyrtmod.NativeExitError:
    print("raised", flush=True)
{after}
"""


def printed(path, status, before="", after="", **values):
    first, *rest = child(STOP.format(before=before, after=after), path=path, status=status, **values).split()
    assert first == "raised"
    return rest


@pytest.fixture
def locking(copy_of):
    return lambda *flags, **name: copy_of("locking.c", "-Wl,-fini,fini", *flags, **name)


def test_the_system_runs_them_in_this_order(locking):
    assert child("import ctypes; ctypes.CDLL(path).leave_locked(0)", path=locking()).split() == AS_IN_C


@pytest.mark.parametrize("status", [3, ABORT])
@pytest.mark.parametrize("flags", [(), ("-DNEEDS_LOCK",), ("-Wl,-z,now,-z,relro",)], ids=str)
def test_they_never_run(locking, flags, status):
    assert printed(locking(*flags), status) == []


def test_a_fork_does_not_wait_for_that_lock(locking):
    after = "faulthandler.cancel_dump_traceback_later()\nimport signal; signal.alarm(60)\nos.fork() or os._exit(0)"
    assert printed(locking("-DNEEDS_LOCK"), ABORT, after=after) == []


def test_those_of_a_fresh_copy_and_of_other_libraries_stay(locking):
    before, after = "ctypes.CDLL(other)", "fresh = Functions(path, 'locking'); fresh.fine()"
    lines = printed(locking("-DNEEDS_LOCK"), ABORT, before, after, other=locking(name="other"))
    assert sorted(lines) == sorted(2 * AS_IN_C)


def test_a_library_that_other_code_loaded_first_keeps_them(locking):
    assert printed(locking(), ABORT, before="ctypes.CDLL(path)") == AS_IN_C


def test_a_static_object_of_a_library_that_needs_the_stopped_one(cc, locking):
    text = """
        #include <cstdio>
        extern "C" { void leave_locked(int); int fine(); }
        static struct User { ~User() { std::printf("user%d\\n", fine()); } } user;
    """
    path = locking()
    before = "user = pyrtmod.load_module(user_path)"
    assert printed(path, 3, before, user_path=cc(text, path, language="cc")) == []
