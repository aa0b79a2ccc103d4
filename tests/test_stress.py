"""Each case runs in a process of its own, with a time limit."""

import pytest

from support import child

pytestmark = [pytest.mark.stress, pytest.mark.glibc]


def test_16_threads_load_call_reload_and_close(lib):
    code = """
        import numpy as np, random
        from concurrent.futures import ThreadPoolExecutor
        from support import is_mapped
        sys.setswitchinterval(1e-5)
        pyrtmod.register_func("test.callback", lambda x: x + 1)
        shared = [pyrtmod.load_module(paths[0], reloadable=True)]
        def work(seed):
            rng, values, done = random.Random(seed), np.ones(9, "float32"), 0
            for _ in range(120):
                try:
                    own = lambda: pyrtmod.load_module(rng.choice(paths), reloadable=rng.random() < 0.3)
                    module = shared[0] if rng.random() < 0.5 else own()
                    for _ in range(3):
                        assert module["add"](seed, 1) == module["forward"](seed) == seed + 1
                    module["copy"](values[1:], np.from_dlpack(pyrtmod.empty(8)))
                    done += 1
                    action = rng.randrange(12)
                    if action == 0:
                        gc.collect()
                    elif action == 1:
                        assert module["parallel"](0, -1, 0, 1)
                    elif action < 4:
                        old, shared[0] = shared[0], shared[0].reload()
                        old.close()
                    elif action == 4:
                        with pyrtmod.load_module(basics) as plain:
                            box = plain.declare("int *box_new(int)", release="box_free")(seed)
                            assert plain.declare("int apply(int (*)(int), int)")(abs, -seed) == seed
                except pyrtmod.ClosedError:
                    pass
            return done
        with ThreadPoolExecutor(16) as threads:
            assert sum(threads.map(work, range(16))) > 500
        shared.clear()
        gc.collect()
        print(is_mapped(os.path.dirname(basics)), is_mapped("pyrtmod-stub"))
    """
    paths = [str(lib(name)) for name in ("ffi_symbols", "packed_symbols", "ffi_slots")]
    assert child(code, paths=paths, basics=lib("basics")) == "False False"


CYCLES = {
    "library": ("plugin", "with pyrtmod.DSOLibrary(path) as library: library.get_symbol('twice')"),
    "c": ("plugin", "pyrtmod.load_module(path).declare('int twice(int)')(1)"),
    "c callback": (
        "basics",  # which can start threads, so it has to be closed
        "with pyrtmod.load_module(path) as m: m.declare('int apply(int (*)(int), int)')(lambda x: x, 1)",
    ),
    "packed": ("packed_slots", "pyrtmod.load_module(path)['workspace'](64)"),
    "ffi": ("ffi_symbols", "pyrtmod.load_module(path)['workspace'](64)"),
    "reloadable": ("plugin", "pyrtmod.load_module(path, reloadable=True)['twice'](1)"),
}


def assert_cycles_flat(path, statement, count=10_000):
    code = f"""
        from support import assert_flat, is_mapped
        def cycle():
            {statement}
        assert_flat(cycle, {count})
        print(is_mapped(os.path.dirname(path)))
    """
    assert child(code, path=path) == "False"


@pytest.mark.parametrize("kind", CYCLES)
def test_10_000_loads_stay_flat(lib, kind):
    assert_cycles_flat(lib(CYCLES[kind][0]), CYCLES[kind][1])


@pytest.mark.peers
def test_10_000_relax_models_stay_flat(compiled):
    assert_cycles_flat(compiled / "mlp.so", "pyrtmod.load_module(path)(pyrtmod.empty((1, 8)))")


@pytest.mark.corpus
def test_10_000_graph_models_stay_flat(corpus):
    assert_cycles_flat(corpus / "v0.19" / "convnet.so", "pyrtmod.load_module(path)(pyrtmod.empty((1, 3, 8, 8)))")


def test_workers_stay_flat(lib):
    """Fewer rounds, since each starts an interpreter; one leaked descriptor would still show."""
    statement = "pyrtmod.load_module(path, isolated=True)['address'](pyrtmod.empty(9))"
    assert_cycles_flat(lib("ffi_leaf"), statement, 50)


