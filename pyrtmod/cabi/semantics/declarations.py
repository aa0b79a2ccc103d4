"""From specifiers and declarators to C types."""

from __future__ import annotations

import functools

from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.cursor import ParseError
from pyrtmod.cabi.parse.declarations import arguments_of, has
from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.semantics.attributes import base_with, byte_order_in, declared_with, label_in, refused_attribute
from pyrtmod.cabi.semantics.basic_types import atomic, basic_type
from pyrtmod.cabi.symbol_table import VA_LIST, Enumerator, Export, Qualified, SymbolTable, Unusable
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.machine import IS_WINDOWS
from pyrtmod.cabi.types.pointers import Array, Pointer, decayed
from pyrtmod.cabi.types.records import Member, Record
from pyrtmod.cabi.types.scalars import Complex, Enum, Integer, WideChar
from pyrtmod.cabi.types.standard import INT, INTEGERS, integer_of_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pyrtmod.cabi.definitions import SourceText
    from pyrtmod.cabi.parse.syntax import Attributes
    from pyrtmod.cabi.types.records import Layout

    Members = list[tuple[Qualified, syntax.Declarator, Attributes]]

PACK = "pragma_pack"  # the attribute that stands for that pragma inside a function
_LARGEST_ALIGNMENT = 16
_MAX_SPELLING = 1 << 16  # nested function types could double in length with each typedef
_NAMELESS = "{...}"
# As a parameter it is a pointer on every platform, so one that C made can be passed on.
_PASSED_VA_LIST = Pointer(Record("va_list"))


