"""Callbacks that do not return, and longjmp across callbacks that do."""

import contextlib
import ctypes
import os
import threading

import pytest
from leaving import Functions

import pyrtmod
from pyrtmod import CallError, callback
from support import child

pytestmark = [pytest.mark.linux, pytest.mark.glibc]


def refuse(n):
    raise KeyError(n)


def test_a_noreturn_callback_ends_the_call(c):
    handler = callback(refuse, noreturn=True)
    for n in range(3):
        with pytest.raises(KeyError, match=str(n)):
            c.report(handler, n)
    assert c.count() == 1
    with pytest.raises(KeyError):  # as an ordinary one, it returns to C
        c.report(refuse, 0)
    assert c.count() == 3


def test_its_type_can_say_so(c):
    with pytest.raises(KeyError):
        c.report_fatal(refuse, 1)
    assert c.count() == 1


def test_it_is_an_error_for_it_to_return(c):
    with pytest.raises(CallError, match="returned, but C expects it not to"):
        c.report(callback(lambda n: None, noreturn=True), 1)
    with pytest.raises(CallError, match="returned"), callback(lambda n: n, noreturn=True) as identity:
        c.apply(identity, 1)
    assert c.count() == 1


def test_the_option_lasts_through_methods_and_decorators(c):
    class Reader:
        @callback(noreturn=True)
        def fail(self, n):
            raise KeyError(n)

    with pytest.raises(KeyError):
        c.report(callback(Reader().fail), 1)
    assert c.count() == 1
    with pytest.raises(TypeError):
        callback(refuse, noreturn="no")


@pytest.mark.parametrize("flags", [(), ("-O2", "-D_FORTIFY_SOURCE=2")], ids=str)
def test_finally_blocks_run_and_then_the_jump_goes_on(copy_of, flags):
    c, events = Functions(copy_of("leaving.c", *flags)), []

    def inner(n):
        try:
            c.throw(n)
        except Exception:
            events.append("caught")
        finally:
            events.append(c.protect_inside(n + 1))

    def outer(n):
        try:
            return c.apply(inner, n)
        finally:
            events.append("outer")

    assert c.protect(outer, 4) == -4
    assert events == [-5, "outer"]
    assert c.protect(abs, 2) == 2


def test_a_jump_that_python_catches_goes_on_too(c):
    def catch(n):
        with contextlib.suppress(BaseException):
            c.throw(n)
        return 1

    assert c.protect(catch, 4) == -4


def test_a_finally_block_may_jump_or_raise(c):
    def then(act):
        def function(n):
            try:
                c.throw(n)
            finally:
                act(n + 1)

        return function

    assert c.protect(then(c.throw), 4) == -5
    assert c.protect(then(lambda n: c.protect(lambda n: c.throw(n), n)), 4) == -4
    with pytest.raises(KeyError):
        c.protect(then(refuse), 4)


