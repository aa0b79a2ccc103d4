"""The grammar of expressions and initializers. Each rule stands above the method that reads it."""

from __future__ import annotations

from pyrtmod.cabi.lexer import is_name
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.cursor import Cursor, ParseError
from pyrtmod.cabi.parse.keywords import ALIGNOF, SPECIFIERS, STATEMENTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
ASSIGNMENTS = frozenset("= += -= *= /= %= <<= >>= &= ^= |=".split())
_PREFIXES = frozenset("+ - ~ ! * & ++ -- __real__ __imag__".split())
_SUFFIXES = frozenset("( [ . -> ++ --".split())


class ExpressionParser(Cursor):
    """An expression may hold a type or a block, which the subclasses read."""

    def __init__(self, tokens: Sequence[str], is_type: Callable[[str], bool]) -> None:
        super().__init__(tokens)
        self._is_outer_type = is_type
        self.local_names: dict[str, bool] = {}  # of the blocks being read, with whether each is a type
        self.in_brackets = False  # of an array's declarator

    def type_name(self) -> syntax.TypeName:
        raise NotImplementedError

    def block(self) -> syntax.Block:
        raise NotImplementedError

    def is_type(self, name: str) -> bool:
        local = self.local_names.get(name)
        return self._is_outer_type(name) if local is None else local

    def starts_type(self, distance: int = 0) -> bool:
        while (token := self.ahead(distance)) == "__extension__":
            distance += 1
        return token in SPECIFIERS or self.is_type(token)

    def name(self, what: str = "a name") -> str:
        if not is_name(self.token):
            self.fail(f"expected {what}")
        return self.take()

    def tolerantly(self, read: Callable[[], syntax.Expression], *ends: str) -> syntax.Expression:
        """What `read` gives, if one of `ends` follows that. If not, all up to there is `Malformed`."""
        start = self.position
        try:
            expression = read()
            if self.token not in ends:
                self.expect("")
            return expression
        except ParseError as error:
            self.move_to(start)
            self.until(*ends)
            return syntax.Malformed(str(error))

    def type_or_expression(self) -> syntax.Expression:
        return self.type_name() if self.starts_type() else self.expression()

    # expression = assignment ("," assignment)*
    def expression(self) -> syntax.Expression:
        expression = self.assignment()
        while self.accept(","):
            expression = syntax.Binary(",", expression, self.assignment())
        return expression

    # assignment = conditional (("=" | "+=" | ...) assignment)?
    def assignment(self) -> syntax.Expression:
        target = self.conditional()
        if self.token not in ASSIGNMENTS:
            return target
        with self:
            return syntax.Binary(self.take(), target, self.assignment())

    # conditional = binary ("?" expression? ":" conditional)?
    def conditional(self) -> syntax.Expression:
        condition = self._binary(0)
        if not self.accept("?"):
            return condition
        with self:
            yes = None if self.token == ":" else self.expression()
            self.expect(":")
            return syntax.Conditional(condition, yes, self.conditional())

    # binary = unary (operator unary)*, by precedence
    def _binary(self, lowest: int) -> syntax.Expression:
        left = self._unary()
        while (level := _PRECEDENCE.get(self.token, -1)) >= lowest:
            left = syntax.Binary(self.take(), left, self._binary(level + 1))
        return left

    # unary = prefix unary | ("sizeof" | "_Alignof") ("(" type-name ")" | unary)
    #       | "(" type-name ")" (unary | braces suffix*) | primary suffix*
    def _unary(self) -> syntax.Expression:
        with self:
            while self.token == "__extension__":
                self.take()
            token = self.token
            if token in _PREFIXES:
                return syntax.Unary(self.take(), self._unary())
            if token == "sizeof" or token in ALIGNOF:
                self.take()
                type = self._parenthesized_type()
                if type and self.token == "{":
                    return syntax.Measure(token == "sizeof", self._suffixed(syntax.Cast(type, self.initializer())))
                return syntax.Measure(token == "sizeof", type or self._unary())
            if type := self._parenthesized_type():
                if self.token == "{":
                    return self._suffixed(syntax.Cast(type, self.initializer()))
                return syntax.Cast(type, self._unary())
            return self._suffixed(self._primary())

    def _parenthesized_type(self) -> syntax.TypeName | None:
        if self.token != "(" or not self.starts_type(1):
            return None
        self.take()
        type = self.type_name()
        self.expect(")")
        return type

    # suffix = "(" arguments ")" | "[" expression "]" | ("." | "->") name | "++" | "--"
    def _suffixed(self, operand: syntax.Expression) -> syntax.Expression:
        while self.token in _SUFFIXES:
            token = self.take()
            if token == "(":
                operand = syntax.Call(operand, self._arguments())
            elif token == "[":
                operand = syntax.Unary("*", syntax.Binary("+", operand, self.expression()))
                self.expect("]")
            elif token in (".", "->"):
                record = operand if token == "." else syntax.Unary("*", operand)
                operand = syntax.Member(record, self.name("a member's name"))
            else:
                operand = syntax.Unary(token, operand, is_postfix=True)
        return operand

    def _arguments(self) -> list[syntax.Expression]:
        arguments: list[syntax.Expression] = []
        while not self.accept(")"):
            if arguments:
                self.expect(",")
            arguments.append(self.type_name() if self.starts_type() else self.assignment())
        return arguments

    # primary = "(" (expression | block) ")" | literal | generic | offsetof | name
    def _primary(self) -> syntax.Expression:
        token = self.token
        if self.accept("("):
            inner = self.block() if self.token == "{" else self.expression()
            self.expect(")")
            return inner
        if token[1:].endswith('"'):
            strings = []
            while self.token[1:].endswith('"'):
                strings.append(self.take())
            return syntax.Literal(*strings)
        if token[1:].endswith("'") or token.removeprefix(".")[:1].isdecimal():
            return syntax.Literal(self.take())
        if self.accept("_Generic"):
            return self._generic()
        if self.accept("__builtin_offsetof"):
            return self._offsetof()
        if self.in_brackets and self.accept("."):  # manual pages write [.count]
            token = self.token
        if not is_name(token) or token in SPECIFIERS or token in STATEMENTS:
            self.fail(f"expected a value, not {token!r}" if token else "expected a value")
        return syntax.Name(self.take())

    # generic = "_Generic" "(" assignment ("," (type-name | "default") ":" assignment)* ")"
    def _generic(self) -> syntax.Generic:
        self.expect("(")
        generic = syntax.Generic(self.assignment(), [])
        while self.accept(","):
            type = None if self.accept("default") else self.type_name()
            self.expect(":")
            generic.choices.append((type, self.assignment()))
        self.expect(")")
        return generic

    # offsetof = "__builtin_offsetof" "(" type-name "," member-path ")"
    def _offsetof(self) -> syntax.OffsetOf:
        self.expect("(")
        type = self.type_name()
        self.expect(",")
        path = self.member_path()
        self.expect(")")
        return syntax.OffsetOf(type, path)

    # member-path = name designator*
    def member_path(self) -> list[syntax.Designator]:
        return [syntax.Designator(self.name("a member's name")), *self._designators()]

    # designator = "." name | "[" conditional ("..." conditional)? "]"
    def _designators(self) -> list[syntax.Designator]:
        designators = []
        while self.token in (".", "["):
            if self.take() == ".":
                designators.append(syntax.Designator(self.name("a member's name")))
                continue
            first = self.conditional()
            designators.append(syntax.Designator("", first, self.conditional() if self.accept("...") else None))
            self.expect("]")
        return designators

    # initializer = assignment | "{" ((designator+ "=" | name ":")? initializer ","?)* "}"
    def initializer(self) -> syntax.Expression:
        if not self.accept("{"):
            return self.assignment()
        items = []
        while not self.accept("}"):
            if designators := self._designators():
                self.expect("=")
            elif self.ahead(1) == ":":
                designators = [syntax.Designator(self.name())]
                self.take()
            with self:
                items.append((designators, self.initializer()))
            if self.token != "}":
                self.expect(",")
        return syntax.Braces(items)
