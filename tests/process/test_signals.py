"""Signals around calls that call back. Each test has a process of its own to change."""

import pytest

from support import child

pytestmark = pytest.mark.linux

SOURCE = """
#include <signal.h>
#include <unistd.h>
static volatile int caught;
static void on_signal(int number) { caught++; }
void install(int number) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaddset(&action.sa_mask, SIGUSR1);
    sigaction(number, &action, 0);
}
int count(void) { return caught; }
long setting(int number, int which) {
    struct sigaction action;
    sigaction(number, 0, &action);
    long all[] = {(long)action.sa_handler, action.sa_flags, sigismember(&action.sa_mask, SIGUSR1)};
    return all[which];
}
int apply(int (*f)(void), int number) { if (number) raise(number); return f(); }
int install_and_apply(int (*f)(void), int number) { install(number); return f(); }
void wait_for(int (*done)(void), int number) { if (number) raise(number); while (!done()) usleep(100); }
"""
PRELUDE = """
        import ctypes, signal, time, pytest
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(100)
        plain, module = ctypes.CDLL(path), pyrtmod.load_module(path)
        plain.setting.restype = ctypes.c_long
        apply = module.declare("int apply(int (*)(void), int)")
        wait_for = module.declare("void wait_for(int (*)(void), int)")
        settings = lambda: [plain.setting(n, i) for n in (2, 14, 15) for i in range(3)]
        def assert_untouched():
            before, during = settings(), []
            handlers = list(map(signal.getsignal, (2, 14, 15)))
            for _ in range(2):
                apply(lambda: during.append(settings()) or 0, 0)
            assert during == [before, before] and settings() == before
            assert list(map(signal.getsignal, (2, 14, 15))) == handlers
            assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())
"""


@pytest.fixture
def check(cc):
    return lambda code, **values: child(PRELUDE + code, path=cc(SOURCE), **values)


def test_cs_own_handler_stays(check):
    code = """
        assert_untouched()
        plain.install(2)
        assert_untouched()
        print(apply(lambda: 7, 2), plain.count())
    """
    assert check(code) == "7 1"


def test_a_handler_that_c_installs_during_the_call_stays(check):
    code = """
        during = []
        module.declare("int install_and_apply(int (*)(void), int)")(lambda: during.extend(settings()) or 0, 2)
        signal.raise_signal(2)
        print(during == settings(), plain.count(), signal.getsignal(2) is signal.default_int_handler)
    """
    assert check(code) == "True 1 True"


def test_a_handler_that_a_callback_installs_stays(check):
    code = """
        def install():
            signal.signal(2, print)
            return apply(lambda: 0, 0)
        apply(install, 0)
        print(signal.getsignal(2) is print)
    """
    assert check(code) == "True"


def test_asyncio_keeps_its_flags_and_gets_each_signal_once(check):
    code = """
        import asyncio
        async def main():
            seen, loop = asyncio.Queue(), asyncio.get_running_loop()
            loop.add_signal_handler(15, seen.put_nowait, "term")
            loop.add_signal_handler(signal.SIGUSR2, seen.put_nowait, "end")
            assert_untouched()
            apply(lambda: 0, 15)
            signal.raise_signal(signal.SIGUSR2)
            print([await seen.get(), await seen.get()])
        asyncio.run(main())
    """
    assert check(code) == "['term', 'end']"


def test_a_chained_faulthandler(check, tmp_path):
    code = """
        import faulthandler
        ran = []
        with open(log, "w+") as file:
            faulthandler.register(2, file, chain=True)
            assert_untouched()
            for _ in range(2):
                with pytest.raises(KeyboardInterrupt):
                    apply(lambda: ran.append(1) or 0, 2)
            file.seek(0)
            print(ran, file.read().count("most recent call first"))
    """
    assert check(code, log=tmp_path / "log") == "[1, 1] 2"


@pytest.mark.parametrize("where", ["in C", "in the callback"])
@pytest.mark.parametrize(("number", "error"), [(2, "KeyboardInterrupt"), (15, "TimeoutError"), (10, "TimeoutError")])
def test_callbacks_keep_running_after_an_interrupt(check, where, number, error):
    code = f"""
        def time_out(number, frame):
            raise TimeoutError
        signal.signal(15, time_out)
        signal.signal(10, time_out)
        from pyrtmod.cabi.ffi import entry_points
        entry_points._SKIP_SECONDS = 1000
        calls = []
        def done():
            calls.append(1)
            if len(calls) == 1 and not in_c:
                signal.raise_signal(number)
                calls.append("not interrupted")
            return len(calls) >= 5
        with pytest.raises({error}):
            wait_for(done, number if in_c else 0)
        print(calls)
    """
    assert check(code, number=number, in_c=where == "in C") == "[1, 1, 1, 1, 1]"


def test_an_interrupt_wins_over_an_earlier_failure(check):
    code = """
        steps = iter([lambda: 1 // 0, lambda: signal.raise_signal(2), lambda: 1])
        with pytest.raises(KeyboardInterrupt) as caught:
            wait_for(lambda: next(steps)(), 0)
        print(type(caught.value.__context__).__name__)
    """
    assert check(code) == "ZeroDivisionError"


def test_a_callback_that_always_raises_is_logged_while_c_waits(check):
    code = """
        import logging
        seen = []
        handler = logging.Handler()
        handler.emit = seen.append
        logging.getLogger("pyrtmod").addHandler(handler)
        with pytest.raises(ZeroDivisionError):
            wait_for(lambda: len(seen) or 1 // 0, 0)
        print(["on_error=" in record.getMessage() for record in seen])
    """
    assert check(code) == "[True]"
