"""The dlopen flags that Python uses to import extension modules."""

import contextlib
import os
import sys
from collections.abc import Iterator

_saved: list[int] = []


def _add_flags(extra: int | None) -> int | None:
    """Add flags and return the earlier ones; None where Python has no such setting."""
    if extra is not None and not isinstance(extra, int):
        raise TypeError(f"extra must be os.RTLD_* flags or None, not {type(extra).__name__}")
    if not hasattr(sys, "setdlopenflags"):
        return None
    previous = sys.getdlopenflags()
    sys.setdlopenflags(previous | (os.RTLD_GLOBAL if extra is None else extra))
    return previous


def set_dlopen_flags(extra: int | None = None) -> None:
    """Add `extra` (by default RTLD_GLOBAL) to the flags for imports from now on."""
    previous = _add_flags(extra)
    if previous is not None and not _saved:
        _saved.append(previous)


def reset_dlopen_flags() -> None:
    """Go back to the flags in force before `set_dlopen_flags` was called."""
    if _saved:
        sys.setdlopenflags(_saved.pop())


@contextlib.contextmanager
def dlopen_flags(extra: int | None = None) -> Iterator[None]:
    """Add the flags `extra`, by default RTLD_GLOBAL, for extension modules that are imported in a `with` block.

    The setting holds for the whole process. Blocks can nest.
    """
    previous = _add_flags(extra)
    try:
        yield
    finally:
        if previous is not None:
            sys.setdlopenflags(previous)
