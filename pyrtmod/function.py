"""The callable that modules hand out."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

    from pyrtmod.module import Origin

_compiled: dict[str, CodeType] = {}
_MAX_COMPILED = 512


class Function:
    """A native function. Call it, or `bind` its arguments first."""

    # A slot named __call__ makes each instance's closure the call itself, with no frame between.
    __slots__ = ("__call__", "_binder", "_source", "__dict__", "__weakref__")

    __call__: Callable[..., Any]
    input_names: tuple[str, ...]  # on a model's functions only

    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        binder: Callable[..., Callable[[], Any]] | None = None,
        doc: str | None = None,
    ) -> None:
        self.__name__ = name
        self.__doc__ = doc
        self.__call__ = call
        self._binder = binder
        self._source: tuple[Origin, object] | None = None  # how to get it again after pickling

    def bind(self, *args: Any) -> Callable[[], Any]:
        """Convert and check `args` once, and return a callable that takes none.

        It keeps the arguments alive and sees later changes to their contents. An array that would
        need a staging copy is refused.
        """
        if self._binder is None:
            raise TypeError(f"{self.__name__}() does not support bind()")
        return self._binder(*args)

    def __repr__(self) -> str:
        return f"<native function {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source is None:
            raise TypeError(f"{self!r} cannot be pickled: it is not from a library's file")
        origin, selector = self._source
        return origin.reduce(selector)


def specialize(source: str, names: dict[str, Any]) -> Any:
    """The function `call` that `source` defines, with `names` as its globals.

    Straight-line code for one signature is what keeps a checked call near the cost of a bare one.
    """
    code = _compiled.get(source)
    if code is None:
        if len(_compiled) >= _MAX_COMPILED:
            _compiled.clear()
        code = _compiled[source] = compile(source, "<pyrtmod call>", "exec")
    exec(code, names)
    call = names.pop("call")  # left in, it would form a cycle and delay unloading
    call.__code__ = call.__code__.replace()  # the interpreter tunes a code object to its globals
    return call