class TypeResolver:
    """Reads the types in one text, its `source`, and defines its tags and enumerators in `symbols`.

    Its methods raise ValueError.
    """

    def __init__(self, symbols: SymbolTable, source: SourceText | None = None) -> None:
        self.symbols = symbols
        self._source = source
        self._first_members: dict[CType, CType] = {}  # of the records defined here

    def type_of(self, name: syntax.TypeName) -> Qualified:
        specifiers, declarator = name.specifiers, name.declarator
        return self.declared(self.specified(specifiers), declarator, specifiers.attributes + declarator.attributes)

    def specified(self, specifiers: syntax.Specifiers) -> Qualified:
        written, attributes = specifiers.type, specifiers.attributes
        if isinstance(written, list):
            if (basic := basic_type(written)) is None:
                raise ParseError(f"{' '.join(written)!r} is not a C type", specifiers.position)
            base = Qualified(basic)
        elif isinstance(written, str):
            base = self.symbols.typedef(written)
        elif isinstance(written, syntax.Tagged):
            base = Qualified(self._tagged(written))
        elif isinstance(written, syntax.TypeName):
            base = self.type_of(written)
        else:
            typed = self.symbols.analyze(written, self.symbols)
            base = Qualified(typed.type, typed.const)
        return _qualified(base, attributes)

    def declared(self, base: Qualified, declarator: syntax.Declarator, attributes: Attributes) -> Qualified:
        """`attributes` are those of both the specifiers and the declarator."""
        declared = base.but(type=base_with(base.type, attributes, self._argument)) if attributes else base
        for step in declarator.steps:
            if isinstance(step, syntax.PointerTo):
                declared = _qualified(Qualified(Pointer(declared.type, declared.const)), step.attributes)
            elif isinstance(step, syntax.ArrayOf):
                declared = self._array(declared, step.length)
            else:
                declared = Qualified(self._function(declared, step))
        return declared.but(type=self.with_attributes(declared.type, attributes)) if attributes else declared

    def with_attributes(self, type: CType, attributes: Attributes) -> CType:
        return declared_with(type, attributes, self._argument)

    def define_typedef(self, name: str, declared: Qualified, attributes: Attributes) -> None:
        type, standard = declared.complete_type(), INTEGERS.get(name)
        if isinstance(type, Integer) and standard and type.size == standard.size and not declared.is_atomic:
            if type.low == standard.low or isinstance(standard, WideChar):
                type = standard  # for its name in errors, and for wchar_t's text
        if type in self._first_members and type.name.endswith(_NAMELESS):
            type.name = name
        passed_as = self._first_members.get(type) if has(attributes, "transparent_union") else declared.passed_as
        alignment = self.alignment_in(attributes) or declared.alignment
        named = declared.but(type=type, alignment=alignment, passed_as=passed_as, factors=(), problem=None)
        self.symbols.define(f"typedef {name}", named)

    def export(self, name: str, declared: Qualified, attributes: Attributes, source: SourceText) -> Export:
        """A function or a variable, as one declaration describes it."""
        export = Export(name, declared.complete_type(), declared.const, source)
        export.symbol = self.symbols.symbol_of_label(label_in(attributes)) or name
        export.is_static = has(attributes, "static")
        export.is_thread_local = any(has(attributes, word) for word in ("thread", "Thread_local", "thread_local"))
        export.alignment = self.alignment_in(attributes) or declared.alignment
        return export

    # Constants

    def integer(self, expression: syntax.Expression) -> int:
        if isinstance(expression, syntax.Literal):  # the usual cases need no analysis
            digits = expression.tokens[0]
            if digits.isdecimal() and len(digits) < 10 and (digits == "0" or digits[0] != "0"):
                return int(digits)
        elif isinstance(expression, syntax.Name) and self.symbols.find(expression.name) is None:
            raise ValueError(f"{expression.name!r} is not defined")
        number: int = self.symbols.analyze(expression, self.symbols).as_integer()
        return number

    def _parsed(self, tokens: Sequence[str]) -> syntax.Expression:
        parser = Parser(tokens, self.symbols.is_type)
        parsed = parser.type_or_expression()
        parser.expect("")
        return parsed

    def _argument(self, tokens: Sequence[str]) -> int:
        """The value of an attribute's argument. A type, as `_Alignas` takes, stands for its alignment."""
        parsed = self._parsed(tokens)
        return self.integer(syntax.Measure(False, parsed) if isinstance(parsed, syntax.TypeName) else parsed)

    def alignment_in(self, attributes: Attributes) -> int:
        """The largest that they ask for, or 0."""
        asked = [
            self._argument(given[0]) if given else _LARGEST_ALIGNMENT for given in arguments_of(attributes, "aligned")
        ]
        if any(alignment & alignment - 1 for alignment in asked):
            raise ValueError("an alignment must be a power of 2")
        return max(asked, default=0)

    # Arrays and functions

    def _array(self, element: Qualified, written: syntax.Expression | None) -> Qualified:
        try:
            length = None if written is None else self.integer(written)
            if length and length < 0:
                raise ValueError("it is negative")
        except ValueError as error:
            assert written
            factors, problem = (*_factors_of(written), *element.factors), f"the length of an array is unknown: {error}"
            return element.but(type=Array(element.type, None), factors=factors, problem=problem)
        return element.but(type=Array(element.type, length), passed_as=None)

    def parameters_of(self, function: syntax.FunctionOf) -> list[tuple[str, Qualified]]:
        """Their names and types as they are written, before any decays."""
        found = [(written.declarator.name, self.type_of(written)) for written in function.parameters]
        for written, (name, declared) in zip(function.parameters, found, strict=True):
            if declared.type is VOID:
                if name or len(found) > 1 or function.is_variadic:
                    raise ParseError("'void' must be the only parameter, and have no name", written.specifiers.position)
                return []
        return found

    def _function(self, result: Qualified, function: syntax.FunctionOf) -> Signature:
        declared = self.parameters_of(function)
        counts = {name: index for index, (name, each) in enumerate(declared) if isinstance(each.type, Integer)}
        parameters = [self._parameter(name, each, counts) for name, each in declared]
        returned = decayed(result.type, result.const) if isinstance(result.type, Array) else result.type
        signature = Signature(Parameter(returned, "", result.const), parameters, function.is_variadic)
        if len(signature.name) > _MAX_SPELLING:
            raise ParseError(f"a function's type may take {_MAX_SPELLING} characters", function.position)
        if nonnull := [index for index, written in enumerate(function.parameters) if _is_nonnull(written)]:
            signature.nonnull = frozenset(nonnull)
        for written in function.parameters:  # each of these adds a hidden argument
            for name, _ in written.specifiers.attributes + written.declarator.attributes:
                if name in ("pass_object_size", "pass_dynamic_object_size"):
                    signature.convention = name
        return signature

    def _parameter(self, name: str, declared: Qualified, counts: dict[str, int]) -> Parameter:
        """An array has its length, if each factor of that is a constant or one of the `counts`."""
        type = declared.passed_as or declared.type
        if not isinstance(type, Array):
            return Parameter(_PASSED_VA_LIST if type is VA_LIST else decayed(type), name, declared.const)
        target, length, counted_by = type.element, type.length or 1, []
        if isinstance(target, Array) and declared.factors and not target.has_size:
            row: CType = target
            while isinstance(row, Array) and not row.has_size:
                length *= row.length or 1
                row = row.element
            target = Array(row, None)
        try:
            for factor in declared.factors:
                if isinstance(factor, syntax.Name) and factor.name in counts:
                    counted_by.append(counts[factor.name])
                else:
                    length *= self.integer(factor)
        except ValueError:
            length, counted_by = 0, []
        if not counted_by and (declared.factors or not type.length):
            length = 0
        return Parameter(Pointer(target, declared.const), name, False, counted_by, length, is_written_as_array=True)

    # Tagged types

    def _tagged(self, tagged: syntax.Tagged) -> CType:
        spelling = f"{tagged.keyword} {tagged.name or _NAMELESS}"
        if tagged.enumerators is not None or tagged.underlying:
            enum = self._enum(spelling, tagged)
            if tagged.name:
                self.symbols.define(spelling, enum)
            return enum if tagged.enumerators is not None else self.symbols.tag(spelling)
        if tagged.members is None:
            return self.symbols.tag(spelling)
        members: Members = []
        lay_out = functools.partial(self._lay_out, spelling, members, tagged)
        if tagged.name:  # first, since a member may point to it
            self.symbols.define(spelling, lay_out)
        try:
            members += self._members(tagged.members)
        except ValueError as error:
            members.append((Qualified(VOID).but(problem=str(error)), syntax.Declarator("", [], []), []))
        record = self.symbols.tag(spelling) if tagged.name else self.symbols.new_record(spelling, lay_out)
        self._first_members[record] = members[0][0].type if members else record
        return record

    def _members(self, declarations: list[syntax.Declaration]) -> Members:
        members = []
        for declaration in declarations:
            base = self.specified(declaration.specifiers)
            for declarator in declaration.declarators:
                attributes = declaration.specifiers.attributes + declarator.attributes
                member = self.declared(base, declarator, attributes)
                # For MSVC, `struct named;` in a body is a member too.
                is_anonymous = isinstance(member.type, Record) and (IS_WINDOWS or member.type.name.endswith(_NAMELESS))
                if declarator.name or declarator.bits or is_anonymous:
                    members.append((member, declarator, attributes))
        return members

    def _lay_out(self, spelling: str, declared: Members, tagged: syntax.Tagged) -> Layout:
        from pyrtmod.cabi.types.layout import lay_out

        attributes = tagged.attributes
        try:
            if problem := refused_attribute(attributes):
                raise ValueError(problem)
            members = [self._member(*each) for each in declared]
            packs = [self._argument(given[0]) for given in arguments_of(attributes, PACK) if given]
            rules = {"ms_struct": True, "gcc_struct": False}
            return lay_out(
                members,
                tagged.keyword == "union",
                packs[-1] if packs else self._source.pack if self._source else 0,
                has(attributes, "packed"),
                self.alignment_in(attributes),
                next((rules[name] for name, _ in reversed(attributes) if name in rules), None),
                byte_order_in(attributes),
            )
        except (ValueError, OverflowError, RecursionError) as error:
            raise self._unusable(f"{spelling} has no known layout: {error}") from None

    def _member(self, declared: Qualified, declarator: syntax.Declarator, attributes: Attributes) -> Member:
        bits = self.integer(declarator.bits) if declarator.bits else None
        packed, alignment = has(attributes, "packed"), self.alignment_in(attributes)
        return Member(declarator.name, declared.complete_type(), bits, packed, alignment, own_alignment(declared))

    def _enum(self, spelling: str, tagged: syntax.Tagged) -> Enum:
        found: dict[str, Enumerator] = {}
        following: int | Unusable = 0
        for name, written in tagged.enumerators or ():
            try:
                following = following if written is None else self.integer(written)
                if isinstance(following, int):
                    found[name] = Enumerator(following, _type_for([following], INT.size, prefers_signed=True))
                    following += 1
            except ValueError as error:
                following = self._unusable(f"the value of {name} is unknown: {error}")
            self.symbols.define(name, found.get(name, following))
        numbers = {name: enumerator.value for name, enumerator in found.items()}
        if tagged.underlying:
            underlying = self.specified(tagged.underlying).type
        else:
            underlying = _type_for(list(numbers.values()), 1 if has(tagged.attributes, "packed") else INT.size)
        underlying = base_with(underlying, tagged.attributes, self._argument)
        if not isinstance(underlying, Integer):
            raise ValueError(f"{spelling} cannot have the type {underlying}")
        for enumerator in found.values():  # once it is complete, what is no int has its type
            if tagged.underlying or not INT.low <= enumerator.value <= INT.high:
                enumerator.type = underlying
        return Enum(spelling, numbers, underlying)

    def _unusable(self, reason: str) -> Unusable:
        return Unusable(f"{self._source.where}: {reason}" if self._source else reason)


