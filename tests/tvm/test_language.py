"""Language models compiled by today's TVM, against its own results."""

import pickle
import runpy
import sys
import venv
import weakref
from pathlib import Path
from random import Random

import numpy as np
import pytest

import pyrtmod
from pyrtmod.tvm.series import RUNS_BEFORE_SERIES, Series
from support import FIXTURES, ROOT, child, need, run

pytestmark = [pytest.mark.linux, pytest.mark.peers]
SCRIPTS = runpy.run_path(str(FIXTURES / "tvm" / "language_scripts.py"))
RUNTIME = runpy.run_path(str(FIXTURES / "tvm" / "generation.py"))["with_pyrtmod"]()
Session, some_tokens = SCRIPTS["Session"], SCRIPTS["some_tokens"]


def python_with_only(folder, *packages):
    venv.create(folder)
    site = next((folder / "lib").glob("*/site-packages"))
    for package in packages:
        home = Path(__import__(package).__file__).parent
        for path in (home, *home.parent.glob(f"{package}.libs")):
            (site / path.name).symlink_to(path)
    python = folder / "bin" / Path(sys.executable).name
    assert "No module named 'tvm_ffi'" in run("-c", "import tvm_ffi", python=python).stderr
    return python


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    need("tvm")
    folder = tmp_path_factory.mktemp("language")
    done = run(FIXTURES / "tvm" / "compile_language.py", folder, timeout=900)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def observed(tiny):
    """What the scripts saw without TVM, replayed and interpreted, and what they saw with it."""
    code = """
        import pathlib, pickle
        sys.path.insert(0, fixtures)
        import generation, language_scripts
        from pyrtmod.tvm import calls
        from pyrtmod.tvm.models import replay
        seen = []
        for replay.RUNS_BEFORE_REPLAY, calls.RUNS_BEFORE_SERIES in ((0, 1), (10**9, 10**9)):
            seen.append(language_scripts.observe(generation.with_pyrtmod(), pathlib.Path(folder)))
        pathlib.Path(folder, "ours.pickle").write_bytes(pickle.dumps(seen))
    """
    python = python_with_only(tiny / "env", "numpy")
    child(code, python=python, folder=tiny, fixtures=FIXTURES / "tvm")
    return [pickle.loads((tiny / f"{name}.pickle").read_bytes()) for name in ("ours", "observed")]


def assert_close(got, expected, where=(), within=1e-4):
    if isinstance(expected, (list, tuple)):
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_close(*pair, (*where, index), within)
    elif isinstance(expected, np.ndarray):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), where
        assert abs(got - expected).max(initial=0) <= within, where
    else:
        assert got == expected, where


@pytest.mark.parametrize("script", [script.__name__ for script in SCRIPTS["SCRIPTS"]])
def test_random_scripts_see_what_they_see_under_tvm(observed, script):
    (replayed, ours), theirs = observed
    assert all(theirs[script])
    assert_close(replayed[script], ours[script], within=0)
    assert_close(ours[script], theirs[script])


def started(tiny, tokens, **options):
    session = Session(RUNTIME, tiny, **options)
    session.state("add_sequence", 0)
    session.feed({0: tokens})
    return session


def test_a_full_cache_stays_usable(tiny):
    tokens = some_tokens(Random(0), 40)
    small, large = started(tiny, tokens, capacity=32), started(tiny, tokens)
    small.state("add_sequence", 1)
    for refused in (lambda: small.begin({0: 1, 1: 1}), lambda: small.state("fork_sequence", 0, 2)):
        with pytest.raises(pyrtmod.CallError, match="the KV cache is full"):
            refused()
    assert_close(small.feed({0: [3, 4]}), large.feed({0: [3, 4]}))
    small.state("remove_sequence", 0)
    assert_close(small.feed({1: [*tokens, 3, 4, 5]})[-1:], large.feed({0: [5]}))


def test_sliding_layers_agree_in_chunks_in_forks_and_token_by_token(tiny):
    tokens = some_tokens(Random(1), 90)
    single, chunked = (started(tiny, tokens[:20], library="mixed.so") for _ in range(2))
    expected = np.concatenate([single.feed({0: [token]}) for token in tokens[20:]])
    for sequence, start in enumerate(range(20, 90, 23)):
        chunked.state("fork_sequence", sequence, sequence + 1)
        logits = chunked.feed({sequence + 1: tokens[start : start + 23]})
        assert_close(logits, expected[start - 20 : start + 3])
    with pytest.raises(ValueError, match=r"can take 23 tokens .* not 24"):
        chunked.begin({0: 24})


def test_mistakes_in_a_step_are_named(tiny):
    session = started(tiny, [1, 2, 3])
    with pytest.raises(pyrtmod.CallError, match="call kv_state_begin_forward"):
        session.run([1])
    for arguments, error, words in [
        (((7,), (1,)), pyrtmod.NotFoundError, "no sequence 7"),
        (((0, 0), (1, 1)), ValueError, "only once"),
        (((0,), (1, 1)), ValueError, "a length for each"),
        (((0,), (0,)), ValueError, "must be positive"),
        (((0,), (257,)), ValueError, "prefill chunk size of 256"),
        ((0, 1), TypeError, "sequence of ints"),
        (((0,), (3,), (-1, 0, 0)), pyrtmod.CallError, "tree attention"),
    ]:
        with pytest.raises(error, match=words):
            session.state("begin_forward", *arguments)
    assert session.paged("get_sequence_length", np.int64(0)) == 3
    session.state("begin_forward", np.array([0]), [np.int32(2)])
    with pytest.raises(ValueError, match=r"given 1 token.*announced 2"):
        session.run([1])
    assert_close(session.run([4, 5]), started(tiny, [1, 2, 3]).feed({0: [4, 5]}))
    session.state("remove_sequence", 0)
    with pytest.raises(pyrtmod.CallError, match="no step is under way"):
        session.run([4, 5])


