"""Structures, unions and arrays, and where C puts their members: in memory and in registers.

ctypes tells libffi a record's fields but not where they lie, so unions, bit-fields, packing and
some arrays end up in the wrong registers. A stand-in is a flat structure over the same bytes,
which libffi puts where the processor's calling convention wants the record.
"""

from __future__ import annotations

import ctypes
import functools
import re
import sys

from pyrtmod.cabi.types.base import MACHINE, RECORDS, CType, element_of, holds_pointers, member_classes
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.cabi.types.base import Naming
    from pyrtmod.dso.library import LibraryHandle

    # An offset in bits, a class, and the width of a bit-field or else 0.
    Member = tuple[int, Any, int]

_MARGIN = 16  # ctypes may put a bit-field outside of its structure
_INTEGER, _SSE, _X87, _MEMORY = "integer", "sse", "x87", "memory"
_SCALAR_CLASSES = {"f": _SSE, "d": _SSE, "g": _X87}

layout_lock = ForkSafeLock()


class Composite(CType):
    """What travels by value as a structure does."""

    converts_results = True

    @functools.cached_property
    def stand_in(self) -> Any:
        return _stand_in_for(self.ctype)

    def argument_ctype(self) -> Any:
        return self.stand_in

    def result_ctype(self) -> Any:
        return getattr(self.stand_in, "__result__", None) or self.stand_in

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        return self.ctype.from_buffer_copy(bytes(raw).ljust(ctypes.sizeof(self.ctype), b"\0"))


class Record(Composite):
    """A struct or a union. It is opaque until it has a `ctype`.

    `layout` makes that on first need, and is asked again for as long as it gives None or raises
    ValueError, whose text is then the `problem`.
    """

    problem: str | None = None
    _ctype: Any

    def __init__(self, name: str, ctype: Any = None, layout: Callable[[], Any] | None = None) -> None:
        super().__init__(name, ctype)
        self._layout = layout
        self._opaque_class: Any = None

    @property
    def ctype(self) -> Any:
        if self._layout is not None:
            with layout_lock.held():
                if self._ctype is None and self._layout is not None:
                    self._lay_out(self._layout)
        return self._ctype

    @ctype.setter
    def ctype(self, ctype: Any) -> None:
        self._ctype = ctype

    def _lay_out(self, layout: Callable[[], Any]) -> None:
        self.problem = None
        try:
            self._ctype = layout()
        except ValueError as error:
            self.problem = str(error)
        if self._ctype is not None:
            self._layout = None

    @property
    def short_name(self) -> str:
        return self.name.split()[-1]

    def as_ctypes(self) -> Any:
        """For an opaque record, a class without fields that only pointers are made of."""
        with layout_lock.held():
            if self.ctype is None and self._opaque_class is None:
                reason = self.problem or "its layout is not known"
                members = {"refusal": f"a {self.name} cannot be made, only pointed to: {reason}"}
                self._opaque_class = _OpaqueType(self.short_name, (ctypes.Structure,), members)
            return self.ctype or self._opaque_class

    def is_class(self, given: Any) -> bool:
        """As in C, a record of the same name from another header or module is the same type."""
        own = self.as_ctypes()
        if issubclass(given, own) or given is self._opaque_class:
            return True
        if not issubclass(given, RECORDS):
            return False
        sizes = ctypes.sizeof(given), ctypes.sizeof(own)
        return given.__name__ == own.__name__ and (sizes[0] == sizes[1] or 0 in sizes)

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        return name_of(self) if name_of else self.short_name

    def why_not_passable(self) -> str | None:
        if self.ctype is None:
            unknown = f"{self.name} is passed by value, so types= or define() must give its layout"
            return self.problem or unknown
        try:
            self.result_ctype()
        except ValueError as shape:
            return (
                f"{self.name} is {shape}, which ctypes cannot pass by value on this platform; "
                "call it through a C function that takes a pointer"
            )
        return None

    def holds_pointers(self) -> bool:
        return self.ctype is not None and holds_pointers(self.ctype)

    def check(self, value: Any) -> Any:
        if not isinstance(value, self.ctype):
            raise TypeError(f"expected a {self.ctype.__name__}, not {type(value).__name__}")
        return value

    def to_c(self, value: Any, call: Arguments) -> Any:
        call.passes_records = True
        return self.stand_in.from_buffer(self.check(value))

    def accepts_ctypes(self, given: Any) -> bool:
        return self.ctype is None or issubclass(given, self.ctype)

    def accepts_buffer(self, letters: str, itemsize: int) -> bool:
        if self.ctype is None:
            return super().accepts_buffer(letters, itemsize)
        if itemsize != ctypes.sizeof(self.ctype) or letters[0] != "T":
            return False
        own = memoryview(self.ctype()).format  # just "B" where ctypes cannot describe it
        return own == "B" or _bare_format(own) == _bare_format(letters)


