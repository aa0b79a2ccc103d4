"""A timer's handler raises at any point of a kernel's call. It must come out, and spoil no later call."""

import pytest

from support import child

pytestmark = pytest.mark.linux

STORM = """
        import itertools, random, signal
        from pyrtmod.process.call_state import thread
        from pyrtmod.tvm import thread_pool
        def stop(number, frame):
            raise kind
        kind = {"KeyboardInterrupt": KeyboardInterrupt, "TimeoutError": TimeoutError}[kind]
        signal.signal(signal.SIGALRM, stop)
        kernels = pyrtmod.load_module(path)
        def repeat(step):
            for _ in range(1_000_000):
                step()
            sys.exit("an interrupt was swallowed")
        def storm(step, longest):
            delays = random.Random(0)
            for _ in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, longest))
                    repeat(step)
                except kind:
                    pass
                assert thread.scope is None
"""
KINDS = ["KeyboardInterrupt", "TimeoutError"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_launch_never_returns_while_its_tasks_run(lib, kind):
    code = f"""{STORM}
        kernels["parallel"](3, -1, 0, 1)
        storm(kernels["endless"], 1e-3)
        print(kernels["parallel"](3, -1, 0, 1), [worker.team for worker in thread_pool._workers])
    """
    assert child(code, kind=kind, path=lib("ffi_slots")) == "3 [None, None]"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("recipe", ["ffi_symbols", "packed_slots"])
def test_no_service_loses_an_interrupt(lib, recipe, kind):
    code = f"""{STORM}
        pyrtmod.register_func("test.callback", lambda value: value)
        def step():
            assert kernels["workspace"](64) and kernels["workspace"](40_000) and kernels["forward"](7) == 7
        step()
        storm(step, 4e-4)
        step()
    """
    assert child(code, kind=kind, path=lib(recipe)) == ""


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("recipe", ["ffi_leaf", "ffi_slots"])
def test_an_interrupt_wins_over_the_kernels_own_error(lib, recipe, kind):
    code = f"""{STORM}
        def step():
            try:
                kernels["fail"]("KeyError", "its own")
            except KeyError:
                pass
        step()
        storm(step, 2e-4)
        step()
    """
    assert child(code, kind=kind, path=lib(recipe)) == ""
