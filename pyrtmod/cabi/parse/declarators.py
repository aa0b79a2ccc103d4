"""Read a type and the name that it declares: the grammar that prototypes and headers share."""

from __future__ import annotations

import math

from pyrtmod.cabi.parse import basic_types
from pyrtmod.cabi.parse.attributes import KEYWORDS, arguments_of, has, read_attributes
from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.scope import Qualified
from pyrtmod.cabi.standard_types import STANDARD_TYPES
from pyrtmod.cabi.types import (
    VOID,
    Array,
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

    from pyrtmod.cabi.parse.arithmetic import Value
    from pyrtmod.cabi.parse.attributes import Attributes
    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.types import CType

    Step = Callable[[Qualified], Qualified]

MAX_PARAMETERS = 127
TAGS = ("struct", "union", "enum")
_TYPEOF = ("typeof", "__typeof", "__typeof__", "typeof_unqual", "_Atomic")
_VA_LISTS = ("__builtin_va_list", "va_list")
_MAX_SPELLING = 1 << 16  # nested function types could double in length with each typedef


class Declarator(Qualified):
    """One declared name. `position` is that of the declaration's first token."""

    def __init__(
        self, declared: Qualified, name: str, attributes: Attributes, position: int
    ) -> None:
        vars(self).update(vars(declared))
        self.name = name
        self.attributes = attributes
        self.position = position


class TypeParser:
    """Subclasses say what a tag and an unknown name mean, and whether pointers keep their type."""

    is_typed = True

    def __init__(self, cursor: Cursor, scope: Scope) -> None:
        self.cursor = cursor
        self.scope = scope

    def named_type(self, name: str) -> Qualified | None:
        if name in _VA_LISTS:
            return Qualified(basic_types.VA_LIST)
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

    def accept_parameter(self, parameter: Declarator) -> None:
        """A chance to refuse one."""

    def is_basic_word(self, token: str) -> bool:
        return token in basic_types.WORDS

    def starts_type(self, token: str) -> bool:
        if token in basic_types.WORDS or token in TAGS or token in _TYPEOF:
            return True
        return token in KEYWORDS or (token.isidentifier() and self.named_type(token) is not None)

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
            basic = basic_types.basic_type(words)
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
        declared = self._with_machine_type(base, attributes)
        for step in steps:
            declared = step(declared)
        return Declarator(declared, name, attributes, position)

    def _with_machine_type(self, base: Qualified, attributes: Attributes) -> Qualified:
        type = in_given_mode(base.type, attributes)
        for arguments in filter(None, arguments_of(attributes, "vector_size")):
            size = self.integer_of(arguments[0])
            reason = "vectors are not supported"
            type = Unsupported(f"vector of {type}", reason, size, min(size, 16))
        return base.but(type=type)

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
            return element.but(
                type=array, counted_by=counted_by, problem=problem or element.problem
            )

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
                parameters.append(self._as_parameter(parameter))
            elif parameters or parameter.name or cursor.token != ")":
                cursor.fail(
                    "'void' must be the only parameter, and have no name", parameter.position
                )
            if len(parameters) > MAX_PARAMETERS:
                cursor.fail(f"a function may have {MAX_PARAMETERS} parameters", parameter.position)
        for early in ahead:
            if not early.name or early.name not in (parameter.name for parameter in parameters):
                cursor.fail("expected ',' between parameters", semicolon)
        return parameters, is_variadic

    def _as_parameter(self, parameter: Declarator) -> Declarator:
        type, typed = parameter.passed_as or parameter.type, self.is_typed or parameter.typed
        if type is basic_types.VA_LIST:
            parameter.type = pointer_to(Record("va_list"))
        elif isinstance(type, Signature):
            parameter.type = pointer_to(type, typed=typed)
        else:
            parameter.type = decayed(type, parameter.const, typed)
        self.accept_parameter(parameter)
        return parameter


def with_access_checks(signature: Signature, attributes: Attributes) -> Signature:
    """GCC's `access(mode, pointer, length)` says which parameter counts a buffer."""
    parameters = list(signature.parameters)
    positions = {str(index + 1): index for index in range(len(parameters))}
    for arguments in arguments_of(attributes, "access"):
        mode, pointer, length, *_ = *map("".join, arguments), "", "", ""
        if "none" in mode or pointer not in positions or length not in positions:
            continue
        buffer, count = parameters[positions[pointer]], positions[length]
        if isinstance(buffer.type, Pointer) and isinstance(parameters[count].type, Integer):
            parameters[positions[pointer]] = Parameter(buffer.type, buffer.name, counted_by=[count])
    return Signature(signature.result, parameters, signature.variadic)


def in_given_mode(type: CType, attributes: Attributes) -> CType:
    for arguments in filter(None, arguments_of(attributes, "mode")):
        type = basic_types.in_mode(type, "".join(arguments[0]).strip("_"))
    return type


def renamed_to(declarator: Declarator) -> str | None:
    """The exported name, if `__asm__("name")` gives one."""
    for arguments in arguments_of(declarator.attributes, "asm"):
        return "".join(token.strip('"') for part in arguments for token in part)
    return None
