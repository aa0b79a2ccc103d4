"""Evaluate a C expression by C's rules while parsing it: for #if, array sizes, enumerators and macros."""

from __future__ import annotations

import ctypes
import math
import operator
import re
from collections.abc import Callable, Sequence

from pyrtmod.cabi.parse import Cursor, ParseError
from pyrtmod.cabi.parse.declarators import Declarator, TypeParser
from pyrtmod.cabi.scope import Export, Scope
from pyrtmod.cabi.types import (
    STANDARD_TYPES,
    Array,
    Bool,
    CType,
    Float,
    Integer,
    Pointer,
    Record,
    Signature,
    Void,
    from_ctypes,
)
from pyrtmod.cabi.types.base import FUNCTION_POINTER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INT, DOUBLE = STANDARD_TYPES["int"], STANDARD_TYPES["double"]
INTEGERS = [STANDARD_TYPES[f"{sign}{name}"] for name in ("int", "long", "long long") for sign in ("", "unsigned ")]
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt,
    "<=": operator.le, ">=": operator.ge,
}  # fmt: skip
_ON_NUMBERS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ON_BITS = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_CTYPES_SCALARS = (ctypes._SimpleCData, ctypes._Pointer, FUNCTION_POINTER)


class Value:
    """`type` is None for a Python object that only passes through, as a macro's argument does."""

    __slots__ = ("content", "type")

    def __init__(self, content: Any, type: CType | None) -> None:
        self.content = content
        self.type = type

    @classmethod
    def of(cls, content: Any) -> Value:
        """A Python object with the type that it would have as a literal."""
        if isinstance(content, float):
            return cls(content, DOUBLE)
        if isinstance(content, int):
            return integer(int(content), INTEGERS)
        return cls(content, None)

    def read_from(self, type: CType) -> Value:
        """A number takes the type of the member, variable or result that it was."""
        is_number = isinstance(self.content, (int, float)) and isinstance(type, (Integer, Float))
        return Value(self.content, type) if is_number else self

    def as_python(self) -> Any:
        return None if isinstance(self.type, Pointer) and self.content == 0 else self.content

    def is_true(self) -> bool:
        """Text and buffers are pointers, and so true even if they are empty."""
        content = self.content
        if content is None or isinstance(content, (int, float, *_CTYPES_SCALARS)):
            return bool(content)
        return True


def wrapped(number: int, type: CType) -> int:
    if isinstance(type, Pointer):
        return ctypes.c_size_t(number).value
    return int(type.ctype(number).value)


def integer(number: int, types: list[CType]) -> Value:
    """`number` in the first of `types` that holds it."""
    for type in types:
        if wrapped(number, type) == number:
            return Value(number, type)
    raise ValueError("the number does not fit in 64 bits")


def converted(value: Value, type: CType) -> Value:
    """A cast."""
    if isinstance(type, Void):
        return Value(None, type)
    if isinstance(type, Pointer):
        if isinstance(value.content, ctypes._Pointer):
            return Value(ctypes.cast(value.content, type.as_ctypes()), type)
        is_address = isinstance(value.content, int)
        return Value(wrapped(value.content, type) if is_address else value.content, type)
    number = promoted(value).content
    if isinstance(type, Float):
        return Value(type.ctype(number).value, type)
    if not isinstance(type, Integer) or not math.isfinite(number):
        raise ValueError(f"{number} cannot be cast to {type}")
    return Value(int(bool(number)) if isinstance(type, Bool) else wrapped(int(number), type), type)


def promoted(value: Value) -> Value:
    """As an operand: a number, and no narrower than an int."""
    content, type = value.content, value.type
    if isinstance(content, ctypes._SimpleCData):
        return promoted(Value.of(content.value).read_from(from_ctypes(content.__class__)))
    if type is None and isinstance(content, (str, bytes)) and len(content) == 1:
        return Value(ord(content), INT)
    if content is None and not isinstance(type, Void):
        content = 0  # a NULL pointer
    if not isinstance(content, (int, float)):
        raise TypeError(f"expected a number, not {content.__class__.__name__}")
    if type is None or ctypes.sizeof(type.ctype) < ctypes.sizeof(INT.ctype):
        type = INT
    return Value(content, STANDARD_TYPES["uintptr_t"] if isinstance(type, Pointer) else type)


def common_type(left: Value, right: Value) -> Any:
    def rank(type: Any) -> tuple[bool, int, bool]:
        is_float = isinstance(type, Float)
        return is_float, ctypes.sizeof(type.ctype), not is_float and wrapped(-1, type) > 0

    return max(promoted(left).type, promoted(right).type, key=rank)


def unary(symbol: str, value: Value) -> Value:
    value = promoted(value)
    if symbol == "~":
        return binary("^", value, Value(-1, INT))
    assert value.type
    return value if symbol == "+" else converted(Value(-value.content, value.type), value.type)


