"""Converting structures and unions, and the classes that they get.

ctypes places bit-fields and packed members unlike the compiler, and differently from one Python to
the next. So a class gets true `_fields_` only where ctypes is sure to agree, and otherwise bare
storage of the right size and alignment. Either way each field is then reached at C's offset.
"""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.ffi.arrays import FlexibleArrayConversion, sized_array_of
from pyrtmod.cabi.ffi.by_value import ByValue, recast
from pyrtmod.cabi.ffi.conversion import Conversion, Shortcut
from pyrtmod.cabi.ffi.ctypes_types import RECORDS, UsersRecord, type_of_class
from pyrtmod.cabi.ffi.keep_alive import (
    ALLOCATOR_ALIGNMENT,
    allocate,
    copy_memory,
    initialize,
    is_initializer,
    is_read_only,
    view_of,
)
from pyrtmod.cabi.ffi.numbers import BitFieldConversion, NumberConversion
from pyrtmod.cabi.ffi.registers import is_plain, stand_in_for
from pyrtmod.cabi.types.compatibility import are_compatible
from pyrtmod.cabi.types.records import Layout, Placed, Record, layout_lock
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.errors import did_you_mean, plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.conversion import ConversionOf
    from pyrtmod.dso.library import LibraryHandle

_UNITS = ctypes.c_uint8, ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_longdouble


class Field:
    """The descriptor of one member. A bit-field starts at bit `bit_offset` of byte `offset`."""

    def __init__(self, record: RecordConversion, placed: Placed) -> None:
        member, scope = placed.member, record.type.scope
        self.name = member.name
        self.offset, self.bit_offset = divmod(placed.bit_offset, 8)
        self.conversion: Conversion
        if member.bits is not None and isinstance(member.type, Integer):
            self.conversion = BitFieldConversion(placed, record.conversion_of)
        else:
            library_handle = scope and scope.library_handle()
            self.conversion = record.conversion_of(member.type).placed(library_handle, True, placed.is_swapped)
        self.size = ctypes.sizeof(self.conversion.storage)
        self.bit_size = member.bits or 8 * self.size
        self.label = f"{record.type.short_name}.{member.name or '(anonymous)'}"
        # What the class shows, if ctypes has a descriptor: `_anonymous_` takes no other kind.
        self.native: Any = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self.native or self
        return self.conversion.load(instance, self.offset)

    def __set__(self, instance: Any, value: Any) -> None:
        self.conversion.assign(instance, self.offset, value, self.label)

    def __repr__(self) -> str:
        return f"<Field {self.label}: {self.conversion.type}, offset {self.offset}>"


