"""From the syntax of an expression to its typed tree."""

from __future__ import annotations

from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.expressions import ASSIGNMENTS
from pyrtmod.cabi.semantics import operations
from pyrtmod.cabi.semantics.declarations import TypeResolver, own_alignment
from pyrtmod.cabi.semantics.initializers import initialization
from pyrtmod.cabi.semantics.literals import literal, text_of
from pyrtmod.cabi.semantics.operations import binary, choice, converted, integer, promoted, truth, value_of
from pyrtmod.cabi.semantics.typed import (
    Argument,
    Call,
    Constant,
    Dereference,
    Global,
    Refusal,
    Steps,
    Text,
    Typed,
    Variable,
)
from pyrtmod.cabi.symbol_table import Enumerator, Export, SymbolTable
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Member, Placed, Record
from pyrtmod.cabi.types.scalars import Float, Integer, Number
from pyrtmod.cabi.types.standard import DOUBLE, INT, SIZE
from pyrtmod.errors import plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FUNCTION_NAMES = ("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__")
_OF_THE_ANALYZER = (
    "__builtin_types_compatible_p",
    "__builtin_FUNCTION",
)  # which need more than their arguments' values
_BUILTIN_PREFIXES = ("__builtin_", "__atomic_", "__sync_")


class ExpressionAnalyzer:
    """Its methods raise ValueError for what C would refuse. `function_name` is what `__func__` gives."""

    def __init__(self, symbols: SymbolTable, function_name: str = "") -> None:
        self.symbols = symbols
        self.function_name = function_name
        self._being_folded: set[Export] = set()

    @property
    def types(self) -> TypeResolver:
        return TypeResolver(self.symbols)

    def block(self, block: syntax.Block) -> Typed:
        raise ValueError("a block cannot stand here")

    def expression(self, node: syntax.Expression) -> Typed:
        match node:
            case syntax.Literal():
                return literal(node.tokens)
            case syntax.Name():
                return self.named(node.name)
            case syntax.Binary():
                return self._chain(node)
            case syntax.Unary():
                return self._unary(node.operator, self.expression(node.operand), node.is_postfix)
            case syntax.Cast():
                return self._cast(node)
            case syntax.Call():
                return self._call(node)
            case syntax.Member():
                record = self.expression(node.record)
                return operations.member(record, _record(record.type).member(node.name))
            case syntax.Conditional():
                return self._conditional(node)
            case syntax.Measure():
                return Constant(SIZE, self._measure(node))
            case syntax.OffsetOf():
                return self._offset(node)
            case syntax.Generic():
                return self._generic(node)
            case syntax.Block():
                return self.block(node)
            case syntax.Malformed():
                raise ValueError(node.problem)
        raise ValueError(f"expected a value, not {'a type' if isinstance(node, syntax.TypeName) else 'braces'}")

    def named(self, name: str) -> Typed:
        found = self.symbols.require(name)
        if isinstance(found, Enumerator):
            return Constant(found.type, found.value)
        if isinstance(found, Export):
            return Global(found, self._constant_in(found))
        if isinstance(found, Typed):
            return found
        if name in FUNCTION_NAMES:
            return text_of(self.function_name.encode())
        raise ValueError(f"{name!r} is not defined")

    def _constant_in(self, export: Export) -> Constant | None:
        """The value of a `static const` number, which counts as a constant."""
        is_fixed = export.const and export.is_static and isinstance(export.type, Number)
        if not is_fixed or export.initializer is None or isinstance(export.initializer, syntax.Braces):
            return None
        if export in self._being_folded:
            raise ValueError(f"{export.name!r} is defined by itself")
        outer, self.symbols = self.symbols, self.symbols.outermost
        self._being_folded.add(export)
        try:
            value = converted(self.expression(export.initializer), export.type)
        finally:
            self.symbols = outer
            self._being_folded.discard(export)
        return value if isinstance(value, Constant) else None

    def _chain(self, node: syntax.Binary) -> Typed:
        """`a | b | c ...` leans to the left, and may be too long to follow by recursion."""
        chain = [node]
        while isinstance(chain[-1].left, syntax.Binary):
            chain.append(chain[-1].left)
        result = self.expression(chain[-1].left)
        for link in reversed(chain):
            if link.operator in ("&&", "||"):
                right = self._branch(link.right, result, is_taken_if=link.operator == "&&")
                result = self.binary(link.operator, result, right or integer(0))
            else:
                result = self.binary(link.operator, result, self.expression(link.right))
        return result

    def _branch(self, node: syntax.Expression, condition: Typed, is_taken_if: bool) -> Typed | None:
        """None if it is never taken and has no type, as `p->x` in `p && p->x` when a macro's `p` is None."""
        try:
            return self.expression(node)
        except operations.UntypedNullError:
            if not is_never(condition, is_taken_if):
                raise
            return None

    def binary(self, symbol: str, left: Typed, right: Typed) -> Typed:
        if symbol == ",":
            return value_of(right) if isinstance(left, Constant) else Steps(left, value_of(right))
        if symbol == "&&":
            return choice(left, truth(right), integer(0))
        if symbol == "||":
            return choice(left, integer(1), truth(right))
        if symbol == "=":
            return operations.assigned(operations.assignable(left), right)
        if symbol in ASSIGNMENTS:
            return operations.updated(left, symbol[:-1], right)
        if symbol in ("==", "!="):
            return binary(symbol, operations.known(left), operations.known(right))
        return binary(symbol, left, right)

    def _unary(self, symbol: str, operand: Typed, is_postfix: bool) -> Typed:
        match symbol:
            case "+":
                return promoted(operand)
            case "-":
                return operations.negated(operand)
            case "~":
                return binary("^", promoted(operand), integer(-1))
            case "!":
                return self.binary("==", truth(operand), integer(0))
            case "&":
                return operations.address_of(operand)
            case "*":
                return operations.pointee(operand)
            case "++" | "--":
                return operations.updated(operand, symbol[0], integer(1), gives_old_value=is_postfix)
        raise ValueError("arithmetic on complex numbers is not supported")

    def _conditional(self, node: syntax.Conditional) -> Typed:
        condition = self.expression(node.condition)
        if node.yes:
            yes, no = self._branch(node.yes, condition, True), self._branch(node.no, condition, False)
            either = yes or no
            assert either, "a condition takes one of its branches"
            return choice(condition, yes or either, no or either)
        compute, value = operations.once(value_of(condition))
        chosen = choice(value, value, self.expression(node.no))
        return chosen if isinstance(value, Constant) else Steps(compute, chosen)

    def _cast(self, node: syntax.Cast) -> Typed:
        declared = self.types.type_of(node.type)
        if not isinstance(node.operand, syntax.Braces):
            return converted(self.expression(node.operand), declared.complete_type())
        variable = Variable(declared.complete_type(), declared.const)
        variable.is_literal = True
        return operations.place_after(initialization(variable, node.operand, self.expression), variable)

    def _measure(self, node: syntax.Measure) -> int:
        if isinstance(node.operand, syntax.TypeName):
            declared = self.types.type_of(node.operand)
            attributes = node.operand.specifiers.attributes + node.operand.declarator.attributes
            type, asked = declared.complete_type(), self.types.alignment_in(attributes) or own_alignment(declared)
        else:
            typed = self.expression(node.operand)
            if isinstance(typed, Argument) and typed.adapts:
                raise ValueError(f"it measures argument {typed.position + 1}, which has no C type")
            type, asked = typed.type, typed.alignment
        return operations.size_of(type) if node.is_size else asked or type.alignment

    def _offset(self, node: syntax.OffsetOf) -> Typed:
        type = self.types.type_of(node.type).complete_type()
        place = self._follow(Dereference(type, False, Constant(Pointer(type), 0)), node.path)
        if place.width:
            raise ValueError(f"{node.path[-1].name!r} is a bit-field of {type}, so it has no offset")
        return converted(place.address, SIZE)

    def placed(self, record: Record, path: list[syntax.Designator]) -> Placed:
        """The member that a path such as `a.b[2]` leads to."""
        place = self._follow(Dereference(record, False, Constant(Pointer(record), 0)), path)
        offset = converted(place.address, SIZE).as_integer()
        return Placed(Member("", place.type, place.width or None), 8 * offset + place.shift, place.is_swapped)

    def _follow(self, place: Dereference, path: list[syntax.Designator]) -> Dereference:
        for step in path:
            if step.first is None:
                place = operations.member(place, _record(place.type).member(step.name))
            elif isinstance(place.type, Array):
                first, is_swapped = converted(place.address, Pointer(place.type.element)), place.is_swapped
                place = Dereference(place.type.element, False, binary("+", first, self.expression(step.first)))
                place.is_swapped = is_swapped
            else:
                raise ValueError(f"{place.type} is not an array")
        return place

    def _generic(self, node: syntax.Generic) -> Typed:
        type = value_of(self.expression(node.control)).type
        fitting = (each for name, each in node.choices if name and operations.is_same_type(self._type(name), type))
        chosen = next(fitting, None) or next((each for name, each in node.choices if name is None), None)
        if chosen is None:
            raise ValueError(f"its _Generic has no choice for {type}")
        return self.expression(chosen)

    def _type(self, node: syntax.Expression) -> CType:
        if not isinstance(node, syntax.TypeName):
            raise ValueError("expected a type")
        return operations.computed_as(self.types.type_of(node).complete_type())

    # Calls

    def _call(self, node: syntax.Call) -> Typed:
        called = node.function
        if isinstance(called, syntax.Name) and called.name.startswith(_BUILTIN_PREFIXES):
            if self.symbols.find(called.name) is None:
                return self._builtin(called.name, node.arguments)
        return self._call_of(self.expression(called), node.arguments)

    def _call_of(self, called: Typed, written: list[syntax.Expression]) -> Typed:
        function = value_of(called)
        signature = function.type.target if isinstance(function.type, Pointer) else None
        if not isinstance(signature, Signature):
            raise ValueError(f"it calls a {function.type}, which is not a function")
        count, arguments = len(signature.parameters), list(map(self.expression, written))
        if len(arguments) < count or (len(arguments) > count and not signature.variadic):
            name = called.export.name if isinstance(called, Global) else "a function"
            raise ValueError(f"it gives {name} {plural(len(arguments), 'argument')} instead of {count}")
        fixed = (
            self.passed(argument, parameter.type)
            for argument, parameter in zip(arguments, signature.parameters, strict=False)
        )
        return Call(signature, function, [*fixed, *(self.passed(argument, None) for argument in arguments[count:])])

    def passed(self, argument: Typed, type: CType | None) -> Typed:
        """As the argument for a parameter of that type, or for `...`."""
        if type:
            return converted(argument, type)
        value = value_of(argument)
        if isinstance(value.type, Float) and value.type.size < DOUBLE.size:
            return converted(value, DOUBLE)
        return promoted(value) if isinstance(value.type, Integer) else value

    def _builtin(self, name: str, written: list[syntax.Expression]) -> Typed:
        if name == "__builtin_types_compatible_p" and len(written) == 2:
            return integer(int(operations.is_same_type(*map(self._type, written))))
        if name == "__builtin_FUNCTION":
            return value_of(self.named("__func__"))
        if name == "__builtin_strlen" and len(written) == 1:
            if isinstance(text := self.expression(written[0]), Text):
                return Constant(SIZE, [*text.codes, 0].index(0))
        if expand := expansion_of(name):
            try:
                return expand(*map(self.expression, written))
            except TypeError:
                raise ValueError(f"it gives {name} the wrong number of arguments") from None
        if isinstance(self.symbols.find(plain := name.removeprefix("__builtin_")), Export):
            return self._call_of(self.named(plain), written)
        return Refusal(INT, f"it uses {name}, which is not supported")


def is_never(condition: Typed, outcome: bool) -> bool:
    folded = truth(condition)
    return isinstance(folded, Constant) and bool(folded.value) != outcome


def expansion_of(name: str) -> Callable[..., Typed] | None:
    """Most constants need no builtin, so those are imported only here."""
    from pyrtmod.cabi.semantics.atomics import ATOMICS
    from pyrtmod.cabi.semantics.builtins import BUILTINS

    return ATOMICS.get(name) or BUILTINS.get(name.removeprefix("__builtin_"))


def is_builtin(name: str, symbols: SymbolTable) -> bool:
    """Whether it is one of the compiler's functions, and is supported."""
    if not name.startswith(_BUILTIN_PREFIXES):
        return False
    return name in _OF_THE_ANALYZER or bool(expansion_of(name) or symbols.find(name.removeprefix("__builtin_")))


def _record(type: CType) -> Record:
    if not isinstance(type, Record):
        raise ValueError(f"expected a structure or a union, not {type}")
    return type
