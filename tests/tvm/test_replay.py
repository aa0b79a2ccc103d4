"""A model's later runs replay its kernel calls, and must behave as the first ones do."""

import gc
import shutil
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tvm_builds import built_by_tvm

import pyrtmod
from pyrtmod.tvm.relax import replay
from support import is_mapped, need, usage

pytestmark = [pytest.mark.linux, pytest.mark.peers]
SMALL = ("lstm", "bert", "convnet")
RUNS = [np.arange(4, dtype="float32") * n for n in range(1, replay.RUNS_BEFORE_REPLAY + 5)]


@pytest.fixture
def tempting():
    return built_by_tvm("compile_replayed.py") / "tempting.so"


@pytest.fixture
def model(tempting):
    with pyrtmod.load_module(tempting) as module:
        yield module


def test_small_models_are_replayed_and_match_the_interpreter_and_tvm(monkeypatch):
    need("torch")
    folder = built_by_tvm("compile_small.py", *SMALL)
    for name in SMALL:
        main = pyrtmod.load_module(folder / f"{name}.so")["main"]
        recorded = np.load(folder / f"{name}.npz")
        inputs = [recorded["input"] * scale for scale in range(1, 41)]
        with monkeypatch.context() as patch:
            patch.setattr(replay, "RUNS_BEFORE_REPLAY", len(inputs))
            interpreted = [main(x) for x in inputs]
        with monkeypatch.context() as patch, ThreadPoolExecutor(4) as threads:
            patch.delattr(replay, "interpret")
            replayed = [main(inputs[0]), *threads.map(main, inputs[1:])]
        assert np.array_equal(replayed[0], recorded["output"])
        assert all(map(np.array_equal, replayed, interpreted))
        with pytest.raises(TypeError, match="expected dtype float32, not float64"):
            main(inputs[0].astype("float64"))


def test_what_a_registered_function_keeps_stays_and_the_function_can_be_replaced(model):
    first, second = [], []
    pyrtmod.register_func("demo.show", first.append)
    results = [model["shows"](x) for x in RUNS]
    pyrtmod.register_func("demo.show", second.append, override=True)
    model["shows"](RUNS[0])
    assert len(second) == 1
    for x, shown, result in zip(RUNS, first, results, strict=True):
        assert np.array_equal(shown, 2 * x) and np.array_equal(result, x * x + 2 * x)


@pytest.mark.parametrize(
    "keep", [lambda t: t.numpy()[1:], lambda t: np.from_dlpack(t)[1:], lambda t: memoryview(t.numpy())[1:]]
)
def test_a_result_that_lives_on_only_in_a_view_is_not_overwritten(model, keep):
    kept = [keep(model["views"](x)[1][0]) for x in RUNS]
    assert [view.tolist() for view in kept] == [(2 * x[1:, None]).tolist() for x in RUNS]


def test_a_number_that_is_no_part_of_the_form_is_read_at_each_run(model):
    for factor, x in enumerate(RUNS):
        assert np.array_equal(model["scaled"](x, factor + 0.5), 2 * x * (factor + 0.5))


def test_results_share_memory_with_no_input_and_no_later_result(model):
    inputs = [pyrtmod.tensor(x) for x in RUNS]
    results = [model["views"](x) for x in inputs]
    for x, given, (square, (column, shape)) in zip(RUNS, inputs, results, strict=True):
        given.numpy()[:] = -1
        assert np.array_equal(square, x.reshape(2, 2)) and shape == (4,)
        assert np.array_equal(column, 2 * x.reshape(4, 1))


@pytest.mark.parametrize("offset", [0, 1])
def test_writes_to_an_input_reach_it(model, offset):
    x = pyrtmod.empty(5).numpy()[offset : offset + 4]
    assert [model["in_place"](x).numpy()[0] for _ in range(6)] == [3, 6, 9, 12, 15, 18]
    assert x.tolist() == [6] * 4


@pytest.mark.parametrize("successors", [16, 2])
def test_shapes_that_depend_on_data(model, monkeypatch, successors):
    monkeypatch.setattr(replay, "_MAX_SUCCESSORS", successors)  # past these, the interpreter takes over
    for count in [1, 2, 3, 4] * 3:
        x = np.arange(4, dtype="float32") % count
        assert model["distinct"](x).numpy().tolist() == [6 * n for n in range(count)]


@pytest.mark.parametrize("error", [KeyboardInterrupt, LookupError])
def test_a_failing_callback_stops_the_run_and_spoils_no_other(model, error):
    calls = []

    @pyrtmod.register_func("demo.inside")
    def inside():
        calls.append(None)
        if len(calls) == 2 * len(RUNS) + 1:
            raise error

    for _ in range(2):
        assert all(np.array_equal(model["calls_back"](x), 3 * x + 2) for x in RUNS)
        if len(calls) == 2 * len(RUNS):
            with pytest.raises(error):
                model["calls_back"](RUNS[0])
    assert len(calls) == 4 * len(RUNS) + 1


def test_a_timer_interrupts_replays_without_being_lost(model):
    pyrtmod.register_func("demo.inside", lambda: None)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for attempt in range(300):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + attempt * 1e-6)
                for _ in range(100_000):
                    result = model["calls_back"](RUNS[0])
            assert signal.getsignal(signal.SIGALRM) is signal.default_int_handler
            result = model["calls_back"](RUNS[1])
            assert np.array_equal(result, 3 * RUNS[1] + 2)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_callback_may_run_the_same_function(model):
    inner = []

    @pyrtmod.register_func("demo.inside")
    def inside():
        if len(inner) % 2 == 0:
            inner.append(None)
            inner.append(model["calls_back"](RUNS[-1]))

    assert all(np.array_equal(model["calls_back"](x), 3 * x + 2) for x in RUNS)
    assert all(np.array_equal(result, 3 * RUNS[-1] + 2) for result in inner[1::2])


def test_closing_ends_replays_and_unmaps(tempting, tmp_path):
    path = shutil.copy(tempting, tmp_path)
    module = pyrtmod.load_module(path)
    function = module["any_length"]
    for x in RUNS:
        function(x)
    module.close()
    assert not is_mapped(path)
    with pytest.raises(pyrtmod.ClosedError):
        function(RUNS[0])


def test_a_registered_native_function_can_be_replaced(model):
    pyrtmod.register_func("demo.show", model["any_length"])
    shows, shown = model["shows"], []
    for x in RUNS:
        shows(x)
    pyrtmod.register_func("demo.show", shown.append, override=True)
    shows(RUNS[0])
    assert len(shown) == 1


def test_clearing_the_memory_manager_frees_what_replays_hold(model):
    x = pyrtmod.tensor(RUNS[0])
    for _ in RUNS:
        model["any_length"](x)
    gc.collect()  # the tracebacks of other tests may hold some
    replays = weakref.WeakSet(o for o in gc.get_objects() if type(o) is replay.Replay)
    assert replays
    pyrtmod.get_global_func("vm.builtin.memory_manager.clear")()
    assert not replays and model["any_length"](RUNS[0]).numpy() == 28


@pytest.mark.stress
def test_memory_is_bounded_over_10_000_shapes(model):
    ones = pyrtmod.tensor(np.ones(11_000, "float32")).numpy()

    def run_lengths(lengths):
        for length in lengths:
            for _ in range(replay.RUNS_BEFORE_REPLAY + 2):
                assert model["any_length"](ones[:length]).numpy() == 2 * length
        return usage()[-1]

    before = run_lengths(range(10_001, 11_000))
    assert run_lengths(range(1, 10_001)) - before < 32 << 20  # all of their tensors are 400 MB