class RecordConversion(ByValue):
    """`fields` has those of anonymous members too, and `positional` is what an initializer fills."""

    type: Record

    def __init__(self, type: Record, conversion_of: ConversionOf) -> None:
        super().__init__(type, conversion_of)
        self.fields: dict[str, Field] = {}
        self.positional: list[Field] = []
        self._aliases: dict[str, Field] = {}
        self._class: Any = type.cls if isinstance(type, UsersRecord) else None

    # Its classes

    @property
    def cls(self) -> Any:
        """For an opaque record, a class without fields that only pointers are made of."""
        if self._class is None:
            with layout_lock.held():
                if (layout := self.type.layout) is None:
                    return self._opaque_class
                self._class = self._class or self._make_class(layout)
        return self._class

    @property
    def const_class(self) -> Any:
        return getattr(self.cls, "__const__", self.cls)

    @functools.cached_property
    def _opaque_class(self) -> Any:
        return _OpaqueClass(self.type.short_name, (ctypes.Structure,), {"__c_type__": self.type})

    def _make_class(self, layout: Layout) -> Any:
        members = [placed for placed in layout.members if placed.member.name or placed.member.is_anonymous]
        self.positional = [Field(self, placed) for placed in members]
        self.fields = {placed.member.name: Field(self, placed) for placed in layout.named()}
        base: Any = ctypes.Union if layout.is_union else ctypes.Structure
        true_fields = _true_fields(layout, self.positional, base)
        numbers: dict[str, Any] = {}
        self.setter = _setter(numbers)
        namespace = {
            "__module__": "pyrtmod",
            "__c_type__": self.type,
            "__conversion__": self,
            "__setattr__": self.setter,
            **(_storage(layout) if true_fields is None else {"_fields_": true_fields}),
        }
        if self.flexible_field or layout.alignment > ALLOCATOR_ALIGNMENT:
            namespace["__new__"] = _with_room
        name, metaclass = self.type.short_name, _metaclass_for(base)
        cls = metaclass(name, (CheckedRecord, base), namespace)
        for field in self.fields.values():
            field.native = vars(cls).get(field.name) if true_fields else None
            if isinstance(number := field.conversion, NumberConversion):
                native = field.native or _native_field(number.storage, field.offset)
                numbers[field.name] = number.usual, number.low, number.high, native.__set__
                setattr(cls, field.name, native)  # it reads a number faster than Python could
            else:
                setattr(cls, field.name, field)
        cls.__const__ = metaclass(name, (cls,), {"__module__": "pyrtmod", "__read_only__": True})
        return cls

    # Its fields

    def field_names(self) -> list[str]:
        layout = self.type.layout
        return [placed.member.name for placed in layout.named()] if layout else []

    def field(self, name: str) -> Field | None:
        """A member, or a macro that names one inside it, as `st_mtime` does."""
        found = self.fields.get(name) or self._aliases.get(name)
        if not found and self.type.scope and (placed := self.type.scope.member_alias(self.type, name)):
            found = self._aliases[name] = Field(self, placed)
        return found

    def has_field(self, name: str) -> bool:
        if isinstance(self.type, UsersRecord):
            return hasattr(getattr(self.cls, name, None), "offset")
        return self.cls is self._class and self.field(name) is not None

    def no_field(self, name: str) -> str:
        """What to tell someone who asks for it."""
        if self.type.layout is None:
            return f"{self.type} has no field {name!r} here: {self.type.problem or 'its members are not known'}"
        return f"{self.type.short_name} has no field {name!r}{did_you_mean(name, self.field_names())}"

    @property
    def flexible_field(self) -> Any:
        last = self.positional[-1] if self.positional else None
        return last if last and isinstance(last.conversion, FlexibleArrayConversion) else None

    # Its values

    def check(self, value: Any) -> Any:
        """An instance of its class, or of the same type's from another module."""
        cls = self.cls
        if isinstance(value, cls):
            return value
        if isinstance(value, (tuple, list)):
            return cls(*value)
        if is_initializer(value):
            return cls(value)
        if hasattr(value, "keys") and not isinstance(value, (*RECORDS, ctypes._Pointer)):
            if unknown := [name for name in value.keys() if not self.has_field(name)]:
                raise TypeError(self.no_field(unknown[0]))
            return cls(**value)
        given = type(value).__name__
        if given == cls.__name__:
            raise TypeError(f"expected {self.type}, not another type of that name, which has other members")
        hint = "; p[0] is what a pointer points to" if isinstance(value, ctypes._Pointer) else ""
        raise TypeError(f"expected a {cls.__name__}, a tuple or a dict, not {given}{hint}")

    @functools.cached_property
    def stand_in(self) -> Any:
        """A plain structure from C text needs none."""
        stand_in = stand_in_for(self.type) or self.cls
        is_right = is_plain(self.type) and ctypes.sizeof(stand_in) == self.type.size
        return self.cls if is_right and not isinstance(self.type, UsersRecord) else stand_in

    @property
    def reading(self) -> str | None:  # type: ignore[override]
        return "{raw}" if self.raw_class is self.cls else None

    def to_c(self, value: Any) -> Any:
        record = self.check(value)
        passed = recast(record, self.stand_in)
        vars(passed)["__source__"] = record  # and so what its pointers were given
        return passed

    def shortcut(self, value: Any) -> Shortcut | None:
        if not isinstance(value, RECORDS) or ctypes.sizeof(type(value)) != self.type.size:
            return super().shortcut(value)
        if self.stand_in is self.cls:
            return Shortcut()
        fits = ctypes.sizeof(self.stand_in) == self.type.size
        return Shortcut("", "{convert}({value})", convert=self.stand_in.from_buffer_copy if fits else self.to_c)

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        return raw if type(raw) is self.cls else recast(raw, self.cls)

    @functools.cached_property
    def pointer_offsets(self) -> Sequence[int]:
        members = self.type.require_layout().members
        return sorted({p.offset + at for p in members for at in self.conversion_of(p.member.type).pointer_offsets})

    def load(self, holder: Any, offset: int) -> Any:
        return view_of(self.const_class if is_read_only(holder) else self.cls, holder, offset)

    def store(self, holder: Any, offset: int, value: Any) -> None:
        copy_memory(self.check(value), holder, offset, self.type.size, self.pointer_offsets)

    def shown(self, holder: Any, offset: int) -> str:
        return repr(self.load(holder, offset))


