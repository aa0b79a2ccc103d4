"""Native failures as Python exceptions."""

from __future__ import annotations

import builtins

from pyrtmod.errors import CallError


def exception_for(kind: str, message: str, backtrace: str = "") -> Exception:
    """The built-in exception called `kind`; CallError if there is none."""
    builtin = getattr(builtins, kind, None)
    error: Exception = CallError(f"{kind}: {message}" if kind else message)
    if isinstance(builtin, type) and issubclass(builtin, Exception):
        try:
            error = builtin(message)
        except TypeError:  # a few need more than a message
            pass
    if backtrace:
        vars(error)["native_backtrace"] = backtrace
        vars(error)["__notes__"] = [f"Native backtrace (innermost first):\n{backtrace.rstrip()}"]
    return error


def text_of(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
