"""The pragmas that change how structures are laid out."""

from __future__ import annotations

from pyrtmod.cabi.lexer import is_name, tokenize

_ALIGNMENTS = {spelling: size for size in (0, 1, 2, 4, 8, 16) for spelling in (str(size), hex(size))}
_APPLE_ALIGNMENTS = {"packed": ["push", "1"], "natural": ["push", "0"], "power": ["push", "0"], "reset": ["pop"]}
_LAYOUT_OPTIONS = ("pack-struct", "short-enums", "pcc-struct-return", "reg-struct-return", "short-wchar")


class LayoutPragmas:
    """`pack` is the `#pragma pack` in force, or 0. The others become attributes of each structure."""

    def __init__(self, is_apple: bool) -> None:
        self.pack = 0
        self._is_apple = is_apple
        self._pushed_packs: list[tuple[str | None, int]] = []
        self._attributes: dict[str, str] = {}  # by pragma

    def obey(self, tokens: list[str]) -> None:
        """Raises ValueError for one that would change a layout in a way that is not supported."""
        match tokens:
            case ["scalar_storage_order", ("big" | "little") as order, *_]:
                self._attributes[tokens[0]] = f'scalar_storage_order("{order}-endian")'
            case ["ms_struct", "on"] if self._is_apple:
                self._attributes[tokens[0]] = "ms_struct"
            case ["scalar_storage_order", "default"] | ["ms_struct", "off" | "reset"]:
                self._attributes.pop(tokens[0], None)
            case ["options", "align", "=", mode] | ["align", "=", mode] if self._is_apple:
                if mode not in _APPLE_ALIGNMENTS:
                    raise ValueError(f"#pragma options align={mode} is not supported")
                self.set_pack(_APPLE_ALIGNMENTS[mode])
            case ["GCC", "optimize", *options]:
                for option in _LAYOUT_OPTIONS:
                    if any(option in word and f"no-{option}" not in word for word in options):
                        raise ValueError(f"#pragma GCC optimize with {option} is not supported")

    def applied(self, tokens: list[str]) -> list[str]:
        """A line, with the attributes in force after each `struct` and `union`."""
        if not self._attributes:
            return tokens
        added = tokenize(f"__attribute__(({','.join(self._attributes.values())}))")
        return [word for token in tokens for word in ([token, *added] if token in ("struct", "union") else [token])]

    def set_pack(self, operands: list[str]) -> None:
        """As in gcc, a malformed pragma changes nothing."""
        action, *others = operands = operands or ["0"]
        label, pushed = next(filter(is_name, others), None), self._pushed_packs
        sizes = [_ALIGNMENTS.get(word.lower().rstrip("ul")) for word in operands if not is_name(word)]
        match sizes:
            case [] if action == "pop" and pushed:
                if label and label in dict(pushed):
                    while pushed[-1][0] != label:
                        pushed.pop()
                _, self.pack = pushed.pop()
            case [] if action == "push":
                pushed.append((label, self.pack))
            case [int(size)] if action == "push" or not is_name(action):
                if action == "push":
                    pushed.append((label, self.pack))
                self.pack = size
