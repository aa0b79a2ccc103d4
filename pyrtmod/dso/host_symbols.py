"""The `symbols=` option: checking it, and making each Python function in it a callback like any other."""

from __future__ import annotations

import ctypes
import gc
import sys

from pyrtmod.errors import log_failure
from pyrtmod.process.call_state import native_entry, run_callback
from pyrtmod.process.closures import Closure
from pyrtmod.process.failures import scope_of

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


def callbacks_for(symbols: abc.Mapping[str, object]) -> dict[str, Closure]:
    """For each Python function: an entry whose exception the call that led to it raises, while C gets zero."""
    functions = {name: _python_function(value) for name, value in symbols.items()}
    return {name: _callback(name, symbols[name], function) for name, function in functions.items() if function}


def _python_function(value: object) -> Callable[..., Any] | None:
    """What a ctypes callback calls. Only the collector tells: the thunk refers to that, to types and to a tuple."""
    if not isinstance(value, _CFunction):
        return None
    thunks = [held for held in gc.get_referents(value) if type(held).__name__ == "CThunkObject"]
    others = value.restype, *map(type, thunks)
    found = (held for held in gc.get_referents(*thunks) if callable(held) and not any(held is it for it in others))
    return next(found, None)


def _callback(name: str, original: Any, function: Callable[..., Any]) -> Closure:
    result_type = original.restype

    def run(*arguments: Any) -> Any:
        if sys._getframe(1).f_back is None:  # on a thread of C's own
            closure.note_c_thread()
            result = run_callback(function, arguments)
        else:
            result = function(*arguments)
        if result_type is not None:
            try:
                result_type().value = result
            except TypeError:
                raise TypeError(f"symbols[{name!r}] must return a {result_type.__name__}, not {result!r}") from None
        return result

    def report(error: BaseException) -> None:
        if scope := scope_of(sys._getframe(1).f_back):
            scope.fail(error)
        else:
            log_failure(f"symbols[{name!r}] raised outside any call", error)

    zero = None if result_type in (None, ctypes.py_object) else result_type().value
    closure = Closure(type(original)(native_entry(run, report, getattr(function, "on_error", zero))))
    return closure