def _true_fields(layout: Layout, fields: Sequence[Field], base: Any) -> list[Any] | None:
    """None unless ctypes, told nothing but the members' types, arrives at this layout."""
    if any(placed.member.bits is not None for placed in layout.members):
        return None
    entries = [(field.name or f"(anonymous {i})", field.conversion.storage) for i, field in enumerate(fields)]
    trial: Any = type("trial", (base,), {"_fields_": entries})
    offsets = [getattr(trial, name).offset for name, _ in entries]
    expected = layout.size, layout.alignment, [field.offset for field in fields]
    return entries if (ctypes.sizeof(trial), ctypes.alignment(trial), offsets) == expected else None


def _storage(layout: Layout) -> dict[str, Any]:
    fitting = (unit for unit in _UNITS if ctypes.alignment(unit) <= layout.alignment)
    unit = max(fitting, key=ctypes.alignment)
    namespace: dict[str, Any] = {"_fields_": [("(storage)", unit * (layout.size // ctypes.sizeof(unit)))]}
    if layout.alignment > ctypes.alignment(unit):
        namespace["_align_"] = layout.alignment  # ctypes knows it from Python 3.13
    return namespace


@functools.lru_cache(1024)
def _native_field(cls: Any, offset: int) -> Any:
    """ctypes' descriptor for a number at `offset`, which works on an instance of any class."""
    fields = [("before", ctypes.c_char * offset), ("number", cls)]
    return vars(type("placed", (ctypes.Structure,), {"_pack_": 1, "_layout_": "ms", "_fields_": fields}))["number"]


def _describe(record: Record) -> str:
    layout = record.require_layout()
    lines = [f"{record}: {layout.size} bytes, aligned to {layout.alignment}.", ""]
    if comment := record.scope and record.scope.comment_on(record):
        lines += comment, ""
    for placed in layout.named():
        member = placed.member
        width = f":{member.bits}" if member.bits else ""
        lines.append(f"{placed.offset:>6}  {member.name}: {member.type}{width}")
    return "\n".join(lines)


class _OpaqueClass(type(ctypes.Structure)):  # type: ignore[misc]
    """An instance or an array would have no room for what C writes to it."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        record = cls.__c_type__
        raise TypeError(f"a {record} cannot be made, only pointed to: {record.problem or 'its layout is not known'}")

    __mul__ = __rmul__ = __call__


@functools.cache
def _metaclass_for(base: Any) -> Any:
    class RecordClass(type(base)):  # type: ignore[misc]
        @property
        def __doc__(cls: Any) -> str:  # type: ignore[override]
            """Written when it is asked for, since that reads the header."""
            return vars(cls).get("__doc__") or _describe(cls.__c_type__)

        def __mul__(cls: Any, length: int) -> Any:
            """An array whose elements are aligned, and are set as fields are."""
            is_own = cls is cls.__conversion__.cls
            element = cls.__conversion__ if is_own else vars(cls).get("__element__")
            if element is None:  # the elements are of the user's subclass
                element = cls.__element__ = cls.__conversion__.variant(_class=cls)
            return sized_array_of(element, length).cls

        __rmul__ = __mul__

        def plain_array(cls, length: int) -> Any:
            return super().__mul__(length)

        def from_buffer_copy(cls: Any, source: Any, offset: int = 0) -> Any:
            duplicate = super().from_buffer_copy(source, offset)
            return duplicate.__copy__() if ctypes.addressof(duplicate) % cls.__c_type__.alignment else duplicate

        def __instancecheck__(cls, instance: object) -> bool:
            """The same structure from another module is the same type."""
            if super().__instancecheck__(instance):
                return True
            is_comparable = isinstance(instance, CheckedRecord) and "__c_type__" in vars(cls)
            return is_comparable and are_compatible(cls.__c_type__, type_of_class(type(instance)))

    return RecordClass


def _setter(numbers: dict[str, Any]) -> Callable[[Any, str, Any], None]:
    """A `__setattr__` that stores a usual value of one of the `numbers` at once."""

    def __setattr__(self: Any, name: str, value: Any) -> None:
        try:
            usual, low, high, store = numbers[name]
        except KeyError:
            usual = None
        if type(value) is usual and value >= low and value <= high:
            store(self, value)
        else:
            _set_attribute(self, name, value)

    return __setattr__


def _set_attribute(record: Any, name: str, value: Any) -> None:
    cls, conversion = type(record), record.__conversion__
    is_users_subclass = cls is not conversion.cls and cls is not conversion.const_class
    field = conversion.field(name)
    if field and not (is_users_subclass and isinstance(getattr(cls, name, None), property)):
        field.__set__(record, value)
    elif is_users_subclass or hasattr(cls, name):
        super(CheckedRecord, record).__setattr__(name, value)
    else:
        raise AttributeError(conversion.no_field(name))


class CheckedRecord:
    """Mixed into each class. Its own names are dunders, which C reserves, so no member has one."""

    __c_type__: Record
    __conversion__: RecordConversion
    __read_only__ = False
    __source__: object = None

    def __init_subclass__(cls) -> None:
        if "_fields_" in vars(cls) and "__c_type__" not in vars(cls):
            raise TypeError(
                f"{cls.__name__} cannot add fields to a structure from C text; "
                "make that the first field of a ctypes.Structure instead"
            )
        # A subclass may be const, or hide a field with a property, so nothing is stored at once.
        if "__c_type__" not in vars(cls) and cls.__setattr__ is cls.__conversion__.setter:
            cls.__setattr__ = _set_attribute  # type: ignore[method-assign]

    def __init__(self, /, *values: Any, **named: Any) -> None:
        if not (values or named):  # as for a result
            return
        cls, conversion = type(self), self.__conversion__
        if len(values) == 1 and is_initializer(values[0]):
            initialize(self, 0, values[0].__initialize__(conversion.type), conversion.pointer_offsets, values[0])
            values = ()
        if len(values) > len(conversion.positional):
            limit = plural(len(conversion.positional), "value")
            raise TypeError(f"{cls.__name__}() takes at most {limit}, not {len(values)}")
        for field, value in zip(conversion.positional, values, strict=False):
            if field.name in named:
                raise TypeError(f"{cls.__name__}() got two values for {field.name!r}")
            field.__set__(self, value)
        for name, value in named.items():
            if not hasattr(cls, name) and not conversion.field(name):
                raise TypeError(conversion.no_field(name))
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # ctypes and NumPy ask for such names on every call
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        if field := self.__conversion__.field(name):
            return field.__get__(self)
        raise AttributeError(self.__conversion__.no_field(name))

    def __copy__(self: Any) -> Any:
        """As in C, the copy points to the same things, and is not const."""
        conversion, size = self.__conversion__, ctypes.sizeof(self)
        pointers = list(conversion.pointer_offsets)
        if flexible := conversion.flexible_field:
            array = sized_array_of(flexible.conversion.element, flexible.conversion.room(self, flexible.offset) or 0)
            size = max(size, flexible.offset + array.type.size)
            pointers += [flexible.offset + at for at in array.pointer_offsets]
        duplicate = _zeroed(conversion.cls if self.__read_only__ else type(self), size)
        copy_memory(self, duplicate, 0, size, pointers)
        return duplicate

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        fields = self.__conversion__.fields.values()
        shown = (f"{field.name}={field.conversion.shown(self, field.offset)}" for field in fields)
        return f"{type(self).__name__}({', '.join(shown)})"


def _with_room(cls: Any, /, *values: Any, **named: Any) -> Any:
    """The `__new__` of a record that ends in a flexible array, or needs more alignment than ctypes gives."""
    size, conversion = cls.__c_type__.size, cls.__conversion__
    if flexible := conversion.flexible_field:
        given = values[len(conversion.positional) - 1 :] or [named.get(flexible.name, ())]
        try:
            count = flexible.conversion.empty.count_of(given[0])
        except (TypeError, ValueError):  # setting the field raises it, with its name
            count = 0
        size = max(size, flexible.offset + count * flexible.conversion.element.type.size)
    return _zeroed(cls, size)


def _zeroed(cls: Any, size: int) -> Any:
    alignment = cls.__c_type__.alignment
    if alignment > ALLOCATOR_ALIGNMENT:
        return allocate(cls, size, alignment)
    instance = super(CheckedRecord, cls).__new__(cls)
    if size > (before := ctypes.sizeof(cls)):
        ctypes.resize(instance, size)
        ctypes.memset(ctypes.addressof(instance) + before, 0, size - before)
    return instance