def binary(symbol: str, left: Value, right: Value, truth: CType = INT) -> Value:
    """`truth` is the type of a comparison. Raises ZeroDivisionError."""
    if symbol not in _COMPARISONS and any(isinstance(v.type, Pointer) for v in (left, right)):
        raise ValueError("arithmetic on pointers is not supported")
    if symbol in ("==", "!="):
        left, right = _comparable(left, right), _comparable(right, left)
    is_shift = symbol in ("<<", ">>")
    type = common_type(left, left if is_shift else right)
    a = converted(left, type).content
    b = (promoted(right) if is_shift else converted(right, type)).content
    if symbol in _COMPARISONS:
        return Value(int(_COMPARISONS[symbol](a, b)), truth)
    if symbol in _ON_NUMBERS:
        result = _ON_NUMBERS[symbol](a, b)
    elif symbol == "/" and isinstance(type, Float):
        result = a / b if b else a * math.copysign(math.inf, b)
    elif isinstance(a, float) or isinstance(b, float):
        raise ValueError(f"{symbol} needs integers")
    elif is_shift:
        result = a << min(abs(b), 64) if (symbol == "<<") == (b >= 0) else a >> abs(b)
    elif symbol in _ON_BITS:
        result = _ON_BITS[symbol](a, b)
    else:
        quotient = abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))  # toward zero
        result = quotient if symbol == "/" else a - quotient * b
    return converted(Value(result, type), type)


def _comparable(value: Value, other: Value) -> Value:
    """A pointer as its address. Of another object it is only known that it is not NULL."""
    content = value.content
    if isinstance(content, (ctypes._Pointer, ctypes.c_void_p)):
        return Value.of(ctypes.c_void_p.from_buffer(content).value)
    is_null = not other.is_true() and (other.content is None or isinstance(other.type, Pointer))
    return Value(int(value.is_true()), INT) if is_null else value


_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
_ALIGNOF = ("_Alignof", "alignof", "__alignof", "__alignof__")
_FLOAT_BUILTINS = {"__builtin_inf": math.inf, "__builtin_huge_val": math.inf, "__builtin_nan": math.nan}
_SIZE = STANDARD_TYPES["size_t"]
_INTEGER = r"(?i)(0x[\da-f]+|0b[01]+|\d+)(u?(?:l{0,2}|i64|i32|i16|i8)u?)"
_FLOAT = r"(?i)(0x[\da-f.]+p[-+]?\d+|[\d.]+(?:e[-+]?\d+)?)(f|f32|l|f64x?|f32x|f128|)"
_ESCAPE = r"\\(?:([0-7]{1,3})|x([\da-fA-F]+)|u([\da-fA-F]{4})|U([\da-fA-F]{8})|(.))"
_SIMPLE_ESCAPES = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))
_WIDE_TYPES = {"L": "wchar_t", "u": "char16_t", "U": "char32_t"}
_FLOAT_SUFFIXES = {"f": "float", "f32": "float", "l": "long double", "f64x": "long double"}
_MAX_DIGITS = 1000


class ConstantEvaluator:
    """Knows a scope's types and enumerators. Functions and variables have a type, but no value.

    Where `is_live` is off, only types and syntax count.
    """

    truth = INT

    def __init__(self, cursor: Cursor, scope: Scope, is_live: bool = True) -> None:
        self.cursor = cursor
        self.scope = scope
        self.is_live = is_live

    def named(self, name: str) -> Value:
        found = self.scope.find(name)
        if isinstance(found, Value):
            return found
        if not isinstance(found, Export):
            self.cursor.fail(f"{name!r} is not defined")
        if self.is_live:
            self.cursor.fail(f"{name!r} is not a constant")
        return Value(0, found.type)

    def type_name(self) -> Declarator | None:
        """Read a type, if one is next."""
        parser = TypeParser(self.cursor, self.scope)
        if self.cursor.token == "__extension__" or not parser.starts_type(self.cursor.token):
            return None
        return parser.declaration()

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
        from pyrtmod.cabi.structures import member_of

        record = _pointed_to(value.type) or value.type
        return Value(0, member_of(record, name).member.type if isinstance(record, Record) else INT)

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
            return converted(chosen, common_type(yes, no))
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
                left = binary(symbol, left, right, self.truth)
            except ZeroDivisionError:
                cursor.fail("it divides by zero")
        return left

    def operand(self) -> Value:
        cursor = self.cursor
        with cursor:
            while cursor.accept("__extension__"):
                pass
            if cursor.token in ("+", "-", "~"):
                return unary(cursor.take(), self.operand())
            if cursor.accept("&"):
                return self.address()
            if cursor.accept("*"):
                return self.element(self.operand(), 0)
            if cursor.accept("!"):
                return Value(int(not self.operand().is_true()), self.truth)
            if cursor.token == "sizeof" or cursor.token in _ALIGNOF:
                return self._measure(cursor.take())
            if cast := self._parenthesized_type():
                return converted(self.operand(), cast.complete_type())
            return self._postfix(self._primary())

    def _parenthesized_type(self) -> Declarator | None:
        start = self.cursor.position
        if self.cursor.accept("(") and (type := self.type_name()):
            self.cursor.expect(")")
            return type
        self.cursor.move_to(start)
        return None

    def _measure(self, keyword: str) -> Value:
        from pyrtmod.cabi.structures import alignment_of, size_of

        named = self._parenthesized_type()
        type = named.complete_type() if named else self.only_if(False, self.operand).type
        if type is None:
            self.cursor.fail(f"{keyword} needs a C type")
        if keyword == "sizeof":
            return Value(size_of(type), _SIZE)
        parser = TypeParser(self.cursor, self.scope)
        stated = named and (parser.alignment(named.attributes) or named.own_alignment())
        return Value(stated or alignment_of(type), _SIZE)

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
            return _string(parts)
        if token[1:].endswith("'"):
            return self.literal(_character(cursor.take()))
        if token.removeprefix(".")[:1].isdecimal():
            return self.literal(_number(cursor.take()))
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
        offset, _ = self.designated(record.complete_type())
        self.cursor.expect(")")
        return Value(offset, _SIZE)

    def designated(self, record: CType) -> tuple[int, CType]:
        """Read the way to a member, such as `a.b[2]`, and give its offset and type."""
        from pyrtmod.cabi.structures import offset_of, size_of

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
                value = self.element(value, promoted(self.expression()).content)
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


