"""Which page holds which token. Forks share whole pages, which are counted and never written."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import takewhile

from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.language.token_tree import TokenTree
from pyrtmod.tvm.builtins.table import integer_within, positive

# What sequences attend to, as the kernels take it: the bounds of each one's pages, the pages,
# one or three rows of lengths, and the first positions.
Past = tuple[list[int], list[int], list[int], list[int]]
DROPPED = -1  # the slot of a token that slides out of the window as it arrives


class Tokens:
    """One sequence's pages. They hold its first `sink` tokens, `gap` dead slots, and the rest."""

    def __init__(self) -> None:
        self.pages: list[int] = []
        self.length = 0
        self.forked = 0  # how many leading tokens lie in pages that a fork has shared
        self.window: int | None = None
        self.sink = 0
        self.gap = 0
        self.tree = TokenTree()  # of the last tokens, while they are guesses
        self.missing_groups: set[int] | None = None  # while a checkpoint is being imported

    def require_settled(self, purpose: str) -> None:
        if self.tree:
            raise ValueError(
                f"the sequence has a token tree, so {purpose} must wait for "
                "attention_kv_cache_commit_accepted_token_tree_nodes"
            )


class PageTable:
    def __init__(self, count: int, size: int, copy_page: Callable[[int, int, int], None]) -> None:
        """`copy_page` takes the source, the target and a number of tokens."""
        self.count, self.size = count, size
        self.free = deque(reversed(range(count)))
        self._users = [0] * count
        self._copy_page = copy_page

    def pages_for(self, slots: int) -> int:
        return -(-slots // self.size)

    def slot(self, tokens: Tokens, index: int) -> int:
        page, offset = divmod(index if index < tokens.sink else index + tokens.gap, self.size)
        return tokens.pages[page] * self.size + offset

    def release(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._users[page] -= 1
            if not self._users[page]:
                self.free.append(page)

    def fork(self, parent: Tokens, position: int) -> Tokens:
        parent.require_settled("a fork")
        integer_within(position, "the position of a fork", -1, parent.length)
        position = parent.length if position == -1 else position
        if parent.window is not None and position > parent.sink:
            raise ValueError(
                f"a sequence with a sliding window can be forked only within its {parent.sink} "
                f"sink tokens, not at {position}"
            )
        whole, rest = divmod(position, self.size)
        child = Tokens()
        child.length, child.forked = position, position - rest
        child.pages = parent.pages[:whole]
        if rest:
            child.pages.append(self._duplicate(parent.pages[whole], rest))
        for page in parent.pages[:whole]:
            self._users[page] += 1
        parent.forked = max(parent.forked, child.forked)
        return child

    def pop(self, tokens: Tokens, count: int) -> None:
        length = tokens.length - integer_within(count, "the number to pop", 0, tokens.length)
        gap = tokens.gap if length > tokens.sink else 0
        used = self.pages_for(length + gap)
        kept, rest = tokens.pages[:used], (length + gap) % self.size
        # The next token would go to a page that others read. Without room to copy it, fail now.
        must_copy = rest and self._users[kept[-1]] > 1
        if must_copy and not any(self._users[page] == 1 for page in tokens.pages[used:]):
            self._require(1)
        self.release(tokens.pages[used:])
        if must_copy:
            shared = kept.pop()
            kept.append(self._duplicate(shared, rest))
            self.release([shared])
        tokens.tree = TokenTree(tokens.tree.parents[: max(len(tokens.tree) - count, 0)])
        tokens.pages, tokens.length, tokens.gap = kept, length, gap
        if length < tokens.forked:
            still_shared = takewhile(lambda page: self._users[page] > 1, kept)
            tokens.forked = len(list(still_shared)) * self.size

    def enable_window(self, tokens: Tokens, window: int, sink: int) -> None:
        window = positive(window, "the sliding window")
        sink = integer_within(sink, "the number of sink tokens", 0, window - 1)
        if tokens.window is not None:
            raise ValueError(f"the sequence already has a sliding window of {tokens.window}")
        if tokens.forked > window:
            raise ValueError(f"a window of {window} cannot hold the {tokens.forked} tokens that a fork shares")
        tokens.window, tokens.sink = window, max(sink, tokens.forked)

    def extend(self, growths: Iterable[tuple[Tokens, int]], slide: bool) -> list[int]:
        """Give each sequence so many more tokens, or change nothing. Return their slots."""
        plans = [_Growth(self, tokens, count, slide) for tokens, count in growths]
        self._require(sum(plan.fresh - len(plan.dead) for plan in plans))
        for plan in plans:
            for page in plan.dead:
                self._users[page] = 0
            # Last in line, since this step still reads them.
            self.free.extendleft(plan.dead)
        slots: list[int] = []
        for plan in plans:
            tokens, arrivals = plan.tokens, range(plan.tokens.length, plan.length + plan.dropped)
            tokens.pages = plan.kept + [self._take() for _ in range(plan.fresh)]
            tokens.length, tokens.gap = plan.length, plan.gap
            for index in arrivals:
                if index < tokens.sink:
                    slots.append(self.slot(tokens, index))
                elif index - plan.dropped < tokens.sink:
                    slots.append(DROPPED)
                else:
                    slots.append(self.slot(tokens, index - plan.dropped))
        return slots

    def whole_past(self, sequences: list[Tokens], sliding: bool) -> Past:
        """The kernels for sliding windows take two more rows: where each gap ends, and begins."""
        gaps = []
        if sliding:
            gaps += [tokens.sink + tokens.gap if tokens.gap else 0 for tokens in sequences]
            gaps += [tokens.sink if tokens.gap else 0 for tokens in sequences]
        return self._past(sequences, [0] * len(sequences), gaps)

    def recent_past(self, sequences: list[Tokens], window: int) -> Past:
        """For a layer that sees only the last `window` tokens."""
        firsts = [max(tokens.length - window, 0) for tokens in sequences]
        gaps = [first % self.size for first in firsts] + [0] * len(sequences)
        return self._past(sequences, firsts, gaps)

    def _past(self, sequences: list[Tokens], firsts: list[int], gaps: list[int]) -> Past:
        bounds, pages, last_lengths = [0], [], []
        for tokens, first in zip(sequences, firsts, strict=True):
            pages += tokens.pages[first // self.size :]
            bounds.append(len(pages))
            last_lengths.append(tokens.length and (tokens.length + tokens.gap - 1) % self.size + 1)
        return bounds, pages, last_lengths + gaps, firsts

    def _require(self, pages: int) -> None:
        if pages > len(self.free):
            raise CallError(
                f"the KV cache is full: this needs {pages} more page(s) of {self.size} tokens, and "
                f"{len(self.free)} of {self.count} are free; remove or shorten a sequence"
            )

    def _take(self) -> int:
        page = self.free.pop()
        self._users[page] = 1
        return page

    def _duplicate(self, source: int, length: int) -> int:
        self._require(1)
        self._copy_page(source, self.free[-1], length)
        return self._take()


class _Growth:
    """What a sequence becomes with `count` more tokens, once its window has slid."""

    def __init__(self, table: PageTable, tokens: Tokens, count: int, slide: bool) -> None:
        total = tokens.length + count
        self.tokens = tokens
        self.length = min(total, tokens.window) if slide and tokens.window else total
        self.dropped = total - self.length
        gap = tokens.gap + self.dropped
        first = table.pages_for(tokens.sink)
        last = max(first, (tokens.sink + gap) // table.size)
        self.gap = gap - (last - first) * table.size
        self.dead = tokens.pages[first:last]
        self.kept = tokens.pages[:first] + tokens.pages[last:]
        self.fresh = table.pages_for(self.length + self.gap) - len(self.kept)
