"""The syntax tree. It says what was written, and nothing of what that means.

`a[i]` is kept as `*(a + i)`, and `p->m` as `(*p).m`. A `position` counts tokens, for errors.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    # Each attribute's name without underscores, and the tokens of its arguments.
    Attributes = list[tuple[str, list[Sequence[str]]]]


# Expressions


class Expression:
    pass


class Malformed(Expression):
    """Stands for text that did not parse, so that this spoils only what needs its value."""

    def __init__(self, problem: str) -> None:
        self.problem = problem


class Name(Expression):
    def __init__(self, name: str) -> None:
        self.name = name


class Literal(Expression):
    """A number, a character, or strings that follow each other."""

    def __init__(self, *tokens: str) -> None:
        self.tokens = tokens


class Unary(Expression):
    """`is_postfix` tells `x++` from `++x`."""

    def __init__(self, operator: str, operand: Expression, is_postfix: bool = False) -> None:
        self.operator = operator
        self.operand = operand
        self.is_postfix = is_postfix


class Binary(Expression):
    """Assignments and the comma are operators too."""

    def __init__(self, operator: str, left: Expression, right: Expression) -> None:
        self.operator = operator
        self.left = left
        self.right = right


class Conditional(Expression):
    """`yes` is None in GNU's `a ?: b`."""

    def __init__(self, condition: Expression, yes: Expression | None, no: Expression) -> None:
        self.condition = condition
        self.yes = yes
        self.no = no


class Cast(Expression):
    """With `Braces` as its operand, it is a compound literal."""

    def __init__(self, type: TypeName, operand: Expression) -> None:
        self.type = type
        self.operand = operand


class Measure(Expression):
    """`sizeof`, or `_Alignof`."""

    def __init__(self, is_size: bool, operand: Expression) -> None:
        self.is_size = is_size
        self.operand = operand


class Call(Expression):
    def __init__(self, function: Expression, arguments: list[Expression]) -> None:
        self.function = function
        self.arguments = arguments


class Member(Expression):
    def __init__(self, record: Expression, name: str) -> None:
        self.record = record
        self.name = name


class Generic(Expression):
    """The type of the default choice is None."""

    def __init__(self, control: Expression, choices: list[tuple[TypeName | None, Expression]]) -> None:
        self.control = control
        self.choices = choices


class Designator:
    """`.name`, `[first]`, or GNU's `[first ... last]`."""

    def __init__(self, name: str = "", first: Expression | None = None, last: Expression | None = None) -> None:
        self.name = name
        self.first = first
        self.last = last


class OffsetOf(Expression):
    def __init__(self, type: TypeName, path: list[Designator]) -> None:
        self.type = type
        self.path = path


class Braces(Expression):
    """An initializer list."""

    def __init__(self, items: list[tuple[list[Designator], Expression]]) -> None:
        self.items = items


# Declarations


class Specifiers:
    """What the declarators of one declaration share.

    `type` is the words of a basic type, a typedef's name, a tagged type, or the operand of `typeof`.
    """

    def __init__(self, type: list[str] | str | Tagged | Expression, attributes: Attributes, position: int) -> None:
        self.type = type
        self.attributes = attributes
        self.position = position


class Tagged:
    """`struct`, `union` or `enum`. With a body it has `members`, or else `enumerators`."""

    members: list[Declaration] | None = None
    enumerators: list[tuple[str, Expression | None]] | None = None
    underlying: Specifiers | None = None  # of `enum e : char`

    def __init__(self, keyword: str, name: str, attributes: Attributes, position: int) -> None:
        self.keyword = keyword
        self.name = name
        self.attributes = attributes
        self.position = position


class PointerTo:
    def __init__(self, attributes: Attributes) -> None:
        self.attributes = attributes


class ArrayOf:
    def __init__(self, length: Expression | None) -> None:
        self.length = length


class FunctionOf:
    """`is_prototype` is False for `()`, which says nothing of the parameters."""

    def __init__(self, parameters: list[TypeName], is_variadic: bool, is_prototype: bool, position: int) -> None:
        self.parameters = parameters
        self.is_variadic = is_variadic
        self.is_prototype = is_prototype
        self.position = position


class Declarator:
    """`steps` lead from the specifiers' type to that of `name`, which may be empty."""

    bits: Expression | None = None  # of a bit-field
    initializer: Expression | None = None

    def __init__(self, name: str, steps: list[PointerTo | ArrayOf | FunctionOf], attributes: Attributes) -> None:
        self.name = name
        self.steps = steps
        self.attributes = attributes


class TypeName(Expression):
    """A type with one declarator. It is an operand of `sizeof`, `typeof` and some builtins."""

    def __init__(self, specifiers: Specifiers, declarator: Declarator) -> None:
        self.specifiers = specifiers
        self.declarator = declarator


class Declaration:
    """A function's `body` stays tokens, with its braces, until the function is used."""

    body: Sequence[str] | None = None

    def __init__(self, specifiers: Specifiers, declarators: list[Declarator]) -> None:
        self.specifiers = specifiers
        self.declarators = declarators


# Statements. An expression or a declaration is one too.


class Block(Expression):
    """In parentheses it is GNU's statement expression, and has the value of its last statement."""

    def __init__(self, statements: list[Statement]) -> None:
        self.statements = statements


class If:
    def __init__(self, condition: Expression, yes: Statement, no: Statement | None) -> None:
        self.condition = condition
        self.yes = yes
        self.no = no


class Loop:
    """`while` and `for`; or `do`, which does not `test_first`."""

    def __init__(
        self, condition: Expression | None, body: Statement, step: Expression | None = None, tests_first: bool = True
    ) -> None:
        self.condition = condition
        self.body = body
        self.step = step
        self.tests_first = tests_first


class Switch:
    def __init__(self, control: Expression, body: Statement) -> None:
        self.control = control
        self.body = body


class Label:
    """`name:`, `default:`, `case first:` or GNU's `case first ... last:`. A keyword counts as the name."""

    def __init__(self, name: str, first: Expression | None = None, last: Expression | None = None) -> None:
        self.name = name
        self.first = first
        self.last = last


class Jump:
    """`goto label`, or `break` or `continue`, whose keyword counts as the label."""

    def __init__(self, label: str) -> None:
        self.label = label


class Return:
    def __init__(self, value: Expression | None) -> None:
        self.value = value


class Assembly:
    pass


if TYPE_CHECKING:
    Statement = Expression | Declaration | If | Loop | Switch | Label | Jump | Return | Assembly