class Array(CType):
    """`length` is 0 if it is not known. Calls see only the pointer that it decays to."""

    def __init__(self, element: CType, length: int) -> None:
        super().__init__(f"{element}[{length or ''}]")
        self.element = element
        self.length = length

    def as_ctypes(self) -> Any:
        element = self.element.element_ctype()
        return element and element * self.length

    def holds_pointers(self) -> bool:
        return self.element.holds_pointers()


class _OpaqueType(type(ctypes.Structure)):  # type: ignore[misc]
    """An instance or an array would have no room for what C writes to it."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(cls.refusal)

    __mul__ = __rmul__ = __call__


def _bare_format(format: str) -> str:
    """A record's format without names and padding, in the spelling that NumPy and ctypes share."""
    bare = re.sub(r"\((\d+)\)c", r"\1s", re.sub(r":[^:]*:|[@=<]|\d*x", "", format))
    long = "qQ" if ctypes.sizeof(ctypes.c_long) == 8 else "iI"
    return bare.translate(str.maketrans("lLP", long + "Q"))


# In memory


class _CLayout:
    """What gcc and clang make of a class's `_fields_`, with `_pack_` as `#pragma pack`.

    A class whose `_fields_` are mere storage lists its true members as `_members_`.
    """

    def __init__(self, ctype: Any) -> None:
        self.size, self.alignment = ctypes.sizeof(ctype), ctypes.alignment(ctype)
        self.members: list[Member] = list(getattr(ctype, "_members_", ()))
        self.names: dict[str, Member] = {}
        if issubclass(ctype, ctypes.Array):
            self.size = _CLayout(ctype._type_).size * ctype._length_
        elif issubclass(ctype, RECORDS) and not self.members:
            self._place(ctype)

    def _place(self, ctype: Any) -> None:
        pack, end = getattr(ctype, "_pack_", 0), 0
        for base in reversed(ctype.__mro__):
            for name, field, *bits in vars(base).get("_fields_", ()):
                inner, width = _CLayout(field), bits[0] if bits else 0
                alignment = min(inner.alignment, pack or inner.alignment) or 1
                start = 0 if issubclass(ctype, ctypes.Union) else end
                straddles = start % (8 * alignment) + width > 8 * inner.size
                if not width or (straddles and not pack):
                    start += -start % (8 * alignment)
                self.names[name] = start, field, width
                self.members.append(self.names[name])
                self.alignment = max(self.alignment, alignment)
                end = max(end, start + (width or 8 * inner.size))
            if end:  # a derived class continues after the whole of its base
                end += -end % (8 * (ctypes.alignment(base) or 1))
        self.size = (end + -end % (8 * self.alignment or 8)) // 8


def _scalars_of(ctype: Any, offset: int = 0, width: int = 0) -> Iterator[Member]:
    """Every number and pointer in it."""
    if issubclass(ctype, ctypes.Array):
        step = 8 * _CLayout(ctype._type_).size
        for index in range(ctype._length_):
            yield from _scalars_of(ctype._type_, offset + index * step)
    elif issubclass(ctype, RECORDS):
        for start, field, bits in _CLayout(ctype).members:
            yield from _scalars_of(field, offset + start, bits)
    else:
        yield offset, ctype, width


def _undescribed_shape(ctype: Any) -> str:
    """What a class made from C text, or one inside it, says that its members do not show."""
    ctype = element_of(ctype)
    if hasattr(ctype, "__not_by_value__"):
        return str(ctype.__not_by_value__)
    return next(filter(None, map(_undescribed_shape, member_classes(ctype))), "")


