"""Evaluate a C expression while parsing it: for #if, array sizes, enumerators and macros."""

from __future__ import annotations

import math

from pyrtmod.cabi.parse import arithmetic, literals
from pyrtmod.cabi.parse.arithmetic import DOUBLE, INT, Value, converted
from pyrtmod.cabi.parse.cursor import Cursor, ParseError
from pyrtmod.cabi.standard_types import STANDARD_TYPES
from pyrtmod.cabi.types import Array, CType, Float, Integer, Pointer, Record, Signature

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
_ALIGNOF = ("_Alignof", "alignof", "__alignof", "__alignof__")
_FLOAT_BUILTINS = {
    "__builtin_inf": math.inf,
    "__builtin_huge_val": math.inf,
    "__builtin_nan": math.nan,
}
_SIZE = STANDARD_TYPES["size_t"]


class Evaluator:
    """Subclasses say what names mean. Where `is_live` is off, only types and syntax count."""

    truth = INT

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.is_live = True

    def named(self, name: str) -> Value:
        raise NotImplementedError

    def type_name(self) -> CType | None:
        """Read a type, if one is next."""
        return None

    def address(self) -> Value:
        """The `&` has been read."""
        self.cursor.fail("it takes an address that is not known")

    def element(self, value: Value, index: int) -> Value:
        if not self.is_live:
            return Value(0, _pointed_to(value.type) or INT)
        if not isinstance(value.content, bytes):
            self.cursor.fail("it reads memory, so it is not a constant")
        if not 0 <= index <= len(value.content):
            raise IndexError(f"the index {index} is outside text of {len(value.content)} bytes")
        return converted(Value.of((value.content + b"\0")[index]), STANDARD_TYPES["char"])

    def member(self, value: Value, name: str) -> Value:
        if self.is_live:
            self.cursor.fail("it reads memory, so it is not a constant")
        record = _pointed_to(value.type) or value.type
        return Value(0, _member_type(record, name) if isinstance(record, Record) else INT)

    def call(self, function: Value, arguments: list[Value]) -> Value:
        if self.is_live:
            self.cursor.fail("it calls what is not a function")
        return Value(0, function.type.result.type if isinstance(function.type, Signature) else INT)

    def literal(self, value: Value) -> Value:
        return value

    def whole(self) -> Value:
        """Raises only ValueError."""
        try:
            value = self.expression()
        except (TypeError, LookupError, OverflowError) as error:
            raise ParseError(str(error)) from None
        self.cursor.expect("")
        return value

    def expression(self) -> Value:
        value = self.conditional()
        while self.cursor.accept(","):
            value = self.conditional()
        return value

    def conditional(self) -> Value:
        condition = self._binary(0)
        if not self.cursor.accept("?"):
            return condition
        holds = condition.is_true()
        with self.cursor:
            yes = condition if self.cursor.token == ":" else self.only_if(holds, self.expression)
            self.cursor.expect(":")
            no = self.only_if(not holds, self.conditional)
        chosen = yes if holds else no
        if isinstance(yes.type, (Integer, Float)) and isinstance(no.type, (Integer, Float)):
            return converted(chosen, arithmetic.common_type(yes, no))
        return chosen

    def only_if(self, is_reached: bool, read: Callable[[], Value]) -> Value:
        was_live, self.is_live = self.is_live, self.is_live and is_reached
        try:
            return read()
        finally:
            self.is_live = was_live

    def _binary(self, lowest: int) -> Value:
        cursor = self.cursor
        left = self.operand()
        while (level := _PRECEDENCE.get(cursor.token, -1)) >= lowest:
            symbol = cursor.take()
            is_logical = symbol in ("&&", "||")
            is_decided = is_logical and left.is_true() == (symbol == "||")
            right = self.only_if(not is_decided, lambda: self._binary(level + 1))
            if is_logical:
                left = Value(int((left if is_decided else right).is_true()), self.truth)
                continue
            if symbol in ("/", "%") and not self.is_live:
                symbol = "*"  # the same type, and no division by zero
            try:
                left = arithmetic.binary(symbol, left, right, self.truth)
            except ZeroDivisionError:
                cursor.fail("it divides by zero")
        return left

    def operand(self) -> Value:
        cursor = self.cursor
        with cursor:
            while cursor.accept("__extension__"):
                pass
            if cursor.token in ("+", "-", "~"):
                return arithmetic.unary(cursor.take(), self.operand())
            if cursor.accept("&"):
                return self.address()
            if cursor.accept("*"):
                return self.element(self.operand(), 0)
            if cursor.accept("!"):
                return Value(int(not self.operand().is_true()), self.truth)
            if cursor.token == "sizeof" or cursor.token in _ALIGNOF:
                return self._measure(cursor.take())
            if type := self._parenthesized_type():
                return converted(self.operand(), type)
            return self._postfix(self._primary())

    def _parenthesized_type(self) -> CType | None:
        start = self.cursor.position
        if self.cursor.accept("(") and (type := self.type_name()):
            self.cursor.expect(")")
            return type
        self.cursor.move_to(start)
        return None

    def _measure(self, keyword: str) -> Value:
        from pyrtmod.cabi.structures.layout import alignment_of, size_of

        type = self._parenthesized_type() or self.only_if(False, self.operand).type
        if type is None:
            self.cursor.fail(f"{keyword} needs a C type")
        return Value(size_of(type) if keyword == "sizeof" else alignment_of(type), _SIZE)

    def _primary(self) -> Value:
        cursor, token = self.cursor, self.cursor.token
        if cursor.accept("("):
            value = self.expression()
            cursor.expect(")")
            return value
        if token[1:].endswith('"'):
            parts = []
            while cursor.token[1:].endswith('"'):
                parts.append(cursor.take())
            return literals.string(parts)
        if token[1:].endswith("'"):
            return self.literal(literals.character(cursor.take()))
        if token.removeprefix(".")[:1].isdecimal():
            return self.literal(literals.number(cursor.take()))
        if not token.isidentifier():
            cursor.fail(f"expected a value, not {token!r}" if token else "expected a value")
        cursor.take()
        return self.builtin(token) or self.named(token)

    def builtin(self, name: str) -> Value | None:
        """One of the compiler's own functions, whose name has been read."""
        if name == "__builtin_offsetof":
            return self._offset()
        if name == "__builtin_expect" and (arguments := self._arguments()):
            return converted(arguments[0], STANDARD_TYPES["long"])
        for builtin, number in _FLOAT_BUILTINS.items():
            if name.startswith(builtin):
                self.cursor.group()
                return Value(number, DOUBLE)
        return None

    def _offset(self) -> Value:
        self.cursor.expect("(")
        record = self.type_name() or self.cursor.fail("expected a type")
        self.cursor.expect(",")
        offset, _ = self.designated(record)
        self.cursor.expect(")")
        return Value(offset, _SIZE)

    def designated(self, record: CType) -> tuple[int, CType]:
        """Read the way to a member, such as `a.b[2]`, and give its offset and type."""
        from pyrtmod.cabi.structures.layout import offset_of, size_of

        cursor = self.cursor
        total, type = offset_of(record, cursor.take())
        while True:
            if isinstance(type, Array) and cursor.accept("["):
                type = type.element
                total += self.expression().content * size_of(type)
                cursor.expect("]")
            elif cursor.accept("."):
                offset, type = offset_of(type, cursor.take())
                total += offset
            else:
                return total, type

    def _postfix(self, value: Value) -> Value:
        cursor = self.cursor
        while cursor.token in ("(", "[", ".", "->"):
            if cursor.token == "(":
                value = self.call(value, self._arguments())
            elif cursor.accept("["):
                value = self.element(value, arithmetic.promoted(self.expression()).content)
                cursor.expect("]")
            else:
                cursor.take()
                value = self.member(value, cursor.take())
        return value

    def _arguments(self) -> list[Value]:
        cursor = self.cursor
        arguments: list[Value] = []
        cursor.expect("(")
        while not cursor.accept(")"):
            if arguments:
                cursor.expect(",")
            arguments.append(self.conditional())
        return arguments


def _pointed_to(type: CType | None) -> CType | None:
    if isinstance(type, Array):
        return type.element
    return type.target if isinstance(type, Pointer) else None


def _member_type(record: Record, name: str) -> CType:
    from pyrtmod.cabi.structures.layout import layout_of

    for member, _ in layout_of(record).named():
        if member.name == name:
            return member.type
    raise ValueError(f"{record} has no member {name!r}")


class _Condition(Evaluator):
    """In #if, every integer has 64 bits and every name that is left is 0."""

    truth = STANDARD_TYPES["intmax_t"]

    def named(self, name: str) -> Value:
        return Value(0, self.truth)

    def literal(self, value: Value) -> Value:
        if not isinstance(value.type, Integer):
            self.cursor.fail("#if takes integers only")
        suffix = self.cursor.ahead(-1).lower()
        is_unsigned = value.content >= 1 << 63 or (suffix[0].isdecimal() and "u" in suffix)
        return Value(value.content, STANDARD_TYPES["uintmax_t"] if is_unsigned else self.truth)


def is_true(tokens: Sequence[str]) -> bool:
    """The condition of an #if, with its macros expanded. Raises ValueError."""
    return _Condition(Cursor(tokens)).whole().is_true()
