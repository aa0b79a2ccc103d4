"""The state that `#pragma pack` keeps."""

from __future__ import annotations

from pyrtmod.cabi.preprocess.lexer import is_name

_ALIGNMENTS = {
    spelling: size for size in (0, 1, 2, 4, 8, 16) for spelling in (str(size), hex(size))
}


class Packing:
    """As in gcc, a malformed pragma changes nothing."""

    def __init__(self) -> None:
        self.current = 0
        self._saved: list[tuple[str | None, int]] = []

    def apply(self, operands: list[str]) -> None:
        """`operands` is what stands in the parentheses, without the commas."""
        action = operands[0] if operands else "0"
        label = next(filter(is_name, operands[1:]), None)
        numbers = [word.lower().rstrip("ul") for word in operands or ["0"] if not is_name(word)]
        if len(numbers) > 1 or not all(number in _ALIGNMENTS for number in numbers):
            return
        if action == "push":
            self._saved.append((label, self.current))
        elif action == "pop":
            if not numbers:
                self._pop(label)
            return
        elif is_name(action):
            return
        if numbers:
            self.current = _ALIGNMENTS[numbers[0]]

    def _pop(self, label: str | None) -> None:
        if label is not None and any(saved == label for saved, _ in self._saved):
            while self._saved[-1][0] != label:
                self._saved.pop()
        if self._saved:
            _, self.current = self._saved.pop()