def test_fork_while_other_threads_are_busy(lib):
    code = """
        import signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        kernels, remote = pyrtmod.load_module(path), pyrtmod.load_module(plugin, isolated=True)
        resources, stop = pyrtmod.default_resources(), threading.Event()
        def register():
            pyrtmod.register_func("busy", len, override=True)
            resources.cleanup("c")
            kernels.library.get_symbol("absent")
        jobs = [
            register,
            lambda: kernels["parallel"](0, -1, 0, 1),
            lambda: pyrtmod.load_module(plugin).close(),
            lambda: remote["twice"](1),
        ]
        for job in jobs:  # a lock of Python's import system would stay held in the child
            job()
        def repeat(job):
            while not stop.is_set():
                job()
        threads = [threading.Thread(target=repeat, args=[job]) for job in jobs]
        for thread in threads:
            thread.start()
        statuses = set()
        for _ in range(20):
            if not (pid := os.fork()):
                signal.alarm(60)
                results = [job() for job in jobs]
                os._exit(0 if results[1::2] == [2, 2] else 1)
            statuses.add(os.waitpid(pid, 0)[1])
        stop.set()
        for thread in threads:
            thread.join()
        print(statuses)
    """
    assert child(code, {"PYRTMOD_NUM_THREADS": 2}, path=lib("ffi_symbols"), plugin=lib("plugin")) == "{0}"


def test_ctrl_c(lib):
    code = """
        import itertools, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        plain, kernels = pyrtmod.load_module(basics), pyrtmod.load_module(path)
        remote = pyrtmod.load_module(basics, isolated=True)
        apply, hang = plain.declare("int apply(int (*)(int), int)"), remote.declare("void hang(void)")
        pyrtmod.register_func("test.callback", lambda: time.sleep(100))
        def busy():
            for _ in itertools.count():
                kernels["workspace"](64), apply(abs, 1)
        calls = [lambda: apply(time.sleep, 100), kernels["forward"], hang]
        calls += [lambda: kernels["parallel"](2, -1, 0, 1 << 40), *[busy] * 200]
        for number, call in enumerate(calls):
            delay = 0.2 if number < 4 else 0.002
            timer = threading.Timer(delay, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
            try:
                timer.start()
                call()
            except KeyboardInterrupt:
                timer.join()
            else:
                raise AssertionError(number)
        print(kernels["parallel"](2, -1, 0, 1), remote.declare("int add(int, int)")(1, 2))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    """
    assert child(code, basics=lib("basics"), path=lib("ffi_symbols")) == "2 3"


@pytest.mark.parametrize("attempt", range(3))
def test_exit_with_everything_alive(lib, attempt):
    code = """
        import numpy as np, threading
        plain, kernels = pyrtmod.load_module(basics), pyrtmod.load_module(path, reloadable=True)
        idle, busy = (pyrtmod.load_module(basics, isolated=True) for _ in range(2))
        boxes = [m.declare("int *box_new(int)", release="box_free")(1) for m in (plain, idle, busy)]
        tensors = pyrtmod.empty(5), np.from_dlpack(pyrtmod.empty(5)), pyrtmod.from_dlpack(np.ones(3))
        begun = threading.Semaphore(0)
        pyrtmod.register_func("test.callback", lambda: (begun.release(), threading.Event().wait()))
        apply = plain.declare("int apply(int (*)(int), int)")
        for call in (
            plain.declare("void hang(void)"),
            busy.declare("void hang(void)"),
            lambda: kernels["parallel"](2, -1, 0, 1 << 40),
            lambda: any(apply(abs, 0) for _ in iter(int, 1)),
            kernels["forward"],
        ):
            threading.Thread(target=call, daemon=True).start()
        begun.acquire()
        print("done")
    """
    warnings = {"PYTHONWARNINGS": "default::ResourceWarning"}
    assert child(code, warnings, basics=lib("basics"), path=lib("ffi_symbols")) == "done"
