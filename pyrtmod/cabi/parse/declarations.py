"""The grammar of declarations and attributes. Each rule stands above the method that reads it."""

from __future__ import annotations

from pyrtmod.cabi.lexer import is_name
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.parse.expressions import ExpressionParser
from pyrtmod.cabi.parse.keywords import (
    ASSERTIONS,
    ATTRIBUTES,
    COMMON_WORDS,
    QUALIFIERS,
    SPECIFIERS,
    STATEMENTS,
    TAGS,
    TYPEOF,
    WORDS,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pyrtmod.cabi.parse.syntax import Attributes

    Steps = list[syntax.PointerTo | syntax.ArrayOf | syntax.FunctionOf]

MAX_PARAMETERS = 127
_ATTRIBUTE_SYNONYMS = dict.fromkeys(("align", "Alignas", "alignas"), "aligned")
_STARTS_ATTRIBUTE = QUALIFIERS | ATTRIBUTES | {"["}


class DeclarationParser(ExpressionParser):
    """Any name is taken for a type where only a type can stand. `unknown_types` has the positions of
    those that are none, and `tagged` has every structure, union and enumeration that was read.
    """

    def __init__(self, tokens: Sequence[str], is_type: Callable[[str], bool]) -> None:
        super().__init__(tokens, is_type)
        self.unknown_types: list[int] = []
        self.tagged: list[syntax.Tagged] = []

    # declaration = specifiers (declarator ("=" initializer)? ","?)* | specifiers declarator body
    def declaration(self) -> syntax.Declaration:
        """It stops before the semicolon."""
        declaration = syntax.Declaration(self._specifiers(), [])
        while self.token not in ("", ";"):
            declarator = self._declarator()
            if not declarator.name:
                self.fail(f"expected a name, not {self.token!r}")
            declaration.declarators.append(declarator)
            self.local_names[declarator.name] = has(declaration.specifiers.attributes, "typedef")
            if self.accept("="):
                declarator.initializer = self.tolerantly(self.initializer, ",", ";", "")
            if self.token == "{" and declarator.steps and isinstance(declarator.steps[-1], syntax.FunctionOf):
                declaration.body = ["{", *self.group(), "}"]
                break
            if not self.accept(",") and self.token not in ("", ";"):
                self.fail(f"unexpected {self.token!r} after {declarator.name!r}")
        return declaration

    # type-name = specifiers declarator
    def type_name(self) -> syntax.TypeName:
        with self:
            return syntax.TypeName(self._specifiers(), self._declarator())

    # specifiers = attributes (word+ | tagged | "typeof" "(" (type-name | expression) ")" | name) attributes
    def _specifiers(self) -> syntax.Specifiers:
        position, attributes = self.position, self.attributes()
        words: list[str] = []
        while self._is_word(words):
            words.append(self.take())
            attributes += self.attributes()
        if words:
            return syntax.Specifiers(words, attributes, position)
        type: str | syntax.Tagged | syntax.Expression
        if self.token in TAGS:
            with self:
                type = self._tagged()
        elif self.token in TYPEOF and self.ahead(1) == "(":
            if self.take() == "_Atomic":
                attributes.append(("Atomic", []))
            self.take()
            type = self.type_or_expression()
            self.expect(")")
        else:
            if not is_name(self.token) or self.token in STATEMENTS:
                self.fail("expected a type")
            if not self.is_type(self.token):
                self.unknown_types.append(self.position)
            type = self.take()
        return syntax.Specifiers(type, attributes + self.attributes(), position)

    def _is_word(self, earlier: list[str]) -> bool:
        """A typedef may stand in for a keyword that only some compilers have, such as _Float32."""
        token = self.token
        if token in COMMON_WORDS or token not in WORDS:
            return token in WORDS
        is_being_declared = token.startswith("_Float") and earlier not in ([], ["_Complex"])
        return not is_being_declared and (bool(earlier) or not self.is_type(token))

    # tagged = ("struct" | "union") attributes name? ("{" members "}" attributes)?
    #        | "enum" attributes name? (":" specifiers)? ("{" enumerators "}" attributes)?
    def _tagged(self) -> syntax.Tagged:
        keyword, attributes, position = self.take(), self.attributes(), self.position
        tagged = syntax.Tagged(keyword, self.take() if is_name(self.token) else "", attributes, position)
        self.tagged.append(tagged)
        if keyword == "enum" and self.token == ":" and self.starts_type(1):
            self.take()
            tagged.underlying = self._specifiers()
        if not self.accept("{"):
            if not tagged.name:
                self.fail(f"expected a name after {keyword!r}")
            return tagged
        if keyword == "enum":
            tagged.enumerators = self._enumerators()
        else:
            tagged.members = self._members()
        while self.token.startswith("__attribute"):  # these belong to the type, and qualifiers here do not
            self.take()
            attributes += _listed(self.group()[1:-1])
        return tagged

    # enumerators = (name attributes ("=" conditional)? ","?)*
    def _enumerators(self) -> list[tuple[str, syntax.Expression | None]]:
        enumerators = []
        while not self.accept("}"):
            name = self.name("an enumerator")
            self.attributes()
            enumerators.append((name, self.tolerantly(self.conditional, ",", "}") if self.accept("=") else None))
            if self.token != "}":
                self.expect(",")
        return enumerators

    # members = (specifiers (declarator (":" conditional attributes)? ","?)* ";")*
    def _members(self) -> list[syntax.Declaration]:
        members = []
        while not self.accept("}"):
            if self.token in ASSERTIONS:
                self.until(";")
            if self.accept(";"):
                continue
            member = syntax.Declaration(self._specifiers(), [])
            while not member.declarators or self.accept(","):
                declarator = self._declarator()
                if self.accept(":"):
                    declarator.bits = self.conditional()
                    declarator.attributes += self.attributes()
                member.declarators.append(declarator)
            members.append(member)
            if self.token != "}":
                self.expect(";")
        return members

    def _declarator(self) -> syntax.Declarator:
        attributes: Attributes = []
        name, steps = self._steps(attributes)
        return syntax.Declarator(name, steps, attributes)

    # declarator = attributes ("*" attributes declarator | ("(" declarator ")" | name)? suffixes)
    def _steps(self, attributes: Attributes) -> tuple[str, Steps]:
        """Adds to `attributes` those that it meets, but for a pointer's qualifiers."""
        name = ""
        steps: Steps = []
        attributes += self.attributes()
        if self.accept("*"):
            pointer = syntax.PointerTo(self.attributes())
            attributes += (each for each in pointer.attributes if each[0] not in ("const", "Atomic"))
            with self:
                name, steps = self._steps(attributes)
            return name, [pointer, *steps]
        if self.token == "(" and self._opens_declarator():
            self.take()
            with self:
                name, steps = self._steps(attributes)
            self.expect(")")
        elif is_name(self.token) and self.token not in COMMON_WORDS:
            name = self.take()
        return name, self._suffixes(attributes) + steps

    def _opens_declarator(self) -> bool:
        """Whether the parenthesis that is next holds a name, and not parameters."""
        start = self.position
        self.take()
        self.attributes()
        token, following = self.token, self.ahead(1)
        self.move_to(start)
        is_new_name = is_name(token) and token not in SPECIFIERS and not self.is_type(token)
        return token in ("*", "(") or (is_new_name and following in (")", "(", "["))

    # suffixes = attributes (("(" parameters ")" | "[" attributes assignment? "]") suffixes)?
    def _suffixes(self, attributes: Attributes) -> Steps:
        attributes += self.attributes()
        if self.token not in ("(", "["):
            return []
        with self:
            step = self._parameters() if self.take() == "(" else self._length()
            return [*self._suffixes(attributes), step]

    def _length(self) -> syntax.ArrayOf:
        self.attributes()
        outer, self.in_brackets = self.in_brackets, True
        length = None if self.token == "]" else self.tolerantly(self.assignment, "]")
        self.in_brackets = outer
        self.expect("]")
        return syntax.ArrayOf(length)

    # parameters = "void" | (type-name ";")* (type-name ","?)* "..."?
    def _parameters(self) -> syntax.FunctionOf:
        function = syntax.FunctionOf([], False, self.token != ")", self.position - 1)
        ahead: list[syntax.TypeName] = []  # GNU C and manual pages declare sizes early, before a ';'
        while not self.accept(")"):
            if function.parameters and self.accept(";"):
                ahead, function.parameters, semicolon = ahead + function.parameters, [], self.position - 1
            elif function.is_variadic or (function.parameters and not self.accept(",")):
                self.fail("expected ')'" if function.is_variadic else "expected ',' or ')'")
            function.is_variadic = self.accept("...")
            if not function.is_variadic:
                if len(function.parameters) == MAX_PARAMETERS:
                    self.fail(f"a function may have {MAX_PARAMETERS} parameters")
                function.parameters.append(syntax.TypeName(self._specifiers(), self._declarator()))
        for early in ahead:
            name = early.declarator.name
            if not name or all(name != parameter.declarator.name for parameter in function.parameters):
                self.fail("expected ',' between parameters", semicolon)
        return function

    # attributes = (qualifier | "__attribute__" "((" list "))" | "[[" list "]]" | "__declspec" "(" list ")"
    #               | ("_Alignas" | "asm") "(" tokens ")")*
    def attributes(self) -> Attributes:
        found: Attributes = []
        while (token := self.token) in _STARTS_ATTRIBUTE:
            following = self.ahead(1)
            if token in QUALIFIERS and (token, following) != ("_Atomic", "("):
                found.append((self.take().strip("_"), []))
            elif token == following == "[":
                found += _listed([word for word in self.group()[1:-1] if word.strip("_") not in ("gnu", "clang", ":")])
            elif token not in ATTRIBUTES or following != "(":
                break
            elif self.take().startswith("__attribute"):
                found += _listed(self.group()[1:-1])
            else:
                found += _listed(self.group() if token == "__declspec" else [token, "(", *self.group(), ")"])
        return found


# list = (name ("(" tokens ")")? ","?)*
def _listed(tokens: Sequence[str]) -> Attributes:
    cursor, found = Cursor(tokens), []
    while cursor.token:
        name = cursor.take().strip("_")
        arguments = Cursor(cursor.group()).separated() if cursor.token == "(" else []
        # GCC's attribute `const` says that a function is pure, and is no qualifier.
        if name not in (",", "const"):
            found.append((_ATTRIBUTE_SYNONYMS.get(name, name), arguments))
    return found


def has(attributes: Attributes, name: str) -> bool:
    return any(own == name for own, _ in attributes) if attributes else False


def arguments_of(attributes: Attributes, name: str) -> list[list[Sequence[str]]]:
    """Those of each attribute of that name."""
    return [arguments for own, arguments in attributes if own == name]


def without_attributes(tokens: Sequence[str]) -> list[str]:
    cursor, kept = Cursor(tokens), []
    while cursor.token:
        if cursor.token in ATTRIBUTES and cursor.ahead(1) == "(":
            cursor.take()
            cursor.group()
        else:
            kept.append(cursor.take())
    return kept