@pytest.mark.parametrize("flags", [(), ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")], ids=str)
def test_a_jump_within_c_is_as_ever(copy_of, flags):
    c = Functions(path := copy_of("leaving.c", *flags))

    def jump(n):
        assert (c.protect_inside(3), c.protect_on_thread(4), c.protect(c.throw, 5)) == (-3, -4, -5)
        assert [load(os.fspath(path)).protect_inside(6) for load in (ctypes.CDLL, ctypes.PyDLL)] == [-6, -6]
        return n

    assert c.apply(jump, 1) == jump(1)


def test_outside_callbacks_a_librarys_thread_jumps_while_another_user_holds_the_gil(path):
    code = """
        import ctypes, faulthandler, leaving
        faulthandler.dump_traceback_later(60, exit=True)
        c = leaving.Functions(path)
        print(c.protect(lambda n: c.throw(n), 3), ctypes.PyDLL(path).protect_on_thread(4))
    """
    assert child(code, path=path) == "-3 -4"


def test_a_callback_that_ends_on_another_thread_leaves_jumps_watched(c):
    events = []

    def function(n):
        thread = threading.Thread(target=c.apply, args=(abs, 1))
        thread.start()
        thread.join()
        try:
            c.throw(n)
        finally:
            events.append(n)

    assert (c.protect(function, 2), events) == (-2, [2])


def test_the_first_library_that_jumps_is_loaded_inside_a_callback(cc):
    code = """
        def function(buffer):
            throw = pyrtmod.load_module(thrower).declare("void jump(void *)")
            try:
                throw(buffer)
            finally:
                print("cleaned up")
        print(pyrtmod.load_module(catcher).declare("int protect(void (*)(void *))")(function))
    """
    catcher = "#include <setjmp.h>\nint protect(void f(void *)) { jmp_buf b; if (setjmp(b)) return 7; f(b); return 0; }"
    thrower = "#include <setjmp.h>\nvoid jump(jmp_buf b) { longjmp(b, 1); }"
    assert child(code, catcher=cc(catcher), thrower=cc(thrower)) == "cleaned up\n7"


def test_across_a_callback_that_ctypes_made(path):
    code = """
        import ctypes, leaving
        c, sys.unraisablehook = leaving.Functions(path), id  # ctypes reports whatever leaves its callbacks
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
        def function(n):
            try:
                c.throw(n)
            finally:
                print("cleaned up")
        print(c.protect(function, 3))
    """
    assert child(code, path=path) == "cleaned up\n-3"


def test_the_caller_of_a_callback_keeps_its_registers(c):
    def jump(n):
        return c.protect(lambda n: c.throw(n), n)

    assert c.keep_registers(jump, 1.5, 2) == c.keep_registers(lambda n: -n, 1.5, 2) == 2 * 3.5 * 6.5 - 14 + 22 + 26


def test_a_library_that_is_loaded_after_the_first_callback(c, copy_of):
    c.apply(abs, 1)
    later, events = Functions(copy_of("leaving.c", name="later")), []

    def function(n):
        with contextlib.ExitStack() as stack:
            stack.callback(events.append, n)
            later.throw(n)

    assert (later.protect(function, 2), events) == (-2, [2])


@pytest.mark.peers
def test_when_a_greenlet_switches_while_a_jump_waits(c):
    import greenlet

    main = greenlet.getcurrent()

    def function(n):
        try:
            c.throw(n)
        finally:
            main.switch()

    both = [greenlet.greenlet(lambda n=n: c.protect(function, n)) for n in (1, 2)]
    for each in both:
        each.switch()
    assert [each.switch() for each in reversed(both)] == [-2, -1]


def test_a_library_that_sets_signal_handlers_is_watched_too(cc):
    text = """
        #include <setjmp.h>
        #include <signal.h>
        static sigjmp_buf back;
        void jump(void) { siglongjmp(back, 1); }
        int protect(void f(void)) { sigaction(SIGUSR1, 0, 0); return sigsetjmp(back, 1) ? 7 : (f(), 0); }
    """
    module, events = pyrtmod.load_module(cc(text)), []

    def function():
        try:
            module.declare("void jump(void)")()
        finally:
            events.append("cleaned up")

    assert (module.declare("int protect(void (*)(void))")(function), events) == (7, ["cleaned up"])


def test_a_jump_from_a_handler_on_a_small_stack_is_as_ever(cc, path):
    text = """
        #include <setjmp.h>
        #include <signal.h>
        static sigjmp_buf back;
        static void handler(int number) { siglongjmp(back, 1); }
        int probe(void) {
            static char room[16384];
            sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, 0);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
            return sigsetjmp(back, 1) ? 7 : raise(SIGUSR1);
        }
    """
    code = """
        import leaving
        leaving.Functions(path).apply(abs, 1)
        print(pyrtmod.load_module(prober).declare("int probe(void)")())
    """
    assert child(code, path=path, prober=cc(text)) == "7"
