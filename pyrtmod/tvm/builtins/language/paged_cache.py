"""The paged KV cache. The model brings the kernels, and this calls them on its pages, in order.

Attention over two sets of keys is merged by way of each one's `lse`, the log of its softmax's sum.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple
from weakref import ref

from pyrtmod.arrays.driver import HOST, Driver
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor, allocate, copy_of, moved, rows
from pyrtmod.errors import CallError
from pyrtmod.function import Function
from pyrtmod.tvm.builtins.language.pages import PageTable, Past, Tokens
from pyrtmod.tvm.builtins.language.sequences import ModelKernel, SequenceState
from pyrtmod.tvm.builtins.language.token_tree import TokenTree
from pyrtmod.tvm.builtins.table import Table, array_of, instance, integer_within, integers, tensor_for

TABLE = Table()
ATTENTION = Table()  # a replay relies on these to keep none of the tensors that they are given
QKV = tuple[Tensor, Tensor, Tensor]
Call = tuple[Any, ...]  # a kernel and its arguments
FULL_LAYER, SLIDING_LAYER = 0, 3
ROPE_NONE, ROPE_NORMAL, ROPE_INLINE = range(3)
_FLOAT32 = DataType("float32")
_SLIDING_LAYER_ROPE = 1.0, 10000.0  # TVM fixes the scale and theta of such layers


class CacheLayout(NamedTuple):
    max_sequences: int
    page_count: int
    page_size: int
    chunk_size: int
    sliding: bool  # whether sequences may have windows
    layer_window: int
    layers: dict[int, int]  # each layer's kind, by its id
    heads: int
    kv_heads: int
    head_size: int
    dtype: DataType


class Rope(NamedTuple):
    mode: int
    scale: float
    theta: float
    factors: Tensor | None


class Kernels(NamedTuple):
    store: ModelKernel
    attend_to_self: ModelKernel
    prefill: ModelKernel
    decode: ModelKernel
    prefill_sliding: ModelKernel
    decode_sliding: ModelKernel
    attend_to_own_tree: ModelKernel
    attend_to_stored_tree: ModelKernel
    merge: tuple[ModelKernel, ...]
    split_rotary: ModelKernel
    copy_page: ModelKernel
    read: ModelKernel
    copy_slots: ModelKernel


class Batch(NamedTuple):
    """The index arrays of one step, for the kernels of every layer."""

    size: int  # in tokens
    decoding: bool  # one token for each sequence
    store_first: bool  # whether the pasts include this step's own tokens
    bounds: Tensor
    starts: Tensor
    positions: Tensor
    slots: Tensor
    pasts: dict[int, tuple[Tensor, ...]]  # by kind of layer
    trees: tuple[Tensor, ...]  # the bounds of each sequence's nodes and their mask, if any tree branches

    def moved_to(self, driver: Driver) -> "Batch":
        def move(*tensors: Tensor) -> tuple[Tensor, ...]:
            return tuple(moved(tensor, driver) for tensor in tensors)

        bounds, starts, positions, slots = move(self.bounds, self.starts, self.positions, self.slots)
        pasts = {kind: move(*past) for kind, past in self.pasts.items()}
        return self._replace(
            bounds=bounds, starts=starts, positions=positions, slots=slots, pasts=pasts, trees=move(*self.trees)
        )


class Scratch:
    """Room for one layer's work on `size` tokens."""

    def __init__(self, layout: CacheLayout, size: int, driver: Driver) -> None:
        self.size = size
        self.q, self.k, self.v, self.other = (
            allocate((size, heads, layout.head_size), layout.dtype, driver=driver)
            for heads in (layout.heads, layout.kv_heads, layout.kv_heads, layout.heads)
        )
        self.lse, self.other_lse = (allocate((size, layout.heads), _FLOAT32, driver=driver) for _ in range(2))


class _Attended(NamedTuple):
    """What one layer was last given, and its kernel calls if it was given the same before that."""

    fused: Callable[[], Tensor | None]
    out: Callable[[], Tensor | None]
    scale: float
    bound: list[Callable[[], object]]


