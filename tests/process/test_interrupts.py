"""A timer's handler raises at any point of a loop. Nothing may be lost, leaked or released twice."""

import pytest

from support import child

pytestmark = pytest.mark.linux

STORM = """
        import random, signal, time
        from pyrtmod.process.references import Reference
        class Stop(Exception):
            pass
        def stop(number, frame):
            raise kind
        kind = {"KeyboardInterrupt": KeyboardInterrupt, "Stop": Stop}[kind]
        signal.signal(signal.SIGALRM, stop)
        def repeat(step):
            deadline = time.monotonic() + 20
            while time.monotonic() < deadline:
                step()
            sys.exit("an interrupt was swallowed")
        def storm(step, longest=4e-4):
            delays = random.Random(0)
            for _ in range(500):
                try:
                    signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, longest))
                    repeat(step)
                except kind:
                    pass
            gc.collect()
            assert signal.getsignal(signal.SIGALRM) is stop
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        made, released = [], []
        class Owner:
            release = released.extend  # a built-in, which like native code runs to its end
        def new_handle():
            handle = pyrtmod.Handle(value := object(), Owner())
            made.append(value)
            return handle
"""
STEPS = {
    "with": "with new_handle(): pass",
    "dropped": "new_handle()",
    "release_all": "pyrtmod.release_all([new_handle(), new_handle()])",
    "cycle": "cycle = [new_handle()]; cycle.append(cycle)",
    "reference": "reference = Reference(Owner().release, [value := object()]); made.append(value)",
    "resource": "resources = pyrtmod.ResourceManager(); resources.create('c', 'n', new_handle()); "
    "resources.delete('c', 'n')",
    "cleanup": "resources = pyrtmod.ResourceManager(); resources.create('c', 'n', new_handle()); resources.cleanup('c')",
}


@pytest.mark.parametrize("kind", ["KeyboardInterrupt", "Stop"])
@pytest.mark.parametrize("step", STEPS)
def test_everything_is_released_once(step, kind):
    code = f"""{STORM}
        def step():
            {STEPS[step]}
        step()
        storm(step)
        gc.collect()
        print(len(set(made) - set(released)), len(released) - len(set(released)))
    """
    assert child(code, kind=kind) == "0 0"


def test_tensors_and_loans_swallow_no_interrupt():
    code = f"""{STORM}
        from pyrtmod.arrays.pool import StoragePool
        pool = StoragePool(64, 1 << 20)
        lent = pyrtmod.from_dlpack(pyrtmod.empty(4)), pyrtmod.empty(4).__dlpack__()
        gc.set_threshold(5)
        storm(lambda: (pyrtmod.empty(4), pool.take(100), [[] for _ in range(20)]))
        print("done")
    """
    assert child(code, kind="KeyboardInterrupt") == "done"


def test_a_stuck_release_is_interrupted_and_not_repeated():
    code = """
        import signal, pytest
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        class Stuck:
            def release(self, values):
                print("releasing")
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                os.read(os.pipe()[0], 1)
        with pytest.raises(KeyboardInterrupt):
            pyrtmod.Handle(1, Stuck()).close()
        gc.collect()
    """
    assert child(code) == "releasing"


@pytest.mark.parametrize("reloadable", [False, True])
def test_loading_leaks_no_descriptor_and_no_mapping(lib, reloadable):
    code = f"""{STORM}
        import warnings
        warnings.simplefilter("ignore", ResourceWarning)  # Python's own `open` can be cut short
        def step():
            pyrtmod.load_module(path, reloadable=reloadable).close()
        def held():
            gc.collect()
            with open("/proc/self/maps") as maps:
                return len(os.listdir("/proc/self/fd")), maps.read().count(folder)
        step()
        before = held()
        storm(step, longest=3e-3)
        print(held() == before or (before, held()))
    """
    path = lib("ffi_symbols")
    values = {"path": path, "folder": path.parent, "reloadable": reloadable}
    assert child(code, kind="KeyboardInterrupt", **values) == "True"


def test_declared_handles_are_all_released(lib):
    code = f"""{STORM}
        module = pyrtmod.load_module(path)
        new = module.declare("int *box_new(int)", release="box_free")
        get = module.declare("int box_get(const int *)")
        def step():
            with new(1) as box:
                get(box)
        step()
        storm(step)
        print(module.declare("int boxes_alive(void)")())
    """
    assert child(code, kind="KeyboardInterrupt", path=lib("basics")) == "0"


@pytest.mark.glibc
@pytest.mark.parametrize("step", ["library.close()", "library.cycle = library"])
def test_opening_and_closing_leaks_no_mapping(lib, step):
    """The reference has no pin, so it must go however the step ends."""
    code = f"""{STORM}
        from pyrtmod.dso.request import Request
        from pyrtmod.dso.open import open_library
        from pyrtmod.dso.library import LibraryHandle, library_on
        def step():
            library = library_on(LibraryHandle(path, None, open_library(Request(path))))
            {step}
        step()
        storm(step)
        with open("/proc/self/maps") as maps:
            print(maps.read().count(path))
    """
    assert child(code, kind="KeyboardInterrupt", path=lib("basics")) == "0"
