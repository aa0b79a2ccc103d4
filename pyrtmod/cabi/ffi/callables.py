"""Facts about a Python callable: whether it takes some arguments, and whether it does just what another does."""

from __future__ import annotations

import functools
import sys
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterator
    from types import FrameType
    from typing import Any

_HAS_STAR_ARGUMENTS = 0x04  # inspect.CO_VARARGS


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with so many arguments. True if it does not say."""
    if isinstance(function, MethodType):
        return takes(function.__func__, count + 1)
    if isinstance(function, FunctionType):  # the usual case, without importing `inspect`
        code = function.__code__
        if code.co_kwonlyargcount > len(function.__kwdefaults__ or ()):
            return False
        has_room = count <= code.co_argcount or bool(code.co_flags & _HAS_STAR_ARGUMENTS)
        return has_room and count >= code.co_argcount - len(function.__defaults__ or ())
    import inspect

    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def owner_and_method(function: Any) -> tuple[object, Any]:
    """The object that stands for its life, and which method of that it is, if it is one."""
    if isinstance(function, MethodType):
        return function.__self__, function.__func__
    if isinstance(function, (BuiltinMethodType, MethodWrapperType)):
        owner, name = function.__self__, function.__name__
        if owner is not None and getattr(owner, name, None) == function:
            return owner, name
    return function, None


def identity_of(function: Any) -> Hashable:
    """Equal for callables with the same code and the same captured objects, while the first of them lives."""
    if type(function) is functools.partial:
        keywords = tuple((name, id(value)) for name, value in function.keywords.items())
        return identity_of(function.func), tuple(map(id, function.args)), keywords
    if type(function) is FunctionType:
        code = function.__code__
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        captured = tuple(_captured(function, index) for index in range(len(code.co_freevars)))
        return id(code), id(function.__globals__), tuple(map(id, defaults)), captured
    owner, method = owner_and_method(function)
    return id(owner), method if isinstance(method, str) else id(method)


def _captured(function: Any, index: int) -> int:
    """A closure holds variables, not objects. One stands for its object only if it is never assigned again."""
    code, name = function.__code__, function.__code__.co_freevars[index]
    if _holders_of(function.__closure__, index) == _SOLE_HOLDER:
        is_settled = not _assigns(code, name)
    else:
        maker = next((frame.f_code for frame in _frames() if _makes(frame.f_code, code)), None)
        is_settled = maker is not None and _is_assigned_only_before(maker, code, name)
    try:
        return id(function.__closure__[index].cell_contents if is_settled else function.__closure__[index])
    except ValueError:  # it has no value
        return id(function.__closure__[index])


def _holders_of(cells: tuple[CellType, ...], index: int) -> int:
    return sys.getrefcount(cells[index])


_SOLE_HOLDER = _holders_of((CellType(),), 0)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _makes(maker: CodeType, code: CodeType) -> bool:
    return bool(maker.co_cellvars) and any(constant is code for constant in maker.co_consts)


@functools.lru_cache(256)
def _assigns(code: CodeType, name: str) -> bool:
    """Whether it, or a function inside it, assigns to a variable that it captured."""
    return name in code.co_freevars and (bool(_assignments(code, name)) or _inner_assigns(code, name))


def _inner_assigns(code: CodeType, name: str) -> bool:
    return any(_assigns(inner, name) for inner in code.co_consts if isinstance(inner, CodeType))


def _assignments(code: CodeType, name: str) -> list[int]:
    import dis

    changes = ("STORE_DEREF", "DELETE_DEREF")
    return [step.offset for step in dis.get_instructions(code) if step.opname in changes and step.argval == name]


@functools.lru_cache(256)
def _is_assigned_only_before(maker: CodeType, code: CodeType, name: str) -> bool:
    """Whether `maker` cannot get to an assignment of its variable once it has made a function of `code`."""
    import dis

    if name not in maker.co_cellvars or _inner_assigns(maker, name):
        return False
    steps = list(dis.get_instructions(maker))
    reach = min(step.offset for step in steps if step.argval == code)
    jumps = [step for step in steps if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs]
    for jump in reversed(jumps):
        if jump.offset >= reach:
            reach = min(reach, jump.argval)
    return all(offset < reach for offset in _assignments(maker, name))