class PagedKVCache(SequenceState[Tokens, Batch]):
    def __init__(self, layout: CacheLayout, rope: Rope, kernels: Kernels, driver: Driver) -> None:
        super().__init__(driver)
        self.layout, self.rope, self.kernels = layout, rope, kernels
        self._pages: dict[int, Tensor] = {}
        if driver is HOST:  # on a device they wait for the first step, which may be on another
            self._allocate_pages()
        # Not a method: a cycle would keep the pages until the next garbage collection.
        copy_page = partial(_copy_page, kernels.copy_page, self._pages)
        self.table = PageTable(layout.page_count, layout.page_size, copy_page)
        self.scratch = Scratch(layout, 1, driver)
        self.has_sliding_layers = SLIDING_LAYER in layout.layers.values()
        # A replayed model gives a layer the same tensors each time. Its calls then stay as long as the batch.
        self._attended: dict[int, _Attended] = {}
        self._last_batch: Batch | None = None

    def __repr__(self) -> str:
        free = f"{len(self.table.free)} of {self.table.count} pages free"
        return f"<PagedKVCache: {len(self.sequences)} sequence(s), {free}>"

    @property
    def pages(self) -> dict[int, Tensor]:
        """The keys and values of each layer."""
        if not self._pages:
            self._allocate_pages()
        return self._pages

    def _allocate_pages(self) -> None:
        layout = self.layout
        shape = (layout.page_count, 2, layout.kv_heads, layout.page_size, layout.head_size)
        self._pages.update({layer: allocate(shape, layout.dtype, driver=self.driver) for layer in layout.layers})

    def move_to(self, driver: Driver) -> None:
        pages = {layer: moved(pages, driver) for layer, pages in self._pages.items()}
        rope = self.rope._replace(factors=self.rope.factors and moved(self.rope.factors, driver))
        scratch, step = Scratch(self.layout, self.scratch.size, driver), self.step and self.step.moved_to(driver)
        self.rope, self.scratch, self.step = rope, scratch, step
        self._pages.update(pages)
        self._attended.clear()

    def find(self, sequence_id: int) -> Tokens:
        tokens = super().find(sequence_id)
        if tokens.missing_groups is not None:
            raise ValueError(f"the import of sequence {sequence_id} has not been finished")
        return tokens

    def create(self) -> Tokens:
        return Tokens()

    def release(self, record: Tokens) -> None:
        self.table.release(reversed(record.pages))

    def fork(self, parent: Tokens, position: int) -> Tokens:
        return self.table.fork(parent, position)

    def pop(self, record: Tokens, count: int) -> None:
        self.table.pop(record, count)

    def begin(self, records: list[Tokens], lengths: tuple[int, ...], parents: tuple[int, ...] | None) -> Batch:
        layout, size = self.layout, sum(lengths)
        self._check_lengths(records, lengths)
        trees = self._grown_trees(records, lengths, parents)
        branches = any(tree.branches() for tree in trees)
        scratch = self.scratch if size == self.scratch.size else Scratch(layout, size, self.driver)
        decoding = size == len(records)
        # The kernel for a step's own tokens cannot mask the nodes that earlier steps stored.
        store_first = (decoding and not layout.sliding) or (branches and any(tokens.tree for tokens in records))
        starts = [tokens.length for tokens in records]
        # A token's window includes itself. Given one token more, the kernel would mask it, and
        # then read a variable that it has not set.
        earlier = None if store_first else self._pasts(records, layout.layer_window - 1)
        slots = self.table.extend(zip(records, lengths, strict=True), layout.sliding)
        self.scratch = scratch
        indices = self.indices
        pasts: dict[int, tuple[Tensor, ...]] = {}
        for kind, past in (earlier or self._pasts(records, layout.layer_window)).items():
            bounds, pages, last_lengths, firsts = past
            pasts[kind] = (
                indices(("bounds", kind), bounds),
                indices(("pages", kind), pages),
                indices(("lengths", kind), last_lengths, len(last_lengths) // len(firsts)),
                indices(("firsts", kind), firsts),
            )
        if trees:
            positions = []
            for tokens, tree in zip(records, trees, strict=True):
                positions += [tokens.length - len(tree) + depth for depth in tree.depths[len(tokens.tree) :]]
                tokens.tree = tree
        elif decoding:
            positions = starts
        else:
            positions = [start + i for start, length in zip(starts, lengths, strict=True) for i in range(length)]
        batch = Batch(
            size,
            decoding,
            store_first,
            indices("bounds", [0, *accumulate(lengths)]),
            indices("starts", starts),
            indices("positions", positions),
            indices("slots", slots),
            pasts,
            self._masks_of(trees) if branches else (),
        )
        if batch != self._last_batch:  # tensors are equal only to themselves, and the size stands for the scratch
            self._attended.clear()
            self._last_batch = batch
        return batch

    def _grown_trees(
        self, records: list[Tokens], lengths: tuple[int, ...], parents: tuple[int, ...] | None
    ) -> list[TokenTree]:
        """Each sequence's tree with this step's nodes, or no trees if the tokens are not guesses."""
        if parents is None:
            for tokens in records:
                tokens.require_settled("a step without token_tree")
            return []
        if self.layout.sliding:
            raise ValueError("a cache that was created with support_sliding_window takes no token tree")
        remaining = iter(parents)
        trees = [
            TokenTree([*tokens.tree.parents, *islice(remaining, length)])
            for tokens, length in zip(records, lengths, strict=True)
        ]
        if (self.has_sliding_layers or self.rope.mode == ROPE_INLINE) and any(tree.branches() for tree in trees):
            raise ValueError("TVM's kernels for a token tree that branches have no sliding layers and no inline RoPE")
        return trees

    def _masks_of(self, trees: list[TokenTree]) -> tuple[Tensor, Tensor]:
        bounds, mask = [0, *accumulate(map(len, trees))], [number for tree in trees for number in tree.mask()]
        return self.indices("tree bounds", bounds), self.indices("tree mask", mask, bounds[-1])

    def accept(self, tokens: Tokens, leaf: int) -> None:
        """Keep the path to `leaf` of the sequence's tree, and forget its other nodes."""
        first, path = tokens.length - len(tokens.tree), tokens.tree.path_to(leaf)
        moves = [(node, depth) for depth, node in enumerate(path) if node != depth]
        if moves:
            slots = [self.table.slot(tokens, first + node) for side in zip(*moves, strict=True) for node in side]
            bounds, slot_pairs = self.indices("move bounds", [0, len(moves)]), self.indices("moves", slots, 2)
            for pages in self.pages.values():
                self.kernels.copy_slots(pages, bounds, slot_pairs, 1)
        self.table.pop(tokens, len(tokens.tree) - len(path))
        tokens.tree = TokenTree()

    def _check_lengths(self, records: list[Tokens], lengths: tuple[int, ...]) -> None:
        layout = self.layout
        if sum(lengths) > layout.chunk_size:
            raise ValueError(
                f"a step of {sum(lengths)} tokens exceeds the cache's prefill chunk size of "
                f"{layout.chunk_size}; feed the prompt in pieces"
            )
        if not self.has_sliding_layers:
            return
        # The kernels ignore the window within a step, and give NaN for a token that sees no past.
        for tokens, length in zip(records, lengths, strict=True):
            longest = max(layout.layer_window - bool(tokens.length), 1)
            if length > longest:
                raise ValueError(
                    f"layers with a window of {layout.layer_window} can take {longest} tokens of "
                    f"this sequence in a step, not {length}; feed the prompt in pieces"
                )

    def _pasts(self, records: list[Tokens], window: int) -> dict[int, Past]:
        pasts = {FULL_LAYER: self.table.whole_past(records, self.layout.sliding)}
        if self.has_sliding_layers:
            pasts[SLIDING_LAYER] = self.table.recent_past(records, window)
        return pasts

    def step_of(self, layer: int, out: object) -> Batch:
        """The current step, on the device of the attention's output."""
        if layer not in self.layout.layers:
            raise ValueError(f"the KV cache has {len(self.layout.layers)} layers, and no layer {layer!r}")
        if self.driver is not HOST:
            self.follow(out)
        return self.current_step()

    def per_token(self, value: Any, name: str, heads: int = 0, padded: bool = False) -> Tensor:
        """An array with a row for each token of this step. One of fixed shape may be `padded`."""
        layout, size = self.layout, self.scratch.size
        shape = size, heads or layout.heads, layout.head_size
        if type(value) is Tensor and value.shape == shape and value.dtype is layout.dtype:
            return value
        tensor = tensor_for(name, value)
        given = tensor.shape[0] if tensor.shape else size
        if padded and given > size:
            tensor = rows(tensor, 0, size)
        elif given != size:
            raise ValueError(f"the model was given {given} token(s), but kv_state_begin_forward announced {size}")
        return array_of(tensor, name, shape, layout.dtype)

    def checked_qkv(self, q: Any, k: Any, v: Any) -> QKV:
        heads = self.layout.kv_heads
        return self.per_token(q, "q"), self.per_token(k, "k", heads), self.per_token(v, "v", heads)

    def checked_lse(self, value: Any) -> Tensor:
        return array_of(value, "lse", self.scratch.lse.shape, _FLOAT32)

    def attending_to_self(self, batch: Batch, scale: float, qkv: QKV, out: Tensor, lse: Tensor) -> Call:
        (q, k, v), rope, causal = qkv, self.rope, 1
        inputs = q, batch.bounds, k, v, batch.bounds, batch.positions
        scalars = int(rope.mode == ROPE_INLINE), rope.scale, rope.theta, float(scale)
        if batch.trees and batch.store_first:
            raise CallError("self_attention cannot take a token tree that branches and grows over several steps")
        if batch.trees:
            return self.kernels.attend_to_own_tree, *inputs, *batch.trees, out, lse, *scalars
        return self.kernels.attend_to_self, *inputs, batch.starts, out, lse, causal, *scalars

    def attending_to_past(
        self, batch: Batch, layer: int, scale: float, q: Tensor, out: Tensor, lse: Tensor, masked: bool = False
    ) -> Call:
        """`masked` hides what lies outside the layer's window from each query in turn."""
        kernels, rope, kind = self.kernels, self.rope, self.layout.layers[layer]
        sliding = kind == SLIDING_LAYER or self.layout.sliding
        rotation = _SLIDING_LAYER_ROPE if kind == SLIDING_LAYER else (rope.scale, rope.theta)
        arrays = (self.pages[layer], *batch.pasts[kind], batch.positions, out, lse)
        scalars = (int(rope.mode == ROPE_INLINE), *rotation, float(scale))
        if batch.trees and batch.store_first:
            return kernels.attend_to_stored_tree, q, batch.bounds, *arrays, *scalars, *batch.trees
        if batch.decoding:
            return kernels.decode_sliding if sliding else kernels.decode, q, *arrays, *scalars
        return kernels.prefill_sliding if sliding else kernels.prefill, q, batch.bounds, *arrays, int(masked), *scalars

    def attending(self, batch: Batch, layer: int, scale: float, qkv: QKV, out: Tensor) -> list[Call]:
        room, kind = self.scratch, self.layout.layers[layer]
        if batch.store_first:
            return [self.attending_to_past(batch, layer, scale, qkv[0], out, room.lse)]
        calls = [self.attending_to_self(batch, scale, qkv, out, room.lse)]
        _, pages, *_ = batch.pasts[kind]
        if pages.nbytes:
            masked = kind == SLIDING_LAYER
            calls.append(self.attending_to_past(batch, layer, scale, qkv[0], room.other, room.other_lse, masked))
            calls.append((self.kernels.merge[0], out, room.lse, room.other, room.other_lse))
        return calls

    def store_and_attend(self, batch: Batch, layer: int, scale: float, fused: Tensor, out: Tensor) -> None:
        last = self._attended.get(layer)
        recurs = last is not None and last.fused() is fused and last.out() is out and last.scale == scale
        if last and recurs and last.bound:
            for call in last.bound:
                call()
            return
        kernels, rope, room = self.kernels, self.rope, self.scratch
        qkv, rotation = (room.q, room.k, room.v), rope.factors or int(rope.mode == ROPE_NORMAL)
        store = kernels.store, self.pages[layer], room.k, room.v, batch.slots
        attend = self.attending(batch, layer, scale, qkv, out)
        calls = [(kernels.split_rotary, fused, batch.positions, *qkv, rotation)]
        calls += [store, *attend] if batch.store_first else [*attend, store]
        _run(*calls)
        self._attended[layer] = _Attended(ref(fused), ref(out), scale, _bound(calls) if recurs else [])


def _run(*calls: Call) -> None:
    for kernel, *arguments in calls:
        kernel(*arguments)


def _bound(calls: list[Call]) -> list[Callable[[], object]]:
    """The calls with their arguments converted once, or none if one of them cannot be."""
    if not all(isinstance(kernel, Function) for kernel, *_ in calls):
        return []
    try:
        return [kernel.bind(*arguments) for kernel, *arguments in calls]
    except ValueError:  # an array needs staging
        return []


def _copy_page(kernel: ModelKernel, layers: dict[int, Tensor], source: int, target: int, length: int) -> None:
    for pages in layers.values():
        kernel(pages, source, target, length)


def paged(value: object) -> PagedKVCache:
    return instance(value, PagedKVCache, "a paged KV cache")


@TABLE.builtin
def attention_kv_cache_enable_sliding_window_for_seq(
    cache: PagedKVCache, sequence_id: int, window: int, sink: int
) -> None:
    if not paged(cache).layout.sliding and not cache.has_sliding_layers:
        raise ValueError("this KV cache was created without support_sliding_window")
    cache.table.enable_window(cache.find(sequence_id), window, sink)


@TABLE.builtin
def attention_kv_cache_commit_accepted_token_tree_nodes(cache: PagedKVCache, sequence_ids: Any, leaves: Any) -> None:
    """Of each sequence's token tree, keep the path from a root to its leaf. A leaf of -1 keeps nothing."""
    ids, nodes = integers(sequence_ids, "sequence_ids"), integers(leaves, "leaves")
    if len(ids) != len(nodes) or len(set(ids)) != len(ids):
        raise ValueError(f"expected one leaf for each of the sequences, not {nodes} for {ids}")
    for number, leaf in zip(ids, nodes, strict=True):
        tree = paged(cache).find(number).tree
        if not tree:
            raise ValueError(f"sequence {number} has no token tree; give kv_state_begin_forward one")
        integer_within(leaf, f"the leaf of sequence {number}", -1, len(tree) - 1)
    for number, leaf in zip(ids, nodes, strict=True):
        cache.accept(cache.find(number), leaf)
        cache.invalidate(number)


@TABLE.builtin
def attention_kv_cache_empty(cache: PagedKVCache) -> bool:
    return not paged(cache).sequences


@TABLE.builtin
def attention_kv_cache_get_num_available_pages(cache: PagedKVCache) -> int:
    return len(paged(cache).table.free)


@TABLE.builtin
def attention_kv_cache_get_total_sequence_length(cache: PagedKVCache) -> int:
    return sum(tokens.length for tokens in paged(cache).sequences.values())


@TABLE.builtin
def attention_kv_cache_get_sequence_length(cache: PagedKVCache, sequence_id: int) -> int:
    return paged(cache).find(sequence_id).length


@TABLE.builtin
def attention_kv_cache_get_query_positions(cache: PagedKVCache) -> Tensor:
    return copy_of(paged(cache).current_step().positions)  # the next step overwrites its own


@TABLE.builtin
def attention_kv_cache_debug_get_kv(
    cache: PagedKVCache, sequence_id: int, start: int, end: int, keys: Any, values: Any
) -> None:
    tokens, layout = paged(cache).find(sequence_id), cache.layout
    end = integer_within(end, "end", 1, tokens.length)
    start = integer_within(start, "start", 0, end - 1)
    shape = (len(layout.layers), end - start, layout.kv_heads, layout.head_size)
    keys = array_of(keys, "keys", shape, layout.dtype)
    values = array_of(values, "values", shape, layout.dtype)
    cache.follow(keys)
    slots = cache.indices("read", [cache.table.slot(tokens, index) for index in range(start, end)])
    for index, pages in enumerate(cache.pages.values()):
        cache.kernels.read(pages, slots, keys, values, index)


@ATTENTION.builtin
def attention_kv_cache_attention_with_fused_qkv(
    cache: PagedKVCache, layer: int, scale: float, fused: Any, out: Any
) -> None:
    batch = paged(cache).step_of(layer, out)
    fused = cache.per_token(fused, "qkv", cache.layout.heads + 2 * cache.layout.kv_heads, padded=True)
    cache.store_and_attend(batch, layer, scale, fused, cache.per_token(out, "the output", padded=True))


@ATTENTION.builtin
def attention_kv_cache_attention_with_shared_kv(
    cache: PagedKVCache, source_layer: int, scale: float, q: Any, k: Any, v: Any, out: Any
) -> None:
    batch, out = paged(cache).step_of(source_layer, out), cache.per_token(out, "the output")
    _run(*cache.attending(batch, source_layer, scale, cache.checked_qkv(q, k, v), out))


@ATTENTION.builtin
def attention_kv_cache_self_attention(
    cache: PagedKVCache, layer: int, scale: float, q: Any, k: Any, v: Any, out: Any, lse: Any
) -> None:
    batch, out = paged(cache).step_of(layer, out), cache.per_token(out, "the output")
    _run(cache.attending_to_self(batch, scale, cache.checked_qkv(q, k, v), out, cache.checked_lse(lse)))


@ATTENTION.builtin
def attention_kv_cache_cross_attention(
    cache: PagedKVCache, layer: int, scale: float, q: Any, out: Any, lse: Any
) -> None:
    batch, out = paged(cache).step_of(layer, out), cache.per_token(out, "the output")
    _run(cache.attending_to_past(batch, layer, scale, cache.per_token(q, "q"), out, cache.checked_lse(lse)))


@ATTENTION.builtin
def attention_kv_cache_merge_attn_output_inplace(
    cache: PagedKVCache, out: Any, lse: Any, other: Any, other_lse: Any
) -> tuple[Any, Any]:
    paged(cache).kernels.merge[-1](out, lse, other, other_lse)
    return out, lse
