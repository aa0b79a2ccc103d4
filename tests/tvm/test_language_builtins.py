"""The parts of a language model's runtime that need no compiled kernels."""

from random import Random

import numpy as np
import pytest

import pyrtmod
from pyrtmod.tvm.builtins.language.pages import DROPPED, PageTable, Tokens

PAGE = 4


def builtin(name):
    return pyrtmod.get_global_func(f"vm.builtin.{name}")


@pytest.mark.parametrize("seed", range(20))
def test_a_crowded_page_table_keeps_what_plain_lists_keep(seed):
    """This includes the pops and forks of windows, for which TVM is no oracle."""
    random, memory, values = Random(seed), {}, iter(range(10**6))

    def copy_page(source, target, length):
        memory.update({target * PAGE + i: memory[source * PAGE + i] for i in range(length)})

    table, lists, refusals = PageTable(14, PAGE, copy_page), {}, 0
    for _ in range(400):
        action = random.choice(["add", "grow", "grow", "grow", "fork", "pop", "window", "remove"])
        tokens = random.choice(list(lists) or [None])
        try:
            if tokens is None or (action == "add" and len(lists) < 4):
                lists[Tokens()] = []
            elif action == "grow":
                batch = random.sample(list(lists), min(len(lists), 2))
                growths = [(one, random.randint(1, 14)) for one in batch]
                slots = iter(table.extend(growths, slide=True))
                for one, count in growths:
                    for _ in range(count):
                        lists[one].append(next(values))
                        memory[next(slots)] = lists[one][-1]
                    while one.window and len(lists[one]) > one.window:
                        del lists[one][one.sink]
                memory.pop(DROPPED, None)
            elif action == "fork":
                limit = min(tokens.length, tokens.sink) if tokens.window else tokens.length
                position = random.randint(0, limit)
                lists[table.fork(tokens, position)] = lists[tokens][:position]
            elif action == "pop":
                length = random.randint(0, tokens.length)
                table.pop(tokens, tokens.length - length)
                del lists[tokens][length:]
            elif action == "window" and not tokens.window:
                window = max(tokens.forked, random.randint(1, 20))
                table.enable_window(tokens, window, random.randrange(window))
            elif action == "remove":
                table.release(tokens.pages)
                del lists[tokens]
        except pyrtmod.CallError:
            refusals += 1
        for one, expected in lists.items():
            assert [memory[table.slot(one, i)] for i in range(one.length)] == expected
        used = {page for one in lists for page in one.pages}
        assert sorted([*used, *table.free]) == list(range(14))
    assert refusals


def test_penalties_change_a_strided_array_in_place():
    table = np.array([[2, 9], [-1, 9], [4, 9]], "float32")
    builtin("apply_repetition_penalty")(table[:, 0], [0, 1, 0], 2)
    builtin("apply_presence_and_frequency_penalty")(table[:, 0], (2,), np.array([3]), 0.25, 0.5)
    builtin("apply_repetition_penalty")(table[:, 0], (), 2)
    assert table.tolist() == [[0.5, 9], [-2, 9], [2.25, 9]]


def test_masked_tokens_are_never_drawn():
    logits = np.array([-np.inf, -200, -np.inf, -201], "float32")
    draws = np.linspace(0, 1, 11)
    assert {builtin("sample_top_p_from_logits")(logits, 1, 1, u) for u in draws} == {1, 3}
    builtin("apply_softmax_with_temperature")(logits, 1)
    assert {builtin("sample_top_p_from_prob")(logits, 1, u) for u in draws} == {1, 3}


ROW = np.ones(3, "float32")


@pytest.mark.parametrize(
    ("name", "arguments", "error", "words"),
    [
        ("apply_repetition_penalty", (ROW, [3], 2), ValueError, "outside the vocabulary of 3"),
        ("apply_repetition_penalty", (ROW, [0.5], 2), TypeError, "must be integers"),
        ("apply_softmax_with_temperature", (np.broadcast_to(ROW, 3), 1), ValueError, "read-only"),
        ("apply_softmax_with_temperature", (ROW, 0), ValueError, "must be positive"),
        ("sample_top_p_from_logits", (np.ones(3), 1, 1, 0), TypeError, "float32, not float64"),
        ("sample_top_p_from_logits", (ROW * np.nan, 1, 1, 0), ValueError, "maximum is nan"),
        ("sample_top_p_from_prob", (np.stack([ROW, ROW]), 1, 0), ValueError, "a single row"),
        ("sample_top_p_from_logits", (ROW, np.nan, 1, 0), ValueError, "temperature must be a num"),
        ("sample_top_p_from_logits", (ROW, "1", 1, 0), TypeError, "temperature must be a number"),
        ("sample_top_p_from_prob", (ROW, np.nan, 0), ValueError, "top_p must be a number"),
        ("sample_top_p_from_prob", (ROW, 1, 2), ValueError, "from 0 to 1"),
        ("multinomial_from_uniform", (ROW[None], (0.1, 0.2)), ValueError, "for each uniform"),
        ("attention_kv_cache_create", (ROW[None], (4, 2), -1), ValueError, r"shape \(1, 2\)"),
        ("attention_kv_cache_create", (ROW, (4,), 5), ValueError, "from 0 to 4, not 5"),
        ("kv_state_clear", (ROW,), TypeError, "a paged KV cache or an RNN state, not ndarray"),
        ("kv_cache_disagg_mark_send", (), pyrtmod.CallError, "disaggregation"),
    ],
)
def test_mistakes_are_named(name, arguments, error, words):
    with pytest.raises(error, match=words):
        builtin(name)(*arguments)
