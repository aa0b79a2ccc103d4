"""What a C name can stand for, and the tables in which names are looked up."""

from __future__ import annotations

from pyrtmod.cabi.types.base import CType, Unsupported
from pyrtmod.cabi.types.machine import IS_APPLE, MACHINE, POINTER_SIZE
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Enum, Integer
from pyrtmod.cabi.types.standard import STANDARD_TYPES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence
    from typing import Any

    from pyrtmod.cabi.definitions import SourceText
    from pyrtmod.cabi.parse.syntax import Expression
    from pyrtmod.cabi.types.records import Layout

_VA_LIST_SIZE = POINTER_SIZE if IS_APPLE and MACHINE == "aarch64" else {"x86_64": 24, "aarch64": 32}.get(MACHINE)
VA_LIST = Unsupported("va_list", "Python cannot make a va_list", _VA_LIST_SIZE or POINTER_SIZE, POINTER_SIZE)
# The types that need no typedef.
KNOWN_TYPES = {**STANDARD_TYPES, "va_list": VA_LIST, "__builtin_va_list": VA_LIST}


class Unusable(ValueError):
    """A declaration that cannot be used, with its file, line and reason."""


class Qualified:
    """A type as it was written, with what C says of it that is not part of the type itself."""

    alignment = 0  # that an attribute gave its typedef
    is_atomic = False
    passed_as: CType | None = None  # the first member of a transparent union
    factors: tuple[Expression, ...] = ()  # of the lengths of an array that are no constants
    problem: str | None = None  # why such an array has no layout; a parameter needs none

    def __init__(self, type: CType, const: bool = False) -> None:
        self.type = type
        self.const = const

    def but(self, **changes: object) -> Qualified:
        changed = Qualified(self.type)
        vars(changed).update(vars(self), **changes)
        return changed

    def complete_type(self) -> CType:
        return Unsupported(self.type.name, self.problem) if self.problem else self.type


class Enumerator:
    def __init__(self, value: int, type: Integer) -> None:
        self.value = value
        self.type = type


class Export:
    """A function or a variable, which the library may export as `symbol` unless it `is_static`.

    If it `is_defined`, the text itself gives it: a function by its `body`, whose `parameters` are
    named there, and a variable by its `initializer`, or as zero.
    """

    is_static = is_defined = is_thread_local = False
    alignment = 0  # that a variable's attribute asks for
    body: Sequence[str] | None = None
    parameters: Sequence[tuple[str, Qualified]] = ()
    initializer: Expression | None = None

    def __init__(self, name: str, type: CType, const: bool, source: SourceText) -> None:
        self.name = self.symbol = name
        self.type = type
        self.const = const
        self.source = source

    def is_only_in_text(self, exports: Container[str]) -> bool:
        """Whether the text's own definition counts, beside a library that has those `exports`."""
        return self.is_defined and (self.is_static or self.symbol not in exports)


class SymbolTable:
    """The names of one block, over those of an `outer` table. What `find` gives depends on the key:

    - for "typedef T", a Qualified;
    - for "enum E", an Enum, and for "struct S" or "union U", a function that gives its Layout;
    - for any other name, an Enumerator, an Export, or the typed tree of a local variable;
    - for any of these, an Unusable, or None.
    """

    def __init__(self, outer: SymbolTable | None = None) -> None:
        self.outer = outer
        self.entities: dict[str, Any] = {}
        self._records: dict[str, Record] = {}
        self._being_laid_out: set[str] = set()

    @property
    def outermost(self) -> SymbolTable:
        return self.outer.outermost if self.outer else self

    def define(self, key: str, entity: object) -> None:
        self.entities[key] = entity

    def find(self, key: str) -> Any:
        if key in self.entities or self.outer is None:
            return self.entities.get(key)
        return self.outer.find(key)

    def require(self, key: str) -> Any:
        """`find`, but it raises an Unusable."""
        found = self.find(key)
        if isinstance(found, Unusable):
            raise Unusable(*found.args)
        return found

    def is_type(self, name: str) -> bool:
        if f"typedef {name}" in self.entities or name in self.entities:
            return name not in self.entities
        return self.outer.is_type(name) if self.outer else name in KNOWN_TYPES

    def typedef(self, name: str) -> Qualified:
        """A name that is no usable type gives an Unsupported one, to which a pointer still works."""
        found: Qualified | Unusable | None = self.find(f"typedef {name}")
        if isinstance(found, Qualified):
            return found
        if found is None and name in KNOWN_TYPES:
            return Qualified(KNOWN_TYPES[name])
        return Qualified(Unsupported(name, str(found or f"the type {name!r} is not defined")))

    def tag(self, spelling: str) -> CType:
        """The type `struct S`, `union U` or `enum E`, whose body may come later or never."""
        if self.outer and spelling not in self.entities:
            return self.outer.tag(spelling)
        if spelling.startswith("enum "):
            found = self.find(spelling)
            return found if isinstance(found, Enum) else Enum(spelling)
        if spelling not in self._records:
            self._records.setdefault(spelling, self.new_record(spelling, lambda: self._lay_out(spelling)))
        return self._records[spelling]

    def new_record(self, spelling: str, lay_out: Callable[[], Layout | None]) -> Record:
        return self.outer.new_record(spelling, lay_out) if self.outer else Record(spelling, lay_out)

    def symbol_of_label(self, label: str) -> str:
        """What the system loader calls the assembler's `label`."""
        return self.outer.symbol_of_label(label) if self.outer else label

    def analyze(self, expression: Expression, within: SymbolTable) -> Any:
        """The typed tree of an expression. A type asks this way, since expressions lie above types."""
        assert self.outer
        return self.outer.analyze(expression, within)

    def _lay_out(self, spelling: str) -> Layout | None:
        lay_out: Callable[[], Layout] | None = self.require(spelling)
        if spelling in self._being_laid_out:
            raise ValueError(f"{spelling} contains itself")
        self._being_laid_out.add(spelling)
        try:
            return lay_out() if lay_out else None
        finally:
            self._being_laid_out.discard(spelling)
