"""The `symbols=` option: checking it, and making each Python function in it a callback like any other."""

from __future__ import annotations

import ctypes
import gc

from pyrtmod.errors import log_failure
from pyrtmod.process.call_state import native_entry, run_callback, thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import abc
    from collections.abc import Callable
    from typing import Any

_CFunction: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


def addresses_of(symbols: abc.Mapping[str, object]) -> dict[str, int]:
    if not hasattr(symbols, "items"):
        raise TypeError(f"symbols must map names to addresses, not be {type(symbols).__name__}")
    addresses = {}
    for name, value in symbols.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"symbols: {name!r} is not a symbol name")
        if isinstance(value, (_CFunction, ctypes.c_void_p, ctypes._Pointer)):
            value = ctypes.cast(value, ctypes.c_void_p).value or 0
        if not isinstance(value, int) or isinstance(value, bool):
            hint = "; wrap it in ctypes.CFUNCTYPE(...) to give its C signature"
            raise TypeError(
                f"symbols[{name!r}] must be a ctypes function or an address, "
                f"not {type(value).__name__}{hint if callable(value) else ''}"
            )
        if not value or ctypes.c_size_t(value).value != value:
            raise ValueError(f"symbols[{name!r}]: {value} is not a usable address")
        addresses[name] = value
    return addresses


def guarded(symbols: abc.Mapping[str, object]) -> dict[str, object]:
    """The same symbols, where an exception in one is raised by the call that led to it, and C gets zero."""
    return {
        name: _callback(name, value, function) if (function := _python_function(value)) else value
        for name, value in symbols.items()
    }


def _python_function(value: object) -> Callable[..., Any] | None:
    """What a ctypes callback calls. Only the collector tells: the thunk refers to that, to types and to a tuple."""
    if not isinstance(value, _CFunction):
        return None
    thunks = [held for held in gc.get_referents(value) if type(held).__name__ == "CThunkObject"]
    others = value.restype, *map(type, thunks)
    found = (held for held in gc.get_referents(*thunks) if callable(held) and not any(held is it for it in others))
    return next(found, None)


def _callback(name: str, original: Any, function: Callable[..., Any]) -> object:
    result_type = original.restype

    def run(*arguments: Any) -> Any:
        result = run_callback(function, arguments)
        if result_type is not None and result_type is not ctypes.py_object:
            try:
                result_type().value = result
            except TypeError:
                raise TypeError(f"symbols[{name!r}] must return a {result_type.__name__}, not {result!r}") from None
        return result

    def report(error: BaseException) -> None:
        if thread.scope is None:
            log_failure(f"symbols[{name!r}] raised outside any call", error)
        else:
            thread.scope.fail(error)

    zero = None if result_type in (None, ctypes.py_object) else result_type().value
    return type(original)(native_entry(run, report, getattr(function, "on_error", zero)))
