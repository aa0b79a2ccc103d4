"""From the syntax of statements to their typed tree, in which all control is labels and jumps."""

from __future__ import annotations

import itertools

from pyrtmod.cabi.definitions import BUILT_IN, SourceText
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.declarations import has
from pyrtmod.cabi.semantics.expressions import ExpressionAnalyzer, is_never
from pyrtmod.cabi.semantics.initializers import initialization
from pyrtmod.cabi.semantics.operations import (
    NOTHING,
    UntypedNullError,
    binary,
    converted,
    once,
    promoted,
    truth,
    value_of,
)
from pyrtmod.cabi.semantics.typed import Assign, Choice, Constant, Goto, Label, Refusal, Return, Steps, Typed, Variable
from pyrtmod.cabi.symbol_table import Export, Qualified, SymbolTable
from pyrtmod.cabi.types.base import VOID, CType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.cabi.parse.syntax import Attributes


class Analyzer(ExpressionAnalyzer):
    """Analyzes any C. `result` is the type that the function returns, and None outside of one."""

    def __init__(self, symbols: SymbolTable, function_name: str = "", result: CType | None = None) -> None:
        super().__init__(symbols, function_name)
        self._result = result
        self._labels: dict[str, Label] = {}  # with those of the innermost `break` and `continue`
        self._static_numbers = itertools.count()
        self._placed: set[str] = set()
        self._cases: list[tuple[syntax.Label, Label]] | None = None  # of the innermost switch

    def body(self, block: syntax.Block) -> Typed:
        """A block that no jump may leave."""
        typed = self.block(block)
        for name in self._labels.keys() - self._placed:
            raise ValueError(f"it jumps to {name}, a label outside of it")
        return typed

    def started(self, export: Export) -> tuple[Variable, Typed]:
        """A variable like one that the text defines, and what gives that its first value."""
        variable = Variable(export.type, export.const)
        variable.alignment = export.alignment
        return variable, initialization(
            variable, export.initializer, self.expression
        ) if export.initializer else NOTHING

    def block(self, block: syntax.Block) -> Typed:
        outer, self.symbols = self.symbols, SymbolTable(self.symbols)
        try:
            steps = list(map(self._statement, block.statements))
        finally:
            self.symbols = outer
        return Steps(*steps[:-1], value_of(steps[-1])) if steps else NOTHING

    def _statement(self, node: syntax.Statement) -> Typed:
        match node:
            case syntax.Expression():
                return self.expression(node)
            case syntax.Declaration():
                return self._declaration(node)
            case syntax.If():
                condition = self.expression(node.condition)
                return _if(condition, self._arm(node.yes, condition, True), self._arm(node.no, condition, False))
            case syntax.Loop():
                return self._loop(node)
            case syntax.Switch():
                return self._switch(node)
            case syntax.Label():
                return self._label(node)
            case syntax.Jump():
                if node.label in ("break", "continue") and node.label not in self._labels:
                    raise ValueError(f"its `{node.label}` is for a loop outside of it")
                return Goto(self._labels.setdefault(node.label, Label()))
            case syntax.Return():
                if self._result is None:
                    raise ValueError("it returns from the function that uses it")
                return Return(converted(self.expression(node.value), self._result) if node.value else NOTHING)
        return Refusal(VOID, "it has inline assembly")

    def _within(self, body: syntax.Statement, targets: dict[str, Label]) -> Typed:
        """The body of a loop or a switch, where `break` and `continue` have these targets."""
        outer = {name: self._labels[name] for name in targets if name in self._labels}
        self._labels.update(targets)
        typed = self._statement(body)
        for name in targets:
            del self._labels[name]
        self._labels.update(outer)
        return typed

    def _arm(self, node: syntax.Statement | None, condition: Typed, is_taken_if: bool) -> Typed:
        """One arm of an `if`. It is left out if it is never taken and needs the type of a macro's None."""
        try:
            return self._statement(node) if node else NOTHING
        except UntypedNullError:
            if not is_never(condition, is_taken_if):
                raise
            return NOTHING

    def _loop(self, node: syntax.Loop) -> Typed:
        top, onward, end = Label(), Label(), Label()
        body = self._within(node.body, {"break": end, "continue": onward})
        step = self.expression(node.step) if node.step else NOTHING
        condition = self.expression(node.condition or syntax.Literal("1"))
        if node.tests_first:
            return Steps(top, _if(condition, NOTHING, Goto(end)), body, onward, step, Goto(top), end)
        is_once = isinstance(condition, Constant) and not condition.value
        return Steps(top, body, onward, NOTHING if is_once else _if(condition, Goto(top), NOTHING), end)

    def _switch(self, node: syntax.Switch) -> Typed:
        compute, control = once(promoted(self.expression(node.control)))
        cases: list[tuple[syntax.Label, Label]] = []
        outer, self._cases, end = self._cases, cases, Label()
        body = self._within(node.body, {"break": end})
        self._cases, default, tests = outer, end, []
        for case, label in cases:
            if case.first is None:
                default = label
                continue
            first = converted(self.expression(case.first), control.type)
            test = binary("==", control, first)
            if case.last:
                last = converted(self.expression(case.last), control.type)
                test = self.binary("&&", binary(">=", control, first), binary("<=", control, last))
            tests.append(_if(test, Goto(label), NOTHING))
        return Steps(compute, *tests, Goto(default), body, end)

    def _label(self, node: syntax.Label) -> Typed:
        if node.name in ("case", "default"):
            if self._cases is None:
                raise ValueError(f"its `{node.name}` is for a switch outside of it")
            self._cases.append((node, Label()))
            return self._cases[-1][1]
        if node.name in self._placed:
            raise ValueError(f"it has two labels named {node.name}")
        self._placed.add(node.name)
        return self._labels.setdefault(node.name, Label())

    def _declaration(self, node: syntax.Declaration) -> Typed:
        if node.body:
            raise ValueError("it defines a function")
        types = self.types
        steps: list[Typed] = []
        is_inferred = node.specifiers.type == ["__auto_type"]
        base = Qualified(VOID) if is_inferred else types.specified(node.specifiers)
        for declarator in node.declarators:
            name, attributes = declarator.name, node.specifiers.attributes + declarator.attributes
            if is_inferred and declarator.initializer:
                value = value_of(self.expression(declarator.initializer))
                self.symbols.define(name, variable := Variable(value.type))
                steps.append(Assign(variable, value))
                continue
            declared = types.declared(base, declarator, attributes)
            if has(attributes, "typedef"):
                types.define_typedef(name, declared, attributes)
            elif has(attributes, "extern") or declared.type.is_function:
                known = self.symbols.outermost.find(name)
                own = types.export(name, declared, attributes, SourceText(BUILT_IN, 0, 0, name))
                self.symbols.define(name, known if isinstance(known, Export) else own)
            else:
                steps.append(self._variable(declarator, declared, attributes))
        return Steps(*steps, NOTHING)

    def _variable(self, declarator: syntax.Declarator, declared: Qualified, attributes: Attributes) -> Typed:
        variable = Variable(declared.complete_type(), declared.const)
        variable.alignment = self.types.alignment_in(attributes) or declared.alignment
        self.symbols.define(declarator.name, variable)
        if declared.problem:
            raise ValueError(f"{declarator.name} is an array of variable length")
        for name in ("cleanup", "asm", "thread", "Thread_local", "thread_local"):
            if has(attributes, name):
                return Refusal(VOID, f"its variable {declarator.name} is declared with {name}")
        start = initialization(variable, declarator.initializer, self.expression) if declarator.initializer else NOTHING
        if not has(attributes, "static"):
            return start
        variable.start, variable.number = start, next(self._static_numbers)
        return NOTHING


def _if(condition: Typed, yes: Typed, no: Typed) -> Typed:
    """Unlike `?:` it is not folded, since a jump may lead into either branch."""
    return Choice(VOID, truth(condition), yes, no)