def require_c_layout(ctype: Any) -> None:
    """Refuse a class with bit-fields that ctypes does not read and write where C does."""
    if misplaced := _misplaced_field(ctype):
        raise ValueError(
            f"ctypes lays out the bit-fields of {ctype.__name__} unlike the C compiler, so "
            f"{misplaced!r} would be wrong; give the structure as C text to define()"
        )


def _misplaced_field(ctype: Any) -> str | None:
    ctype = element_of(ctype)
    if not issubclass(ctype, RECORDS) or not _follows_gcc(ctype):
        return None
    layout = _CLayout(ctype)
    used = functools.reduce(int.__or__, map(_mask_of, layout.members))
    for name, member in layout.names.items():
        start, field, width = member
        if width:
            is_right = _bits_written(ctype, name) & used == _mask_of(member)
        else:
            is_right = 8 * getattr(ctype, name).offset == start and not _misplaced_field(field)
            if issubclass(field, ctypes.Array) and field._length_ > 1:
                is_right = is_right and _CLayout(field).size == ctypes.sizeof(field)
        if not is_right:
            return name
    return None


def _follows_gcc(ctype: Any) -> bool:
    """Whether it has bit-fields, and is meant to have them where a little-endian gcc does."""
    if sys.platform == "win32" or sys.byteorder == "big" or hasattr(ctype, "_members_"):
        return False
    # Python 3.14 wants every packed class to name that layout.
    is_ms = getattr(ctype, "_layout_", None) == "ms" and not getattr(ctype, "_pack_", 0)
    return not is_ms and not hasattr(ctype, "_swappedbytes_") and _has_bit_fields(ctype)


def _has_bit_fields(ctype: Any) -> bool:
    members = _CLayout(element_of(ctype)).members
    return any(width or _has_bit_fields(field) for _, field, width in members)


def _mask_of(member: Member) -> int:
    start, field, width = member
    return (1 << (width or 8 * _CLayout(field).size)) - 1 << start


def _bits_written(ctype: Any, name: str) -> int:
    """Found by trying, since the faults differ from one Python to the next."""
    size = ctypes.sizeof(ctype) + 2 * _MARGIN
    zeros, ones = bytearray(size), bytearray(b"\xff" * size)
    field = getattr(ctype, name)
    field.__set__(ctype.from_buffer(zeros, _MARGIN), -1)
    field.__set__(ctype.from_buffer(ones, _MARGIN), 0)
    turned_on = int.from_bytes(zeros[_MARGIN:], "little")
    turned_off = int.from_bytes(bytes(byte ^ 0xFF for byte in ones[_MARGIN:]), "little")
    return turned_on | turned_off


# In registers


class _LongDouble(ctypes.c_longdouble):
    """As a subclass, it comes back with all its bits and not as a Python float."""


def _stand_in_for(ctype: Any) -> Any:
    """Raises ValueError, saying what the record is, if there is none."""
    layout = _CLayout(ctype)
    if not layout.size:
        raise ValueError("an empty structure")
    if shape := _undescribed_shape(ctype):
        raise ValueError(shape)
    if MACHINE not in _CONVENTIONS:
        if issubclass(ctype, ctypes.Union) and MACHINE != "windows":  # where only the size matters
            raise ValueError("a union")
        return ctype
    if layout.size > ctypes.sizeof(ctype):
        raise ValueError("a structure that C makes larger than ctypes does")
    return _CONVENTIONS[MACHINE](ctype, layout)


