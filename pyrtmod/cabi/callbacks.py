"""Python callables as C function pointers."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.pointers import pointee
from pyrtmod.cabi.results import incoming_ctype, none_for_null
from pyrtmod.cabi.scalars import checked_scalar
from pyrtmod.callscope import run_callback, thread
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, log_failure
from pyrtmod.resources.handles import Handle, local_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.ctype import CType
    from pyrtmod.callscope import CallScope
    from pyrtmod.dso.images import Mapping


class Callback:
    """An entry point for C that never lets an exception reach ctypes, which would drop it."""

    def __init__(self, signature: CType, function: Callable[..., Any]) -> None:
        result = signature.target
        # The latest call that was given this callback, which answers for C's own threads.
        self._latest: list[CallScope] = []
        latest, failed = self._latest, object()

        def enter(*arguments: Any) -> Any:
            scope = thread.scope or next((scope for scope in latest if scope.active), None)
            if scope is not None and failed in scope.kept:
                return 0
            try:
                return _checked_result(
                    result, run_callback(function, [*map(none_for_null, arguments)])
                )
            except BaseException as error:
                if scope is None:
                    log_failure(f"the callback {function!r} raised outside any call", error)
                else:
                    scope.fail(error)
                    scope.kept[failed] = True
                return 0

        parameters = (incoming_ctype(type, writable_text=True) for _, type in signature.parameters)
        self._thunk = ctypes.CFUNCTYPE(result.ctype, *parameters)(enter)
        self.address: int = ctypes.c_size_t.from_buffer(self._thunk).value

    def attach(self) -> None:
        """Note that the current call was given this callback."""
        self._latest[:] = filter(None, [thread.scope])


def callback_for(signature: CType, function: Callable[..., Any], mapping: Mapping) -> Callback:
    """One Callback per callable, which lives as long as the library may call it."""
    key: tuple[str, object] = str(signature), function
    try:
        known = mapping.kept.get(key)
    except TypeError:  # unhashable
        key = key[0], id(function)
        known = mapping.kept.get(key)
    known = known or mapping.image.kept.get(key) or Callback(signature, function)
    callback: Callback = mapping.keep_callback(key, known)
    return callback


def _checked_result(expected: CType, value: Any) -> Any:
    try:
        if expected.kind == "void":
            return None
        if expected.kind != "pointer":
            return checked_scalar(expected, value)
        if isinstance(value, Handle):
            return local_address(value)
        memory = pointee(expected, value)
        if memory.size is not None:
            raise TypeError("return an address, since nothing would keep this object alive")
        return memory.address
    except ARGUMENT_ERRORS as error:
        raise in_context(error, f"the callback's result ({expected})") from None
