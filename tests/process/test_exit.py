"""C calls back while Python exits, and afterwards. The process ends with the script's own status."""

import pytest

from support import run, script

pytestmark = pytest.mark.linux

LATE = """
#include <stdio.h>
#include <stdlib.h>
static int (*kept)(int);
static void late(void) { printf("C got %d\\n", kept(1)); }
static int in_destructor;
__attribute__((destructor)) static void destroy(void) { if (in_destructor) late(); }
void call_in_destructor(int (*f)(int)) { kept = f; in_destructor = 1; }
void call_in_atexit(int (*f)(int)) { kept = f; atexit(late); }
int call_now(void) { return kept(1); }
"""
THREAD = """
#include <atomic>
#include <thread>
static struct Worker {
    std::atomic<bool> stop;
    std::thread thread;
    ~Worker() { stop = true; if (thread.joinable()) thread.join(); }
} worker;
extern "C" void start(void (*f)(void), int joined) {
    worker.thread = std::thread([=]() noexcept { while (!joined || !worker.stop) f(); });
    if (!joined) worker.thread.detach();
}
"""


def outcome(code, **values):
    done = run("-X", "faulthandler", "-c", script(code, **values))
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("when", ["call_in_destructor", "call_in_atexit"])
def test_a_callback_after_python_is_gone(cc, when):
    code = f"""
        pyrtmod.load_module(path, keep_loaded=True).declare("void {when}(int (*)(int))")(lambda x: x + 6)
        sys.exit(3)
    """
    assert outcome(code, path=cc(LATE)) == (3, "C got 0\n", "")


def test_finalizers_still_have_their_callbacks(cc):
    code = """
        module = pyrtmod.load_module(path)
        module.declare("void call_in_atexit(int (*)(int))")(lambda x: x + 6)
        class Last:
            def __del__(self, call=module.declare("int call_now(void)"), write=os.write):
                write(1, b"Python got %d\\n" % call())
        last = Last()
    """
    assert outcome(code, path=cc(LATE)) == (0, "Python got 7\nC got 0\n", "")


@pytest.mark.glibc
@pytest.mark.parametrize("joined", [0, 1])
def test_a_noexcept_thread_that_keeps_calling(cc, joined):
    code = """
        import atexit, threading
        called = threading.Event()
        def wait_for_a_call():
            called.clear()
            print(called.wait(60))
        atexit.register(wait_for_a_call)  # before there is a callback, so it runs after pyrtmod's own
        pyrtmod.load_module(path).declare("void start(void (*)(void), int)")(lambda: called.set(), joined)
        sys.exit(3)
    """
    path = cc(THREAD, "-pthread", language="cc")
    assert {outcome(code, path=path, joined=joined) for _ in range(5)} == {(3, "True\n", "")}