def _on_x86_64(ctype: Any, layout: _CLayout) -> Any:
    size, alignment = layout.size, layout.alignment
    if alignment > 16:
        raise ValueError("a structure that is aligned to more than 16 bytes")
    aligner = [ctypes.c_longdouble * 0] if alignment == 16 else []
    if size > 16:
        return _flat(ctypes.c_ubyte * size, *aligner)
    classes = _eightbyte_classes(ctype, size)
    if classes == [_X87, _X87]:
        return _flat(ctypes.c_longdouble, result=_LongDouble)
    if _X87 in classes or _MEMORY in classes:
        if alignment < 16:
            raise ValueError("a small packed structure with a misaligned member")
        return _flat(ctypes.c_longdouble, result=_flat(ctypes.c_ubyte * 32))
    fields: list[Any] = []
    for index, kind in enumerate(classes):
        length = min(8, size - 8 * index)
        if kind == _SSE:
            fields += [ctypes.c_float] * (length // 4)
        elif kind == _INTEGER:
            fields += [ctypes.c_ubyte] * length
    return _flat(*aligner, *fields, packed=not aligner, classes=tuple(classes))


def spare_last_register(arguments: list[Any], result: Any) -> list[Any]:
    """On x86-64, pass a record that starts in the last integer register as its two halves.

    libffi 3.4 copies all of it there, and so overwrites the first floating-point argument.
    """
    is_returned_in_memory = hasattr(result, "classes") and ctypes.sizeof(result) > 16
    integers, floats = 5 if is_returned_in_memory else 6, 8
    for index, argument in enumerate(arguments):
        classes = _classes_of(argument)
        if classes.count(_INTEGER) > integers or classes.count(_SSE) > floats:
            continue  # it goes on the stack
        if integers == 1 and len(classes) == 2 and classes[0] == _INTEGER:
            content = bytes(argument).ljust(16, b"\0")
            halves: list[Any] = [ctypes.c_uint64.from_buffer_copy(content)]
            if classes[1] == _SSE:
                halves.append(ctypes.c_double.from_buffer_copy(content, 8))
            return [*arguments[:index], *halves, *arguments[index + 1 :]]
        integers -= classes.count(_INTEGER)
        floats -= classes.count(_SSE)
    return arguments


def _classes_of(argument: Any) -> tuple[str | None, ...]:
    if isinstance(argument, ctypes.Structure):
        return tuple(argument.classes)
    return (_SCALAR_CLASSES.get(_letter(type(argument)), _INTEGER),)


def _eightbyte_classes(ctype: Any, size: int) -> list[str | None]:
    """As in section 3.2.3 of the System V ABI. One that is all padding has no class."""
    found: list[set[str]] = [set() for _ in range(0, size, 8)]
    for start, scalar, width in _scalars_of(ctype):
        bits = width or 8 * ctypes.sizeof(scalar)
        if not width and start % (8 * ctypes.alignment(scalar)):
            return [_MEMORY]
        kind = _SCALAR_CLASSES.get(_letter(scalar), _INTEGER)
        for kinds in found[start // 64 : (start + bits + 63) // 64]:
            kinds.add(kind)
    return [_merged(kinds) for kinds in found]


def _merged(kinds: set[str]) -> str | None:
    if _INTEGER in kinds:
        return _INTEGER
    return _MEMORY if len(kinds) > 1 else next(iter(kinds), None)


def _on_aarch64(ctype: Any, layout: _CLayout) -> Any:
    size = layout.size
    if size <= 64 and (floats := _homogeneous_floats(ctype, size)):
        return _flat(*floats)
    if size > 16:
        return _flat(ctypes.c_ubyte * size)
    if layout.alignment == 16:  # libffi would not start it at an even register
        raise ValueError("a small structure that is aligned to 16 bytes")
    return _flat(*[ctypes.c_ubyte] * size)


def _homogeneous_floats(ctype: Any, size: int) -> list[Any]:
    """Up to four floats of one type that fill a record travel in vector registers."""
    scalars = {(start, _letter(scalar)) for start, scalar, _ in _scalars_of(ctype)}
    for part in (ctypes.c_float, ctypes.c_double, ctypes.c_longdouble):
        starts = range(0, 8 * size, 8 * ctypes.sizeof(part))
        if len(starts) <= 4 and scalars == {(start, _letter(part)) for start in starts}:
            return [part] * len(starts)
    return []


def _letter(scalar: Any) -> str:
    return str(scalar._type_) if issubclass(scalar, ctypes._SimpleCData) else "P"


@functools.lru_cache(256)
def _flat(*fields: Any, packed: bool = False, classes: Any = (), result: Any = None) -> Any:
    """`result` takes its place where it is returned."""
    named = [(f"part{index}", field) for index, field in enumerate(fields)]
    members = {"_fields_": named, "classes": classes, "__result__": result}
    packing = {"_pack_": 1, "_layout_": "ms"} if packed else {}
    return type("StandIn", (ctypes.Structure,), {**packing, **members})


_CONVENTIONS = {"x86_64": _on_x86_64, "aarch64": _on_aarch64}
