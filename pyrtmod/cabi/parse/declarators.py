"""Read a type and the name that it declares: the grammar that prototypes and headers share."""

from __future__ import annotations

import ctypes
import math
import os
import sys

from pyrtmod.cabi.parse import KEYWORDS, Cursor, arguments_of, has, read_attributes
from pyrtmod.cabi.scope import Qualified, Scope
from pyrtmod.cabi.types import (
    STANDARD_TYPES,
    VOID,
    Array,
    Complex,
    CType,
    Float,
    Integer,
    Parameter,
    Pointer,
    Record,
    Signature,
    Unsupported,
    decayed,
    pointer_to,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pyrtmod.cabi.parse import Attributes
    from pyrtmod.cabi.parse.constants import Value

    Step = Callable[[Qualified], Qualified]

COMMON_WORDS = ("signed", "unsigned", "short", "long", "int", "char", "float", "double", "void")
_SYNONYMS = {
    "__signed": "signed", "__signed__": "signed", "__complex__": "_Complex", "__int8": "char",
    "__int16": "short", "__int32": "int", "__int64": "long long", "_Float32": "float",
    "_Float64": "double", "_Float32x": "double", "_Float64x": "long double",
    "__int128_t": "__int128", "__uint128_t": "__int128",
}  # fmt: skip
_WITHOUT_CTYPES = {
    "__int128": (16, "128-bit integers"),
    **dict.fromkeys(("_Float128", "__float128"), (16, "128-bit floats")),
    **dict.fromkeys(("_Float16", "__fp16", "__bf16"), (2, "16-bit floats")),
}
WORDS = frozenset((*COMMON_WORDS, *_SYNONYMS, *_WITHOUT_CTYPES, "_Complex"))
_WORD_SIZE = ctypes.sizeof(ctypes.c_void_p)
_MODE_SIZES = {
    "QI": 1, "byte": 1, "HI": 2, "SI": 4, "DI": 8, "word": _WORD_SIZE, "pointer": _WORD_SIZE,
}  # fmt: skip
_VA_LIST_SIZE = _WORD_SIZE
if sys.platform != "win32" and _WORD_SIZE == 8:
    _VA_LIST_SIZE = {"x86_64": 24, "aarch64": 32}.get(os.uname().machine, _WORD_SIZE)
# As a parameter it is a pointer on every platform, so one that C made can be passed on.
_VA_LIST = Unsupported("va_list", "Python cannot make a va_list", _VA_LIST_SIZE, _WORD_SIZE)
_LARGEST_ALIGNMENT = 16
MAX_PARAMETERS = 127
TAGS = ("struct", "union", "enum")
_TYPEOF = ("typeof", "__typeof", "__typeof__", "typeof_unqual", "_Atomic")
RESERVED = KEYWORDS.union(WORDS, TAGS, _TYPEOF)
_MAX_SPELLING = 1 << 16  # nested function types could double in length with each typedef


class Declarator(Qualified):
    """One declared name. `position` is that of the declaration's first token."""

    def __init__(self, declared: Qualified, name: str, attributes: Attributes, position: int) -> None:
        vars(self).update(vars(declared))
        self.name = name
        self.attributes = attributes
        self.position = position

    def renamed_to(self) -> str:
        """The exported name, if `__asm__("name")` gives one."""
        for arguments in arguments_of(self.attributes, "asm"):
            return "".join(token.strip('"') for part in arguments for token in part)
        return ""

    def own_alignment(self) -> int:
        """That of its typedef; or its size, if the processor can swap an atomic one in one step."""
        from pyrtmod.cabi.structures import size_of

        # Numbers are aligned to their size anyway.
        is_atomic = self.is_atomic and isinstance(self.type, (Record, Complex))
        size = size_of(self.type) if is_atomic else 0
        return self.alignment or (size if size in (2, 4, 8, 16) else 0)

    def with_access_checks(self, signature: Signature) -> Signature:
        """GCC's `access(mode, pointer, length)` says which parameter counts a buffer."""
        parameters = list(signature.parameters)
        positions = {str(index + 1): index for index in range(len(parameters))}
        for arguments in arguments_of(self.attributes, "access"):
            mode, pointer, length, *_ = *map("".join, arguments), "", "", ""
            if "none" in mode or pointer not in positions or length not in positions:
                continue
            buffer, count = parameters[positions[pointer]], positions[length]
            if isinstance(buffer.type, Pointer) and isinstance(parameters[count].type, Integer):
                parameters[positions[pointer]] = Parameter(buffer.type, buffer.name, counted_by=[count])
        return Signature(signature.result, parameters, signature.variadic)


class TypeParser:
    """Subclasses say what a tag and an unknown name mean, and whether pointers keep their type."""

    is_typed = True

    def __init__(self, cursor: Cursor, scope: Scope) -> None:
        self.cursor = cursor
        self.scope = scope

    def named_type(self, name: str) -> Qualified | None:
        if name in ("__builtin_va_list", "va_list"):
            return Qualified(_VA_LIST)
        standard = STANDARD_TYPES.get(name)
        return self.scope.typedef(name) or (Qualified(standard) if standard else None)

    def unknown_type(self) -> Qualified:
        """The next token stands where a type must."""
        self.cursor.fail(f"unknown type {self.cursor.token!r}")

    def tagged_type(self, keyword: str) -> Qualified:
        """The keyword has been read."""
        read_attributes(self.cursor)
        if "{" in (self.cursor.token, self.cursor.ahead(1)):
            self.cursor.until("{")
            self.cursor.fail("a body cannot stand here; give it to define() first")
        if not self.cursor.token.isidentifier():
            self.cursor.fail(f"expected a name after {keyword!r}")
        return self.tag(keyword, self.cursor.take())

    def tag(self, keyword: str, name: str) -> Qualified:
        return Qualified(self.scope.tag(f"{keyword} {name}"), typed=True)

    def is_basic_word(self, token: str) -> bool:
        return token in WORDS

    def starts_type(self, token: str) -> bool:
        return token in RESERVED or (token.isidentifier() and self.named_type(token) is not None)

    def value_of(self, tokens: Sequence[str], is_live: bool = True) -> Value:
        from pyrtmod.cabi.parse.constants import ConstantEvaluator

        return ConstantEvaluator(Cursor(tokens, self.cursor.depth), self.scope, is_live).whole()

    def integer_of(self, tokens: Sequence[str]) -> int:
        if len(tokens) == 1 and tokens[0].isdecimal() and tokens[0][0] != "0":
            return int(tokens[0][:30])  # the usual case needs no evaluator
        number = self.value_of(tokens).content
        if not isinstance(number, int):
            raise ValueError(f"{' '.join(tokens)} is not an integer")
        return number

    def alignment(self, attributes: Attributes) -> int:
        alignments = [0]
        for arguments in arguments_of(attributes, "aligned"):
            tokens = arguments[0] if arguments else [str(_LARGEST_ALIGNMENT)]
            if tokens and self.starts_type(tokens[0]):
                tokens = ["_Alignof", "(", *tokens, ")"]
            alignments.append(self.integer_of(tokens))
        return max(alignments)

    def declaration(self) -> Declarator:
        """A type with one declarator, whose name may be absent."""
        position = self.cursor.position
        return self.declarator(*self.specifiers(), position)

    def specifiers(self) -> tuple[Qualified, Attributes]:
        cursor, start = self.cursor, self.cursor.position
        words: list[str] = []
        base: Qualified | None = None
        attributes = read_attributes(cursor)
        while True:
            token = cursor.token
            if self.is_basic_word(token) and base is None and not self._is_declared(words):
                words.append(cursor.take())
            elif words or base:
                break
            elif token in TAGS:
                with cursor:
                    base = self.tagged_type(cursor.take())
            elif token in _TYPEOF and cursor.ahead(1) == "(":
                base = self._type_of()
            elif not token.isidentifier():
                cursor.fail("expected a type")
            else:
                base = self.named_type(token) or self.unknown_type()
                cursor.take()
            attributes += read_attributes(cursor)
        if base is None:
            basic = _basic_type(words)
            if basic is None:
                cursor.fail(f"{' '.join(words)!r} is not a C type", start)
            base = Qualified(basic)
        const = base.const or has(attributes, "const")
        is_atomic = base.is_atomic or has(attributes, "Atomic")
        return base.but(const=const, is_atomic=is_atomic), attributes

    def _is_declared(self, words: list[str]) -> bool:
        """As in `typedef float _Float32`, written for compilers that lack that keyword."""
        return self.cursor.token.startswith("_Float") and bool(words) and words != ["_Complex"]

    def _type_of(self) -> Qualified:
        cursor = self.cursor
        keyword = cursor.take()
        if not self.starts_type(cursor.ahead(1)):
            type = self.value_of(cursor.group(), is_live=False).type
            return Qualified(type or VOID, typed=True)
        cursor.take()
        with cursor:
            declared = self.declaration()
        cursor.expect(")")
        return declared.but(is_atomic=declared.is_atomic or keyword == "_Atomic")

    def declarator(self, base: Qualified, shared: Attributes, position: int) -> Declarator:
        attributes = list(shared)
        name, steps = self._steps(attributes)
        type = in_given_mode(base.type, attributes)
        for arguments in filter(None, arguments_of(attributes, "vector_size")):
            size, reason = self.integer_of(arguments[0]), "vectors are not supported"
            type = Unsupported(f"vector of {type}", reason, size, min(size, _LARGEST_ALIGNMENT))
        declared = base.but(type=type)
        for step in steps:
            declared = step(declared)
        return Declarator(declared, name, attributes, position)

    def _steps(self, attributes: Attributes) -> tuple[str, list[Step]]:
        """The declared name, and the steps that lead from the base type to its type."""
        cursor, name = self.cursor, ""
        steps: list[Step] = []
        attributes += read_attributes(cursor)
        if cursor.accept("*"):
            own = read_attributes(cursor)
            attributes += (attribute for attribute in own if attribute[0] != "const")
            with cursor:
                name, steps = self._steps(attributes)
            return name, [lambda target: self._pointer(target, has(own, "const")), *steps]
        if cursor.token == "(" and self._opens_declarator():
            cursor.take()
            with cursor:
                name, steps = self._steps(attributes)
            cursor.expect(")")
        elif cursor.token.isidentifier():
            name = cursor.take()
        return name, self._suffixes(attributes) + steps

    def _opens_declarator(self) -> bool:
        """Whether the parenthesis that is next holds a name, and not parameters."""
        inner = Cursor(self.cursor.tokens)
        inner.move_to(self.cursor.position + 1)
        read_attributes(inner)
        if inner.token in ("*", "("):
            return True
        is_name = inner.token.isidentifier() and not self.starts_type(inner.token)
        return is_name and inner.ahead(1) in (")", "(", "[")

    def _suffixes(self, attributes: Attributes) -> list[Step]:
        cursor = self.cursor
        attributes += read_attributes(cursor)
        if cursor.token not in ("(", "["):
            return []
        with cursor:
            step = self._function() if cursor.token == "(" else self._array(cursor.group())
            return [*self._suffixes(attributes), step]

    def _pointer(self, target: Qualified, const: bool) -> Qualified:
        typed = self.is_typed or target.typed
        return Qualified(pointer_to(target.type, target.const, typed=typed), const, typed)

    def _array(self, inside: Sequence[str]) -> Step:
        size = [token for token in inside if token not in KEYWORDS]
        factors: Sequence[str] = ()
        try:
            length, problem = self.integer_of(size) if size else 0, None
            if length < 0:
                raise ValueError("it is negative")
        except ValueError as error:
            length, problem = 0, f"the length of an array is unknown: {error}"
            product = [token for token in size if token != "."]  # manual pages write [.count]
            if len(product) % 2 and set(product[1::2]) <= {"*"}:
                factors = product[::2]

        def step(element: Qualified) -> Qualified:
            counted_by = (*factors, *element.counted_by)
            array = Array(element.type, length)
            return element.but(type=array, counted_by=counted_by, problem=problem or element.problem)

        return step

    def _function(self) -> Step:
        cursor, start = self.cursor, self.cursor.position
        cursor.take()
        declared, is_variadic = self._parameter_list()
        counts = {d.name: i for i, d in enumerate(declared) if isinstance(d.type, Integer)}
        parameters = [self._counted(parameter, counts) for parameter in declared]

        def step(result: Qualified) -> Qualified:
            returned = Parameter(decayed(result.type, result.const), "", result.const)
            signature = Signature(returned, parameters, is_variadic)
            if len(signature.name) > _MAX_SPELLING:
                cursor.fail(f"a function's type may take {_MAX_SPELLING} characters", start)
            return Qualified(signature, typed=result.typed or any(d.typed for d in declared))

        return step

    def _counted(self, declared: Declarator, counts: dict[str, int]) -> Parameter:
        """With its length, if each factor of that is one of the `counts` or a constant."""
        type, factors = declared.type, declared.counted_by
        positions = [counts[factor] for factor in factors if factor in counts]
        try:
            constants = [self.integer_of([factor]) for factor in factors if factor not in counts]
        except ValueError:
            positions = []
        if positions and isinstance(type, Pointer):
            type.row *= math.prod(constants)
        return Parameter(type, declared.name, declared.const, positions)

    def _parameter_list(self) -> tuple[list[Declarator], bool]:
        cursor = self.cursor
        parameters: list[Declarator] = []
        ahead: list[Declarator] = []  # GNU C and manual pages declare sizes early, before a ';'
        is_variadic = False
        while not cursor.accept(")"):
            if parameters and cursor.accept(";"):
                ahead, parameters, semicolon = ahead + parameters, [], cursor.position - 1
            elif is_variadic or (parameters and not cursor.accept(",")):
                cursor.fail("expected ')'" if is_variadic else "expected ',' or ')'")
            is_variadic = cursor.accept("...")
            if is_variadic:
                continue
            parameter = self.declaration()
            if parameter.type is not VOID:
                parameters.append(self.as_parameter(parameter))
            elif parameters or parameter.name or cursor.token != ")":
                cursor.fail("'void' must be the only parameter, and have no name", parameter.position)
            if len(parameters) > MAX_PARAMETERS:
                cursor.fail(f"a function may have {MAX_PARAMETERS} parameters", parameter.position)
        for early in ahead:
            if not early.name or early.name not in (parameter.name for parameter in parameters):
                cursor.fail("expected ',' between parameters", semicolon)
        return parameters, is_variadic

    def as_parameter(self, parameter: Declarator) -> Declarator:
        type, typed = parameter.passed_as or parameter.type, self.is_typed or parameter.typed
        if type is _VA_LIST:
            parameter.type = pointer_to(Record("va_list"))
        elif isinstance(type, Signature):
            parameter.type = pointer_to(type, typed=typed)
        else:
            parameter.type = decayed(type, parameter.const, typed)
        return parameter


def in_given_mode(type: CType, attributes: Attributes) -> CType:
    """What GCC's `mode` attribute makes of a type."""
    for arguments in filter(None, arguments_of(attributes, "mode")):
        mode = "".join(arguments[0]).strip("_")
        if isinstance(type, Integer) and mode in _MODE_SIZES:
            type = STANDARD_TYPES[f"{'int' if type.low else 'uint'}{8 * _MODE_SIZES[mode]}_t"]
        else:
            size, reason = 16 if mode == "TI" else None, f"the mode {mode} is not supported"
            type = Unsupported(f"{type} in mode {mode}", reason, size, size)
    return type


def _basic_type(spelled: list[str]) -> CType | None:
    words = " ".join(_SYNONYMS.get(word, word) for word in spelled).split()
    if "_Complex" in words:
        part = _basic_type([word for word in words if word != "_Complex"] or ["double"])
        if isinstance(part, Float):
            return Complex(f"{part} _Complex", part)
        size = part.size if isinstance(part, Unsupported) else None
        return part and Unsupported(f"{part} _Complex", f"complex {part} is not supported", size and 2 * size, size)
    for word in words:
        if word in _WITHOUT_CTYPES:
            size, what = _WITHOUT_CTYPES[word]
            return Unsupported(word, f"{what} are not supported", size, size)
    signs = [word for word in words if word in ("signed", "unsigned")]
    rest = sorted((word for word in words if word not in signs), key=COMMON_WORDS.index)
    if rest[-1:] == ["int"] and rest[0] in ("short", "long"):
        rest.pop()
    name = " ".join(rest) or "int"
    if signs == ["signed"] and name in ("short", "int", "long", "long long"):
        signs = []
    return STANDARD_TYPES.get(" ".join([*signs, name]))
