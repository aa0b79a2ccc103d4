"""The callable that modules hand out."""

from __future__ import annotations

import functools

from pyrtmod.errors import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.staging import Policy


class _OfCtypes:
    """An attribute that a program ported from ctypes may still set, where nothing reads it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, function: Function | None, owner: type) -> Any:
        if function is not None and self._name not in vars(function):
            raise AttributeError(self._name)
        return self if function is None else vars(function)[self._name]

    def __set__(self, function: Function, value: object) -> None:
        warn(f"{self._name} has no effect on {function!r}; its prototype in declare() decides")
        vars(function)[self._name] = value


class Function:
    """A native function, as a `Module` hands out. Call it, or `bind` its arguments first.

    A call raises TypeError, ValueError or OverflowError for a wrong argument, and ClosedError once the module is
    closed. On a C function you may set `errcheck(result, function, arguments)`, as in ctypes, to check and replace
    each result.
    """

    # A slot named __call__ makes each instance's closure the call itself, with no frame between.
    __slots__ = ("__call__", "_binder", "source", "__dict__", "__weakref__")

    __call__: Callable[..., Any]
    input_names: tuple[str, ...]  # on a model's functions only
    argtypes, restype, errcheck = map(_OfCtypes, ("argtypes", "restype", "errcheck"))

    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        binder: Callable[..., Callable[[], Any]] | None = None,
        doc: str | None = None,
        *,
        declaration: Any = None,
        kernel: Any = None,
        policy: Policy | None = None,
        input_names: tuple[str, ...] | None = None,
    ) -> None:
        self.__name__ = name
        self.__doc__ = doc
        self.__call__ = call
        self._binder = binder
        self.declaration = declaration  # of a C function
        self.kernel = kernel  # of a function that describes its own arguments
        self.policy = policy  # for the arrays of a function that may need them staged
        if input_names is not None:
            self.input_names = input_names
        # Its module says how to get it again after pickling, as __reduce__ would.
        self.source: Callable[[], tuple[Any, ...]] | None = None

    def bind(self, *args: Any) -> Callable[[], Any]:
        """Convert and check `args` once, and return a callable that takes no arguments.

        It keeps the arguments alive, and sees later changes to their contents. Raises ValueError for an array that
        would need a staging copy, and in an isolated module.
        """
        if self._binder is None:
            raise TypeError(f"{self.__name__}() does not support bind()")
        return self._binder(*args)

    def __repr__(self) -> str:
        return f"<native function {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.source is None:
            raise TypeError(f"{self!r} cannot be pickled: it is not from a library's file")
        return self.source()


def specialize(source: str, names: dict[str, Any]) -> Callable[..., Any]:
    """The function `call` that `source` defines, as a closure over `names`.

    Straight-line code for one signature is what keeps a checked call near the cost of a bare one.
    Globals would not do: free-threaded Python frees a top-level function only when it collects.
    """
    text = f"def make({', '.join(names)}):{source}return call".replace("\n", "\n    ")
    return _compiled(text)(**names)


@functools.lru_cache(512)
def _compiled(text: str) -> Callable[..., Callable[..., Any]]:
    namespace: dict[str, Any] = {}
    exec(compile(text, "<pyrtmod call>", "exec"), namespace)
    make: Callable[..., Callable[..., Any]] = namespace["make"]
    return make
