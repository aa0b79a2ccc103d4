"""Kernels in processes that have changed what a thread is, or are ending."""

import pytest

from support import child, need

THREE_THREADS = {"PYRTMOD_NUM_THREADS": 3}


@pytest.mark.linux
@pytest.mark.peers
@pytest.mark.parametrize("early", ["", "pyrtmod.load_module(path)"])
def test_under_gevent(lib, early):
    need("gevent")
    code = f"""
        {early}
        import gevent.event, gevent.monkey
        gevent.monkey.patch_all()
        from pyrtmod.process.call_state import thread
        before = os.sched_getaffinity(0)
        kernels = pyrtmod.load_module(path)
        second_has_entered, first_has_left = gevent.event.Event(), gevent.event.Event()
        @pyrtmod.register_func("test.callback")
        def take_turns(turn):
            if turn == 2:
                second_has_entered.set()
            (second_has_entered if turn == 1 else first_has_left).wait()
            return turn
        jobs = [gevent.spawn(kernels["forward"], turn) for turn in (1, 2)]
        jobs[0].link(lambda job: first_has_left.set())
        jobs += [gevent.spawn(kernels["parallel"], count, -1, 1, 3) for count in (0, 2, 4)]
        results = [job.get() for job in jobs]
        print(results, os.sched_getaffinity(0) == before, thread.scope)
    """
    expected = "[1, 2, 3, 2, 4] True None"
    assert child(code, THREE_THREADS, path=lib("ffi_slots")) == expected


def test_a_first_parallel_kernel_at_exit(lib):
    code = """
        import atexit
        parallel = pyrtmod.load_module(path)["parallel"]
        atexit.register(lambda: print(parallel(0, -1, 0, 1)))
    """
    assert child(code, THREE_THREADS, path=lib("ffi_slots")) == "3"


def test_a_parallel_kernel_in_a_finalizer_at_exit(lib):
    code = """
        class Late:
            def __del__(self, parallel=pyrtmod.load_module(path)["parallel"], write=os.write):
                write(1, b"%d" % parallel(0, -1, 0, 1))
        late = Late()
    """
    assert child(code, THREE_THREADS, path=lib("ffi_slots")) == "1"


@pytest.mark.linux
def test_in_a_subinterpreter(lib, cc):
    inside = f"""if True:
        import pyrtmod
        kernels = pyrtmod.load_module({str(lib("ffi_slots"))!r})
        try:
            kernels["fail"]("KeyError", "its text")
        except Exception as error:
            print(repr(error), kernels["parallel"](0, -1, 0, 1), flush=True)
    """
    embedder = cc("""
        void *PyThreadState_Get(void), *PyThreadState_Swap(void *), *Py_NewInterpreter(void);
        void Py_EndInterpreter(void *);
        int PyRun_SimpleString(const char *);
        void run(const char *code) {
            void *outer = PyThreadState_Get(), *inner = Py_NewInterpreter();
            PyRun_SimpleString(code);
            Py_EndInterpreter(inner);
            PyThreadState_Swap(outer);
        }
    """)
    code = "import ctypes; ctypes.PyDLL(path).run(inside.encode())"
    assert child(code, THREE_THREADS, inside=inside, path=embedder) == "KeyError('its text') 1"