def own_alignment(declared: Qualified) -> int:
    """That of its typedef; or its size, if the processor can swap an atomic one in one step; or 0."""
    # Numbers are aligned to their size anyway.
    size = declared.type.size if declared.is_atomic and isinstance(declared.type, (Record, Complex)) else 0
    return declared.alignment or (size if size in (2, 4, 8, 16) else 0)


def _qualified(base: Qualified, attributes: Attributes) -> Qualified:
    if has(attributes, "const"):
        base = base.but(const=True)
    return base.but(type=atomic(base.type), is_atomic=True) if has(attributes, "Atomic") else base


def _is_nonnull(parameter: syntax.TypeName) -> bool:
    """As clang marks one, with `_Nonnull` after its last star."""
    last = parameter.declarator.steps[-1:]
    return any(isinstance(step, syntax.PointerTo) and has(step.attributes, "Nonnull") for step in last)


def _factors_of(product: syntax.Expression) -> Iterator[syntax.Expression]:
    while isinstance(product, syntax.Binary) and product.operator == "*":
        yield product.right
        product = product.left
    yield product


def _type_for(numbers: list[int], least_size: int, prefers_signed: bool = False) -> Integer:
    """As GCC chooses for an enumeration: unsigned if it can be, and no larger than the values need."""
    low, high = min(numbers, default=0), max(numbers, default=0)
    for size in (size for size in (1, 2, 4, 8) if size >= least_size):
        for is_signed in (prefers_signed, not prefers_signed):
            type = integer_of_size(size, is_signed)
            if type.low <= low and high <= type.high:
                return INTEGERS[type.basic]
    if prefers_signed:
        raise ValueError("the number does not fit in 64 bits")
    return INTEGERS["long long"]
