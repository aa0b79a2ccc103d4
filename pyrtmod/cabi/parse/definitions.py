"""Read the declarations of a header, and index them by the names that they define."""

from __future__ import annotations

import ctypes
import functools
import sys

from pyrtmod.cabi.parse import WITH_ARGUMENTS, Cursor, has, read_attributes
from pyrtmod.cabi.parse.constants import INTEGERS, converted, integer
from pyrtmod.cabi.parse.declarators import RESERVED, TAGS, Declarator, TypeParser, in_given_mode
from pyrtmod.cabi.scope import Definitions, Export, Qualified, Scope, Source, Unusable
from pyrtmod.cabi.types import STANDARD_TYPES, Array, CType, Enum, Integer, Record, Signature, Unsupported, WideChar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import Any

    from pyrtmod.cabi.parse import Attributes
    from pyrtmod.cabi.preprocess.reader import Line

_ASSERTIONS = ("_Static_assert", "static_assert")
_FOREIGN_CONVENTIONS = ("ms_abi", "sysv_abi", "vectorcall", "regparm")
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))
_MSVC_MEMBERS = sys.platform == "win32"  # where `struct named;` in a body is a member too


class DefinitionParser(TypeParser):
    """`publish(key, entity)` takes what `Scope.find` gives. It may be told a key twice."""

    def __init__(
        self, tokens: Sequence[str], source: Source, scope: Scope, publish: Callable[[str, Any], None]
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
        alignment = self.alignment(declared.attributes) or declared.alignment
        is_transparent = has(declared.attributes, "transparent_union")
        passed_as = members[0].type if members and is_transparent else declared.passed_as
        named = Qualified(type, declared.const, typed=True, alignment=alignment)
        return named.but(is_atomic=declared.is_atomic, passed_as=passed_as)

    def _object(self, declared: Declarator, initial: Sequence[str] | None) -> object:
        type, attributes = declared.complete_type(), declared.attributes
        if isinstance(type, Signature):
            for convention in _FOREIGN_CONVENTIONS:
                if has(attributes, convention):
                    return self._unusable(f"ctypes cannot call with {convention}")
            type = declared.with_access_checks(type)
        if not has(attributes, "static"):
            return Export(type, declared.const, declared.renamed_to() or declared.name, self._source)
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
        spelling = f"{keyword} {name or '{...}'}"
        if not cursor.accept("{"):
            if not name:
                cursor.fail(f"expected a name after {keyword!r}")
            if isinstance(underlying, Integer):  # complete, though its enumerators may follow
                self._publish(spelling, Enum(spelling, {}, underlying.ctype))
            return self.tag(keyword, name)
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
                is_anonymous = isinstance(member.type, Record) and (_MSVC_MEMBERS or member.type.name.endswith("{...}"))
                if member.name or is_anonymous or has(member.attributes, "bits"):
                    members.append(member)
                if not cursor.accept(","):
                    break
            if cursor.token != "}":
                cursor.expect(";")
        return members

    def _lay_out(self, declared: list[Declarator], attributes: Attributes, is_union: bool, record: Record) -> Any:
        """The record's class, made when it is first needed."""
        from pyrtmod.cabi.structures import Member, lay_out
        from pyrtmod.cabi.structures.classes import class_for

        try:
            members = []
            for member in declared:
                width = dict(member.attributes).get("bits")
                members.append(
                    Member(
                        member.name,
                        member.complete_type(),
                        self.integer_of(width[0]) if width else None,
                        has(member.attributes, "packed"),
                        self.alignment(member.attributes),
                        natural_alignment=member.own_alignment(),
                    )
                )
            rules = {"ms_struct": True, "gcc_struct": False}
            ms_bitfields = next((rules[name] for name, _ in attributes if name in rules), None)
            packed, alignment = has(attributes, "packed"), self.alignment(attributes)
            layout = lay_out(members, is_union, self._source.pack, packed, alignment, ms_bitfields)
            return class_for(record, layout, self.scope)
        except (ValueError, OverflowError, RecursionError) as error:
            raise self._unusable(f"{record} has no known layout: {error}") from None


def _type_for(numbers: list[int], is_packed: bool) -> CType:
    """As GCC chooses: unsigned if it can be, and an int unless the values need more."""
    low, high = min(numbers, default=0), max(numbers, default=0)
    for bits in (8, 16, 32, 64) if is_packed else (32, 64):
        type = STANDARD_TYPES[f"{'int' if low < 0 else 'uint'}{bits}_t"]
        if isinstance(type, Integer) and type.low <= low and high <= type.high:
            return type
    return STANDARD_TYPES["int64_t"]


def add_declarations(definitions: Definitions, lines: Iterable[Line], own_file: str = "") -> None:
    """A declaration that cannot be read is kept under its likely name, and fails when it is used.

    In the text of `own_file`, which the user is writing now, one without such a name is an error,
    and so is a second, different definition.
    """
    scope = Scope(definitions)
    for first, last, tokens in _split(lines):
        source = Source(first.file, first.line, last.pack, " ".join(tokens))
        problem = _index(scope, source, tokens)
        if problem and source.file == own_file:
            raise ValueError(f"{source.where}: {problem}")


def _index(scope: Scope, source: Source, tokens: list[str]) -> object:
    """Note the names that one declaration defines, and give what is wrong with it."""
    definitions, conflict = scope.definitions, None
    position = definitions.add_source(source)

    def publish(key: str, entity: Any) -> None:
        nonlocal conflict
        earlier, place = definitions.source_of(key), position
        if earlier and isinstance(entity, Export):
            # The later declaration counts, but as in C it keeps what it is silent about.
            if source.text.endswith("{ }") or f" {key} ( )" in source.text:
                return
            if entity.symbol == key != (symbol := scope.symbol_for(key)):
                text = source.text.replace(f" {key} (", f' {key} __asm__ ( "{symbol}" ) (', 1)
                place = definitions.add_source(Source(source.file, source.line, source.pack, text))
                entity.symbol = symbol
        elif earlier and not _completes(entity, known := scope.find(key)):
            is_alias = isinstance(entity, Qualified) and isinstance(known, Qualified)
            is_same = is_alias and known.type.name == entity.type.name and "{" not in source.text
            if not (is_same or earlier.text == source.text or _completes(known, entity)):
                conflict = f"{key} is defined differently at {earlier.where}"
            return
        definitions.index[key], scope.entities[key] = place, entity

    try:
        DefinitionParser(tokens, source, scope, publish).read()
    except (ValueError, RecursionError) as error:
        keys = _likely_keys(tokens)
        for key in keys:
            definitions.index.setdefault(key, position)
        if not keys or any(tokens.count(left) != tokens.count(right) for left, right in _BRACKETS):
            return error
    return conflict


def _completes(whole: Any, part: Any) -> bool:
    """Whether `part` is as `enum e : char;`, and `whole` agrees with it."""
    is_enum = isinstance(whole, Enum) and isinstance(part, Enum)
    return is_enum and not part.enumerators and part.ctype is whole.ctype


def _split(lines: Iterable[Line]) -> Iterator[tuple[Line, Line, list[str]]]:
    """Each declaration's first and last line and its tokens. Function bodies come out empty."""
    tokens: list[str] = []
    braces = 0
    in_body = False
    for line in lines:
        for token in line.tokens:
            if not tokens:
                first = line
            if token == "{" and not braces:
                if tokens == ["extern", '"C"']:
                    tokens = []
                    continue
                in_body = _ends_in_parameters(tokens)
            if token == "}" and not braces:
                continue  # the end of extern "C"
            braces += (token == "{") - (token == "}")
            if braces or not (in_body or token == ";"):
                if not in_body:
                    tokens.append(token)
                continue
            if tokens:
                yield first, line, [*tokens, "{", "}"] if in_body else tokens
            tokens, in_body = [], False
    if tokens:
        yield first, line, [*tokens, "{"] if in_body else tokens


def _ends_in_parameters(tokens: list[str]) -> bool:
    depth = 0
    for position in range(len(tokens) - 1, 0, -1):
        depth += (tokens[position] == ")") - (tokens[position] == "(")
        if not depth:
            return tokens[position] == "(" and tokens[position - 1] not in WITH_ARGUMENTS and "=" not in tokens
    return False


def _likely_keys(tokens: Sequence[str]) -> list[str]:
    """What a declaration that did not parse was meant to define."""
    keys = [
        f"{keyword} {name}"
        for keyword, name, brace in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if keyword in TAGS and brace == "{"
    ]
    names, depth = [], 0
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        depth += (token in "({[") - (token in ")}]")
        is_outside = not depth and after in ("(", "[", ",", "=", "")
        is_placed = is_outside or (before, after, depth) == ("*", ")", 1)
        if token.isidentifier() and is_placed and token not in RESERVED and before not in ("", *TAGS):
            names.append(token)
    return keys + [f"typedef {name}" if "typedef" in tokens else name for name in names]
