"""The grammar of statements, which completes the parser. Each rule stands above the method that reads it."""

from __future__ import annotations

from pyrtmod.cabi.lexer import is_name
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.declarations import DeclarationParser
from pyrtmod.cabi.parse.keywords import ASM, ASSERTIONS


class Parser(DeclarationParser):
    """Reads any C, from `tokens` whose macros are replaced. Its methods raise ParseError."""

    # block = "{" (label | statement)* "}"
    def block(self) -> syntax.Block:
        self.expect("{")
        outer, self.local_names = self.local_names, dict(self.local_names)
        statements: list[syntax.Statement] = []
        while not self.accept("}"):
            statements.append(self._label() or self._statement())
        self.local_names = outer
        return syntax.Block(statements)

    # label = (name | "default" | "case" conditional ("..." conditional)?) ":"
    def _label(self) -> syntax.Label | None:
        if self.accept("case"):
            label = syntax.Label("case", self.conditional(), self.conditional() if self.accept("...") else None)
        elif self.ahead(1) == ":" and is_name(self.token):
            label = syntax.Label(self.take())
        else:
            return None
        self.expect(":")
        return label

    # statement = label statement | block | selection | iteration | simple? ";"
    def _statement(self) -> syntax.Statement:
        with self:
            if label := self._label():
                return syntax.Block([label, self._statement()])
            if self.token == "{":
                return self.block()
            if self.token in ("if", "switch"):
                return self._selection()
            if self.token in ("while", "do", "for"):
                return self._iteration()
            statement = self._simple()
            self.expect(";")
            return statement

    # selection = "if" condition statement ("else" statement)? | "switch" condition statement
    def _selection(self) -> syntax.Statement:
        if self.take() == "switch":
            return syntax.Switch(self._condition(), self._statement())
        return syntax.If(self._condition(), self._statement(), self._statement() if self.accept("else") else None)

    # iteration = "while" condition statement | "do" statement "while" condition ";"
    #           | "for" "(" simple? ";" expression? ";" expression? ")" statement
    def _iteration(self) -> syntax.Statement:
        keyword = self.take()
        if keyword == "while":
            return syntax.Loop(self._condition(), self._statement())
        if keyword == "do":
            body = self._statement()
            self.expect("while")
            loop = syntax.Loop(self._condition(), body, tests_first=False)
            self.expect(";")
            return loop
        self.expect("(")
        outer, self.local_names = self.local_names, dict(self.local_names)
        start = self._simple()
        self.expect(";")
        condition = None if self.token == ";" else self.expression()
        self.expect(";")
        step = None if self.token == ")" else self.expression()
        self.expect(")")
        loop = syntax.Loop(condition, self._statement(), step)
        self.local_names = outer
        return syntax.Block([start, loop])

    # condition = "(" expression ")"
    def _condition(self) -> syntax.Expression:
        self.expect("(")
        condition = self.expression()
        self.expect(")")
        return condition

    # simple = "break" | "continue" | "goto" name | "return" expression? | asm | declaration | expression
    def _simple(self) -> syntax.Statement:
        while self.accept("__extension__"):
            pass
        token = self.token
        if token in ("break", "continue"):
            return syntax.Jump(self.take())
        if self.accept("goto"):
            return syntax.Jump(self.name("a label"))
        if self.accept("return"):
            return syntax.Return(None if self.token == ";" else self.expression())
        if token in ASM or token in ASSERTIONS:
            self.until(";")
            return syntax.Assembly() if token in ASM else syntax.Block([])
        start = self.position
        self.attributes()
        if self.token == ";":  # nothing, or an attribute such as fallthrough
            return syntax.Block([])
        is_unknown_type = is_name(self.token) and is_name(self.ahead(1)) and self.token != "sizeof"
        is_declaration = self.position > start or is_unknown_type or self.starts_type()
        self.move_to(start)
        return self.declaration() if is_declaration else self.expression()
