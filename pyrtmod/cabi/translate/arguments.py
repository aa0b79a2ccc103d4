"""What a Python object can mean as a macro's argument, for which C gives no type.

An object may have several meanings: a str can be text, a character or a type's spelling. They are listed
with the likeliest first, and the first with which the macro is valid C is taken.
"""

from __future__ import annotations

import ctypes
import os

from pyrtmod.cabi.ffi.ctypes_types import BY_REFERENCE, CTYPES_DATA, POINTERS, VOID_POINTER, type_of_class
from pyrtmod.cabi.lexer import SPACE, is_name, spaced_tokens
from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.semantics.literals import type_of_integer
from pyrtmod.cabi.semantics.typed import Argument, Dereference, NullArgument, Typed
from pyrtmod.cabi.symbol_table import Qualified
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.standard import CHAR, DOUBLE, INT, STANDARD_TYPES
from pyrtmod.function import Function
from pyrtmod.resources.handle import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.translate.replacement import Usage
    from pyrtmod.cabi.types.base import CType

_TEXT = Pointer(CHAR, const=True)
_BY_FORMAT = {
    "b": "signed char", "B": "unsigned char", "c": "char", "h": "short", "H": "unsigned short", "i": "int",
    "I": "unsigned int", "l": "long", "L": "unsigned long", "q": "long long", "Q": "unsigned long long",
    "f": "float", "d": "double", "?": "_Bool",
}  # fmt: skip


class Meaning:
    """An argument is either `tokens`, or a name for `entity`: a type, or a typed tree.

    `guard` is the source of a condition on `{}`, under which another object of the same class means the same.
    It is None if none can be relied on to. The memory of a meaning that `is_bounded` ends where the object does.
    One that `is_to_fill` holds only if the macro writes through it.
    """

    def __init__(
        self,
        entity: Qualified | Typed | None = None,
        tokens: list[str] | None = None,
        guard: str | None = "",
        is_bounded: bool = False,
        is_character: bool = False,
        is_to_fill: bool = False,
    ) -> None:
        self.entity = entity
        self.tokens = tokens
        self.guard = guard if tokens is None else None
        self.is_bounded = is_bounded
        self.is_character = is_character
        self.is_to_fill = is_to_fill


def kind_of(value: Any) -> object:
    """Objects of one kind have the same meanings, but for those that are their spelling."""
    if isinstance(value, int):
        return type(value), type_of_integer(value)
    if isinstance(value, (str, bytes)):
        return type(value), _is_character(value)
    if isinstance(value, type):
        return value, type
    if isinstance(value, Handle):
        return Handle, type(value.value)
    if value is None or isinstance(value, (float, CTYPES_DATA)):
        return type(value)
    return type(value), _pointer_type(value).name


def spelling_of(value: Any) -> str | None:
    """The C text that it can stand for."""
    if isinstance(value, (int, float)):
        return repr(value + 0)
    if isinstance(value, (str, bytes)):
        return os.fsdecode(value)
    if isinstance(value, type) and issubclass(value, CTYPES_DATA):
        return type_of_class(value).name
    return value.__name__ if isinstance(value, Function) else None


def meanings_of(value: Any, position: int, usage: Usage, scope: Scope) -> list[Meaning]:
    """Raises TypeError if it has none.

    Text is read as C only where a value cannot stand: as a type, a name or an operator, or under # and ##.
    """
    spelling = spelling_of(value)
    tokens = spaced_tokens(spelling or "")
    spelled = Meaning(tokens=tokens)
    if usage.is_pasted or (usage.is_quoted and not usage.is_evaluated):
        if spelling is None:
            raise TypeError(f"the macro uses its spelling, so it takes a str or a number, not {type(value).__name__}")
        if not usage.is_pasted:
            return [spelled]
        return [spelled, *_as_literal(value)] if _is_made_of_words(tokens, "-.*") else _as_literal(value)
    if not isinstance(value, (str, bytes)):
        return [*_as_object(value, position), *([spelled] if isinstance(value, (int, float)) else ())]
    type_name = _as_type(spelled, scope) if isinstance(value, str) else None
    if type_name and usage.may_be_type:
        return [type_name, *_as_literal(value)]
    if usage.is_name and _is_made_of_words(tokens, ".[]"):
        return [spelled, *_as_text(value, position, usage)]
    is_operator = len(tokens) == 1 and not tokens[0][-1].isalnum() and tokens[0][-1] not in "_$\"'"
    return [*_as_text(value, position, usage), *([type_name] if type_name else [spelled] if is_operator else ())]


def _is_made_of_words(tokens: list[str], punctuation: str) -> bool:
    return all(token in (SPACE, *punctuation) or is_name(token) or token[0].isdecimal() for token in tokens)