def test_what_a_cache_cannot_do_is_named(tiny):
    session = started(tiny, [1, 2, 3])
    with pytest.raises(ValueError, match="without support_sliding_window"):
        session.paged("enable_sliding_window_for_seq", 0, 8, 0)
    with pytest.raises(pyrtmod.CallError, match="MLA"):
        session.paged("append_mla_kv", 0, np.zeros((1, 8), "float32"))
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(session.cache)
    metadata = session.paged("get_checkpoint_metadata", 0)
    with pytest.raises(ValueError, match="differ in dtype"):
        session.paged("prepare_import", 0, metadata.replace("float32", "float16"))
    session.paged("prepare_import", 0, metadata)
    with pytest.raises(ValueError, match=r"groups \[0, 1\] have not been imported"):
        session.paged("finish_import", 0)
    with pytest.raises(ValueError, match="has not been finished"):
        session.begin({0: 1})


def test_attention_in_two_parts_merges_to_the_whole(tiny):
    random, session = Random(2), started(tiny, [1, 2, 3])
    q, k, v = (SCRIPTS["noise"](random, 2, heads, 8) for heads in (4, 2, 2))
    whole, own, past = np.zeros((3, 2, 4, 8), "float32")
    own_lse, past_lse = np.zeros((2, 2, 4), "float32")
    session.begin({0: 2})
    session.paged("attention_with_shared_kv", 0, 0.3, q, k, v, whole)
    session.paged("self_attention", 0, 0.3, q, k, v, own, own_lse)
    session.paged("cross_attention", 0, 0.3, q, past, past_lse)
    session.paged("merge_attn_output_inplace", own, own_lse, past, past_lse)
    assert whole.any() and np.array_equal(own, whole)


def test_repeated_attention_runs_as_a_series_and_keeps_no_array(tiny, monkeypatch):
    session, runs, run_series = started(tiny, [1, 2, 3]), [], Series.__call__
    fused = SCRIPTS["noise"](Random(3), 1, 8, 8)
    session.begin({0: 1})

    def attend(fused, out):
        session.paged("attention_with_fused_qkv", 0, 0.3, fused, out)
        return np.array(out)

    def unaligned(shape):
        return pyrtmod.empty(np.prod(shape) + 1).numpy()[1:].reshape(shape)

    monkeypatch.setattr(Series, "__call__", lambda *arguments: runs.append(1) or run_series(*arguments))
    expected = attend(fused, unaligned((1, 4, 8)))
    for _ in range(2 * RUNS_BEFORE_SERIES):
        arrays = [pyrtmod.tensor(fused), pyrtmod.empty((1, 4, 8))]
        assert np.array_equal(attend(*arrays), expected)
        watches = [*map(weakref.ref, arrays)]
        del arrays
        assert not any(watch() for watch in watches)
    assert runs and expected.any()
    runs.clear()
    assert np.array_equal(attend(pyrtmod.tensor(fused), unaligned((1, 4, 8))), expected) and not runs
    session.model.close()
    with pytest.raises(pyrtmod.ClosedError):
        attend(pyrtmod.tensor(fused), pyrtmod.empty((1, 4, 8)))


def test_a_recurrent_state_forks_within_its_history(tiny):
    builtin, kernels = RUNTIME.builtin, pyrtmod.load_module(tiny / "state.so")
    functions = [kernels["get"]], [kernels["set"]]
    state = builtin("rnn_state_create")(1, 4, 3, *functions, [np.zeros(5, "float32")])
    builtin("kv_state_add_sequence")(state, 0)
    for value in range(1, 5):
        builtin("kv_state_begin_forward")(state, (0,), (1,))
        builtin("rnn_state_set")(state, 0, 0, np.full((1, 5), value, "float32"))
        builtin("kv_state_end_forward")(state)
    with pytest.raises(ValueError, match="from 2 to 4, not 1"):
        builtin("kv_state_fork_sequence")(state, 0, 1, 1)
    for position in (2, 3, 4):
        builtin("kv_state_fork_sequence")(state, 0, position, position)
        assert builtin("rnn_state_debug_get")(state, 0, 0, position).numpy()[0] == position
    with pytest.raises(pyrtmod.CallError, match="full"):
        builtin("kv_state_add_sequence")(state, 9)


def test_the_manual_generates_tvms_tokens_without_tvm(tmp_path):
    need("tvm"), need("tokenizers"), need("huggingface_hub")
    done = run(FIXTURES / "tvm" / "compile_smollm.py", tmp_path, timeout=900)
    assert done.returncode == 0, done.stderr
    manual = (ROOT / "docs" / "deploying.md").read_text("utf-8")
    (tmp_path / "page.md").write_text(manual.split("### Generate text")[1], "utf-8")
    python = python_with_only(tmp_path / "env", "numpy", "tokenizers")
    done = run(ROOT / "tests" / "examples.py", "page.md", python=python, cwd=tmp_path, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
