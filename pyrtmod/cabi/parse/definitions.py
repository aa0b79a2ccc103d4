"""Read one declaration of a header, and publish the names that it defines."""

from __future__ import annotations

import ctypes
import functools
import sys

from pyrtmod.cabi.parse.arithmetic import INTEGERS, converted, integer
from pyrtmod.cabi.parse.attributes import arguments_of, has, read_attributes
from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.parse.declarators import (
    Declarator,
    TypeParser,
    in_given_mode,
    renamed_to,
    with_access_checks,
)
from pyrtmod.cabi.scope import Export, Qualified, Scope, Unusable
from pyrtmod.cabi.standard_types import STANDARD_TYPES
from pyrtmod.cabi.types import (
    Array,
    Complex,
    CType,
    Enum,
    Integer,
    Record,
    Signature,
    Unsupported,
    WideChar,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.definitions import Source
    from pyrtmod.cabi.parse.attributes import Attributes

_ASSERTIONS = ("_Static_assert", "static_assert")
_FOREIGN_CONVENTIONS = ("ms_abi", "sysv_abi", "vectorcall", "regparm")
_LARGEST_ALIGNMENT = 16
_MSVC_MEMBERS = sys.platform == "win32"  # where `struct named;` in a body is a member too


class DefinitionParser(TypeParser):
    """`publish(key, entity)` takes what `Scope.find` gives. It may be told a key twice."""

    def __init__(
        self,
        tokens: Sequence[str],
        source: Source,
        scope: Scope,
        publish: Callable[[str, Any], None],
    ) -> None:
        super().__init__(Cursor(tokens), scope)
        self._source = source
        self._publish = publish
        self._members: dict[CType, list[Declarator]] = {}  # of the records defined here

    def read(self) -> None:
        cursor = self.cursor
        if cursor.token in _ASSERTIONS:
            return
        base, attributes = self.specifiers()
        while cursor.token:
            declared = self.declarator(base, attributes, 0)
            if not declared.name:
                cursor.fail(f"expected a name, not {cursor.token!r}")
            initial = cursor.until(",") if cursor.accept("=") else None
            if cursor.token not in ("", ",", "{"):
                cursor.fail(f"unexpected {cursor.token!r} after {declared.name!r}")
            if has(declared.attributes, "typedef"):
                self._publish(f"typedef {declared.name}", self._typedef(declared))
            else:
                self._publish(declared.name, self._object(declared, initial))
            if not cursor.accept(","):
                return

    def unknown_type(self) -> Qualified:
        name = self.cursor.token
        return Qualified(Unsupported(name, f"the type {name!r} is not defined"))

    def _unusable(self, reason: object) -> Unusable:
        return Unusable(f"{self._source.where}: {reason}")

    def _typedef(self, declared: Declarator) -> Qualified:
        type, standard = declared.complete_type(), STANDARD_TYPES.get(declared.name)
        if isinstance(type, Integer) and isinstance(standard, Integer):
            same_size = ctypes.sizeof(type.ctype) == ctypes.sizeof(standard.ctype)
            if same_size and (type.low == standard.low or isinstance(standard, WideChar)):
                type = standard  # for its name in errors, and for wchar_t's text
        members = self._members.get(type)
        if members is not None and type.name.endswith("{...}"):
            type.name = declared.name
        alignment = self._alignment(declared.attributes) or declared.alignment
        named = Qualified(type, declared.const, typed=True, alignment=alignment)
        named.is_atomic = declared.is_atomic
        if members and has(declared.attributes, "transparent_union"):
            return named.but(passed_as=members[0].type)
        return named.but(passed_as=declared.passed_as)

    def _object(self, declared: Declarator, initial: Sequence[str] | None) -> object:
        type, attributes = declared.complete_type(), declared.attributes
        if isinstance(type, Signature):
            for convention in _FOREIGN_CONVENTIONS:
                if has(attributes, convention):
                    return self._unusable(f"ctypes cannot call with {convention}")
            type = with_access_checks(type, attributes)
        if not has(attributes, "static"):
            return Export(type, declared.const, renamed_to(declared) or declared.name, self._source)
        if initial is None or not declared.const:
            return self._unusable("it is static, so it is in the header and not in the library")
        try:
            value = self.value_of(initial)
            return value if isinstance(type, Array) else converted(value, type)
        except (ValueError, TypeError) as error:
            return self._unusable(error)

    def tagged_type(self, keyword: str) -> Qualified:
        cursor = self.cursor
        attributes = read_attributes(cursor)
        name = cursor.take() if cursor.token.isidentifier() else ""
        underlying = None
        if keyword == "enum" and cursor.token == ":" and self.starts_type(cursor.ahead(1)):
            cursor.take()
            underlying = self.specifiers()[0].type
        if not cursor.accept("{"):
            if not name:
                cursor.fail(f"expected a name after {keyword!r}")
            return self.tag(keyword, name)
        spelling = f"{keyword} {name or '{...}'}"
        if keyword == "enum":
            return Qualified(self._enum(spelling, attributes, underlying), typed=True)
        members = self._member_list()
        attributes += self._trailing_attributes()
        lay_out = functools.partial(self._lay_out, members, attributes, keyword == "union")
        nameless: Record
        if name:
            self._publish(spelling, lay_out)
            record = self.scope.tag(spelling)
        else:
            record = nameless = Record(spelling, layout=lambda: lay_out(nameless))
        self._members[record] = members
        return Qualified(record, typed=True)

    def _trailing_attributes(self) -> Attributes:
        """Those after a closing brace belong to the type. Qualifiers there do not."""
        cursor, found = self.cursor, []
        while cursor.token.startswith("__attribute"):
            found += read_attributes(Cursor([cursor.take(), "(", *cursor.group(), ")"]))
        return found

    def _enum(self, spelling: str, attributes: Attributes, underlying: CType | None) -> CType:
        cursor = self.cursor
        numbers: dict[str, int] = {}
        following: int | Unusable = 0
        while not cursor.accept("}"):
            if not cursor.token.isidentifier():
                cursor.fail("expected an enumerator")
            name = cursor.take()
            read_attributes(cursor)
            try:
                if cursor.accept("="):
                    following = self.integer_of(cursor.until(",", "}"))
                if isinstance(following, int):
                    self._publish(name, integer(following, INTEGERS))
                    numbers[name], following = following, following + 1
            except ValueError as error:
                following = self._unusable(f"the value of {name} is unknown: {error}")
            if name not in numbers:
                self._publish(name, following)
            if cursor.token != "}":
                cursor.expect(",")
        attributes = attributes + self._trailing_attributes()
        if not isinstance(underlying, Integer):
            underlying = _type_for(list(numbers.values()), has(attributes, "packed"))
        enum = Enum(spelling, numbers, in_given_mode(underlying, attributes).ctype)
        if not spelling.endswith("}"):
            self._publish(spelling, enum)
        return enum

    def _member_list(self) -> list[Declarator]:
        """A bit-field's width is kept among its attributes, as `bits`."""
        cursor, members = self.cursor, []
        while not cursor.accept("}"):
            if cursor.token in _ASSERTIONS:
                cursor.until(";")
            if cursor.accept(";"):
                continue
            base, attributes = self.specifiers()
            while True:
                member = self.declarator(base, attributes, 0)
                if cursor.accept(":"):
                    width = cursor.until(",", ";", "}", "__attribute__")
                    member.attributes += [("bits", [width]), *read_attributes(cursor)]
                is_anonymous = isinstance(member.type, Record) and (
                    _MSVC_MEMBERS or member.type.name.endswith("{...}")
                )
                if member.name or is_anonymous or has(member.attributes, "bits"):
                    members.append(member)
                if not cursor.accept(","):
                    break
            if cursor.token != "}":
                cursor.expect(";")
        return members

    def _alignment(self, attributes: Attributes) -> int:
        alignments = [0]
        for arguments in arguments_of(attributes, "aligned"):
            if not arguments:
                alignments.append(_LARGEST_ALIGNMENT)
            elif arguments[0] and self.starts_type(arguments[0][0]):
                alignments.append(self.integer_of(["_Alignof", "(", *arguments[0], ")"]))
            else:
                alignments.append(self.integer_of(arguments[0]))
        return max(alignments)

    def _lay_out(
        self, declared: list[Declarator], attributes: Attributes, is_union: bool, record: Record
    ) -> Any:
        """The record's class, made when it is first needed."""
        from pyrtmod.cabi.macro_members import member_by_macro
        from pyrtmod.cabi.structures.classes import make_class
        from pyrtmod.cabi.structures.layout import Member

        try:
            members = []
            for member in declared:
                widths = [
                    self.integer_of(width) for (width,) in arguments_of(member.attributes, "bits")
                ]
                members.append(
                    Member(
                        member.name,
                        member.complete_type(),
                        widths[0] if widths else None,
                        has(member.attributes, "packed"),
                        self._alignment(member.attributes),
                        natural_alignment=member.alignment or _atomic_alignment(member),
                    )
                )
            rules = {"ms_struct": True, "gcc_struct": False}
            ms_bitfields = next((rules[name] for name, _ in attributes if name in rules), None)
            packed, alignment = has(attributes, "packed"), self._alignment(attributes)
            return make_class(
                record,
                members,
                is_union,
                self._source.pack,
                packed,
                alignment,
                ms_bitfields,
                self.scope.lease(),
                functools.partial(member_by_macro, self.scope, record),
            )
        except (ValueError, OverflowError, RecursionError) as error:
            raise self._unusable(f"{record} has no known layout: {error}") from None


def _atomic_alignment(member: Declarator) -> int:
    """What the processor can swap in one step is aligned to its size. Numbers are so anyway."""
    from pyrtmod.cabi.structures.layout import size_of

    size = (
        size_of(member.type)
        if member.is_atomic and isinstance(member.type, (Record, Complex))
        else 0
    )
    return size if size in (2, 4, 8, 16) else 0


def _type_for(numbers: list[int], is_packed: bool) -> CType:
    """As GCC chooses: unsigned if it can be, and an int unless the values need more."""
    low, high = min(numbers, default=0), max(numbers, default=0)
    for bits in (8, 16, 32, 64) if is_packed else (32, 64):
        type = STANDARD_TYPES[f"{'int' if low < 0 else 'uint'}{bits}_t"]
        if isinstance(type, Integer) and type.low <= low and high <= type.high:
            return type
    return STANDARD_TYPES["int64_t"]
