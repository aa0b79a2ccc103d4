"""Python callables as C function pointers."""

from __future__ import annotations

import ctypes

from pyrtmod.errors import ARGUMENT_ERRORS, in_context, log_failure
from pyrtmod.guards.scopes import CallScope, run_callback, thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.types import Parameter, Signature
    from pyrtmod.dso.images import LibraryClaim


class Callback:
    """An entry point for C that never lets an exception reach ctypes, which would drop it."""

    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        result = signature.result
        # The latest call that was given this callback, which answers for C's own threads.
        self._latest: list[CallScope] = []
        latest, failed = self._latest, object()

        def enter(*arguments: Any) -> Any:
            scope = thread.scope or next((scope for scope in latest if scope.active), None)
            if scope is not None and failed in scope.kept:
                return 0
            try:
                values = signature.arguments_from_c(arguments)
                return _checked_result(result, run_callback(function, values))
            except BaseException as error:
                if scope is None:
                    log_failure(f"the callback {function!r} raised outside any call", error)
                else:
                    scope.fail(error)
                    scope.kept[failed] = True
                return 0

        self._thunk = ctypes.CFUNCTYPE(result.type.ctype, *signature.argument_ctypes())(enter)
        self.address: int = ctypes.c_size_t.from_buffer(self._thunk).value

    def attach(self) -> None:
        """Note that the current call was given this callback."""
        self._latest[:] = filter(None, [thread.scope])


def callback_for(
    signature: Signature, function: Callable[..., Any], claim: LibraryClaim
) -> Callback:
    """One Callback per callable, which lives as long as the library may call it."""
    key: tuple[str, object] = signature.name, function
    try:
        known = claim.kept.get(key)
    except TypeError:  # unhashable
        key = key[0], id(function)
        known = claim.kept.get(key)
    known = known or claim.image.kept.get(key) or Callback(signature, function)
    callback: Callback = claim.keep_callback(key, known)
    return callback


def guarded(claim: LibraryClaim, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run `function`, raising any exception of a callback that the library calls meanwhile."""
    if not claim.image.calls_back:
        return function(*arguments)
    with CallScope() as scope:
        result = function(*arguments)
        if scope.error is not None:
            raise scope.error
        return result


def _checked_result(result: Parameter, value: Any) -> Any:
    try:
        return result.type.check(value)
    except ARGUMENT_ERRORS as error:
        raise in_context(error, f"the callback's result ({result.spelling})") from None