def _as_text(value: str | bytes, position: int, usage: Usage) -> list[Meaning]:
    """A single character is one if it can be. What is measured is a literal, which has a length."""
    pointer = Argument(_TEXT, position)
    if _is_character(value):
        found = [Meaning(Argument(INT, position), guard=None, is_character=True), Meaning(pointer, guard=None)]
    else:
        found = [Meaning(pointer, guard="len({}) != 1", is_bounded=type(value) is bytes)]
    return [*_as_literal(value), *found] if usage.is_measured else [*found, *_as_literal(value)]


def _is_character(text: str | bytes) -> bool:
    return len(text) == 1 and 0 < ord(text) < (128 if isinstance(text, str) else 256)


def _as_literal(value: Any) -> list[Meaning]:
    if not isinstance(value, (str, bytes)):
        return []
    content = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
    escaped = (chr(code) if 32 <= code < 127 and code not in b'"\\' else f"\\{code:03o}" for code in content)
    return [Meaning(tokens=[f'"{"".join(escaped)}"'])]


def _as_type(spelled: Meaning, scope: Scope) -> Meaning | None:
    """As one name, so that `T *p` is right for an array or a function pointer too."""
    try:
        tokens = scope.expanded([token for token in spelled.tokens or () if token != SPACE])
        parser = Parser(tokens, scope.is_type)
        if not parser.starts_type() or parser.type_name().declarator.name or parser.token:
            return None
    except ValueError:
        return None
    return spelled if tokens[-1] not in (")", "]") else Meaning(tokens=["__typeof__", "(", *tokens, ")"])


def _as_object(value: Any, position: int) -> Iterator[Meaning]:
    if isinstance(value, int):
        integer = type_of_integer(value)
        yield Meaning(Argument(integer, position), guard=f"{INT.low} <= {{}} <= {INT.high}" if integer is INT else None)
    elif isinstance(value, float):
        yield Meaning(Argument(DOUBLE, position))
    elif isinstance(value, type):
        if not issubclass(value, CTYPES_DATA):
            raise TypeError(f"expected a ctypes class or the spelling of a C type, not {value.__name__}")
        yield Meaning(Qualified(type_of_class(value)), guard=None)
    elif isinstance(value, CTYPES_DATA):
        own, const = type_of_class(type(value)), getattr(value, "__read_only__", False)
        storage = Argument(Pointer(own, const), position, is_storage=True)
        yield Meaning(Dereference(own, const, storage), is_bounded=isinstance(value, ctypes.Array) and len(value) > 0)
        if not isinstance(value, ctypes.Array):  # as for a function, it stands for a pointer to it
            yield Meaning(storage, is_to_fill=isinstance(value, POINTERS))
    else:
        pointer = _pointer_type(value)
        is_typed = pointer is not VOID_POINTER and not isinstance(value, (list, tuple))
        argument = NullArgument(pointer, position) if value is None else Argument(pointer, position, not is_typed)
        is_bounded = isinstance(value, (list, tuple)) or _as_buffer(value) is not None
        guard = "" if value is None or type(value) is bytearray else None
        if isinstance(value, Handle):  # its kind keeps that class alive
            guard = f"id(type({{}}.value)) == {id(type(value.value))}"
        yield Meaning(argument, guard=guard, is_bounded=is_bounded)


def _pointer_type(value: Any) -> Pointer:
    """That of an object that is neither a number nor one of ctypes', as far as it has one."""
    if isinstance(value, Handle) and isinstance(value.value, ctypes._Pointer):
        return Pointer(type_of_class(type(value.value)).target)  # type: ignore[attr-defined]
    if isinstance(value, BY_REFERENCE):
        return Pointer(type_of_class(type(value._obj)))
    if isinstance(value, os.PathLike):
        return _TEXT
    if isinstance(value, Function) and value.declaration:
        return Pointer(value.declaration.signature)
    if isinstance(value, (list, tuple)) and value:
        element = _element_type(value)
        return Pointer(element, const=True) if element else VOID_POINTER
    if view := _as_buffer(value):
        return Pointer(STANDARD_TYPES[_BY_FORMAT.get(view.format.lstrip("@"), "void")], view.readonly)
    return VOID_POINTER


def _element_type(items: list[Any] | tuple[Any, ...]) -> CType | None:
    if all(isinstance(item, int) for item in items):
        return max(type_of_integer(min(items)), type_of_integer(max(items)), key=lambda type: type.high)
    if all(isinstance(item, (int, float)) for item in items):
        return DOUBLE
    return _TEXT if all(isinstance(item, (str, bytes)) for item in items) else None


def _as_buffer(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except (TypeError, ValueError):
        return None


def room_in(value: Any, element_size: int) -> int:
    """The bytes of an argument that `is_bounded`."""
    if isinstance(value, (list, tuple)):
        return len(value) * element_size
    if isinstance(value, CTYPES_DATA):
        return ctypes.sizeof(value)
    return memoryview(value).nbytes + isinstance(value, bytes)  # which end in a NUL