def _number(token: str) -> Value:
    text = token.replace("'", "")[:_MAX_DIGITS]
    if match := re.fullmatch(_INTEGER, text):
        digits, suffix = match[1], match[2].lower()
        longs = 2 if "64" in suffix else suffix.count("l")
        types, is_decimal = INTEGERS[2 * longs :], digits[0] != "0"
        if "u" in suffix:
            types = types[1::2]
        elif is_decimal:
            types = [*types[::2], types[-1]]
        return integer(int(digits, 8 if digits.isdecimal() and not is_decimal else 0), types)
    if match := re.fullmatch(_FLOAT, text):
        real = float.fromhex(match[1]) if "x" in match[1].lower() else float(match[1])
        type = STANDARD_TYPES[_FLOAT_SUFFIXES.get(match[2].lower(), "double")]
        return converted(Value(real, DOUBLE), type)
    raise ValueError(f"{token!r} is not a number that can be used")


def _character(token: str) -> Value:
    prefix, codes = _decoded(token)
    if prefix in _WIDE_TYPES:
        return Value(codes[-1] if codes else 0, STANDARD_TYPES[_WIDE_TYPES[prefix]])
    value = Value(int.from_bytes(bytes(codes[-ctypes.sizeof(INT.ctype) :]), "big"), INTEGERS[1])
    return converted(converted(value, STANDARD_TYPES["char"]) if len(codes) == 1 else value, INT)


def _string(tokens: list[str]) -> Value:
    """Adjacent literals as one: bytes, as a `const char *` result is, or str if they are wide."""
    parts = [_decoded(token) for token in tokens]
    codes = [code for _, part in parts for code in part]
    for prefix, _ in parts:
        if prefix in _WIDE_TYPES:
            element = STANDARD_TYPES[_WIDE_TYPES[prefix]]
            return Value("".join(map(chr, codes)), Array(element, len(codes) + 1))
    return Value(bytes(codes), Array(STANDARD_TYPES["char"], len(codes) + 1))


def _decoded(token: str) -> tuple[str, list[int]]:
    """A literal's prefix, and its bytes or wide characters."""
    prefix, _, body = token[:-1].partition(token[-1])

    def codes_of(text: str) -> list[int]:
        return list(map(ord, text) if prefix in _WIDE_TYPES else text.encode("utf-8", "surrogateescape"))

    codes, position = [], 0
    for escape in re.finditer(_ESCAPE, body):
        octal, hexadecimal, short, long, other = escape.groups()
        codes += codes_of(body[position : escape.start()])
        if octal or hexadecimal:
            codes.append(int(octal, 8) if octal else int(hexadecimal[-8:], 16))
        else:
            codes += codes_of(_SIMPLE_ESCAPES.get(other, other) or chr(int(short or long, 16)))
        position = escape.end()
    return prefix, codes + codes_of(body[position:])


def _pointed_to(type: CType | None) -> CType | None:
    if isinstance(type, Array):
        return type.element
    return type.target if isinstance(type, Pointer) else None


class _Condition(ConstantEvaluator):
    """In #if, every integer has 64 bits and every name that is left is 0."""

    truth = STANDARD_TYPES["intmax_t"]

    def named(self, name: str) -> Value:
        return Value(0, self.truth)

    def type_name(self) -> None:
        return None

    def literal(self, value: Value) -> Value:
        if not isinstance(value.type, Integer):
            self.cursor.fail("#if takes integers only")
        suffix = self.cursor.ahead(-1).lower()
        is_unsigned = value.content >= 1 << 63 or (suffix[0].isdecimal() and "u" in suffix)
        return Value(value.content, STANDARD_TYPES["uintmax_t"] if is_unsigned else self.truth)


def is_true(tokens: Sequence[str]) -> bool:
    """The condition of an #if, with its macros expanded. Raises ValueError."""
    return _Condition(Cursor(tokens), Scope()).whole().is_true()
