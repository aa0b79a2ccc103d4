"""Language models compiled by today's TVM, against its own results."""

import pickle
import runpy
import shutil
import sys
import venv
import weakref
from pathlib import Path
from random import Random

import numpy as np
import pytest
from tvm_builds import built_by_tvm, link_deployed

import pyrtmod
from support import FIXTURES, ROOT, child, run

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
    return shutil.copytree(built_by_tvm("compile_language.py"), tmp_path_factory.mktemp("language") / "built")


@pytest.fixture(scope="module")
def observed(tiny):
    """What the scripts saw without TVM, replayed and interpreted, and what they saw with it."""
    code = """
        import pathlib, pickle
        sys.path.insert(0, fixtures)
        import generation, language_scripts
        from pyrtmod.tvm.relax import replay
        seen = []
        for replay.RUNS_BEFORE_REPLAY in (0, 10**9):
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
        (((0,), (3,), (-1, 0, 2)), ValueError, "-1 or an earlier node, not 2"),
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


def test_attention_on_recurring_tensors_follows_their_content(tiny):
    session, random = started(tiny, [1, 2, 3]), Random(3)
    session.begin({0: 1})

    def attend(layer, fused, out, scale=0.3):
        session.paged("attention_with_fused_qkv", layer, scale, fused, out)
        return np.array(out)

    aligned = pyrtmod.empty((1, 8, 8)), pyrtmod.empty((1, 4, 8))
    unaligned = aligned[0], pyrtmod.from_dlpack(pyrtmod.empty(33).numpy()[1:].reshape(1, 4, 8))
    for fused, out in (aligned, unaligned):
        for scale in (0.3, 0.3, 0.3, 0.5, 0.5, 0.5):
            fused.copy_from(SCRIPTS["noise"](random, 1, 8, 8))
            seen = attend(0, fused, out, scale)
            other = started(tiny, [1, 2, 3])
            other.begin({0: 1})
            other.paged("attention_with_fused_qkv", 0, scale, fused, expected := np.zeros((1, 4, 8), "float32"))
            assert expected.any() and np.array_equal(seen, expected)
    watch = weakref.ref(once := pyrtmod.empty((1, 4, 8)))
    attend(1, aligned[0], once)
    del once
    assert watch() is None
    attend(0, *aligned), attend(0, *aligned)
    session.model.close()
    with pytest.raises(pyrtmod.ClosedError):
        attend(0, *aligned)


@pytest.mark.parametrize("seed", range(4))
def test_a_token_tree_gives_what_each_of_its_paths_gives(tiny, seed):
    SCRIPTS["check_token_trees"](Session(RUNTIME, tiny), Session(RUNTIME, tiny), Random(seed))


def test_mistakes_with_a_token_tree_are_named(tiny):
    session, commit = started(tiny, [1, 2, 3]), "commit_accepted_token_tree_nodes"
    with pytest.raises(ValueError, match="has no token tree"):
        session.paged(commit, (0,), (0,))
    session.feed({0: [4, 5, 6]}, parents=[-1, 0, 0])
    for refused, words in [
        (lambda: session.begin({0: 1}), "must wait for .*commit"),
        (lambda: session.state("fork_sequence", 0, 1), "a fork must wait"),
        (lambda: session.paged(commit, (0,), (3,)), "from -1 to 2, not 3"),
        (lambda: session.paged(commit, (0,), ()), "one leaf for each"),
        (lambda: Session(RUNTIME, tiny, sliding=1).state("begin_forward", (0,), (1,), ()), "a parent for each"),
        (lambda: started(tiny, [1], sliding=1).begin({0: 1}, [-1]), "takes no token tree"),
        (lambda: started(tiny, [1], library="mixed.so").begin({0: 2}, [-1, -1]), "no sliding layers"),
    ]:
        with pytest.raises(ValueError, match=words):
            refused()
    session.state("popn", 0, 3)
    assert_close(session.feed({0: [7]}), started(tiny, [1, 2, 3]).feed({0: [7]}))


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
    link_deployed("compile_smollm.py", tmp_path)
    manual = (ROOT / "docs" / "guides" / "deploying.md").read_text("utf-8")
    (tmp_path / "page.md").write_text(manual.split("### Generate text")[1], "utf-8")
    python = python_with_only(tmp_path / "env", "numpy", "tokenizers")
    done = run(ROOT / "tests" / "examples.py", "page.md", python=python, cwd=tmp_path, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
