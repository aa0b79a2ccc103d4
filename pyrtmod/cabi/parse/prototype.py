"""Parse a C prototype as pasted from a header or a manual page."""

from __future__ import annotations

import re

from pyrtmod.cabi.types import (
    VOID,
    Array,
    CType,
    Enum,
    Integer,
    Parameter,
    Pointer,
    Record,
    Signature,
    decayed,
    pointer_to,
)
from pyrtmod.cabi.types.base import has_c_type
from pyrtmod.errors import did_you_mean, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, NoReturn

    from pyrtmod.cabi.scope import Scope

    Qualified = tuple[CType, bool]  # a type, and whether it is const

MAX_LENGTH = 1 << 16
MAX_NESTING = 32
MAX_PARAMETERS = 127

_COMMENT = re.compile(
    r'("[^"\n]*")|/\*.*?(?:\*/|\Z)|//[^\n]*|^[ \t]*#[^\n]*', re.DOTALL | re.MULTILINE
)
_SPACE = re.compile(r"\\[ \t\r]*\n|[^\S\n]|[\ufeff\u200b\u2060]")
_SIZED_WORDS = {"__int8": "char", "__int16": "short", "__int32": "int", "__int64": "long long"}
_TOKEN = re.compile(r'[A-Za-z_]\w*|\d\w*|\.\.\.|"[^"\n]*"|\S', re.ASCII)
_EXPORT_MACRO = re.compile(r"[A-Z0-9_]*(API|EXPORT|EXTERN|DLL|PUBLIC)(_FUNC|_DECL)?")
_BASIC_WORDS = ("signed", "unsigned", "short", "long", "int", "char", "float", "double", "void")
_IGNORED = {
    "extern", '"C"', "static",
    "inline", "register", "volatile", "restrict", "__restrict", "__restrict__",
    "_Noreturn", "noreturn", "_Nullable", "_Nonnull", "_Null_unspecified", "__cdecl", "noexcept",
    "__extension__", "__THROW", "__THROWNL", "__wur", "__attribute_pure__", "__attribute_const__",
    "__attribute_malloc__", "__attribute_warn_unused_result__", "__attr_dealloc_fclose",
    "__attr_dealloc_free",
}  # fmt: skip
_IGNORED_WITH_ARGUMENTS = {
    "__attribute__", "__declspec", "__nonnull", "__attr_access", "__attribute_alloc_size__",
    "__attr_dealloc",
}  # fmt: skip
_UNSUPPORTED = {
    "...": "variadic functions are not supported",
    "va_list": "va_list is not supported",
    "_Complex": "complex numbers are not supported",
    "complex": "complex numbers are not supported",
    "__int128": "128-bit integers are not supported",
    "&": "C++ references are not supported",
    "typedef": "define typedefs through types=",
    "{": "bodies are not supported; give a struct as a ctypes.Structure in types=",
}


class GivenTypes:
    """One declaration's `types=`, noting the entries that it uses, which are all it must keep."""

    def __init__(self, entries: Mapping[str, Any] | None) -> None:
        if entries is not None and not hasattr(entries, "items"):
            raise TypeError(f"types must map names to types, not be {type(entries).__name__}")
        self._entries = entries or {}
        self.used: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        if name in self._entries:
            self.used[name] = self._entries[name]
        return name in self.used

    def get(self, name: str) -> Any:
        return self.used[name] if name in self else None


def parse_prototype(text: str, scope: Scope, types: GivenTypes) -> tuple[str, Signature]:
    """A function's name and type. ValueError points at the token that is wrong."""
    if not isinstance(text, str):
        raise TypeError(f"a prototype must be a str, not {type(text).__name__}")
    parser = _Parser(text, scope, types, 0)
    name, declared, _ = parser.declaration()
    if not isinstance(declared, Signature) or not name:
        parser.fail("expected a function with its result type and name, as in 'double cos(double)'")
    parser.accept(";")
    parser.expect_end()
    return name, declared


def split_prototypes(text: str) -> list[str]:
    return [part.strip() for part in _blanked(text).split(";") if part.strip()]


def _blanked(text: str) -> str:
    """With plain spaces for comments, continued lines and the spaces of web pages."""
    spaced = _SPACE.sub(lambda space: " " * len(space[0]), text)
    return _COMMENT.sub(lambda found: found[1] or " " * len(found[0]), spaced)


class _Parser:
    def __init__(self, text: str, scope: Scope, types: GivenTypes, depth: int) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a prototype may have {MAX_LENGTH} characters, not {len(text)}")
        self.text, self.scope, self.types, self.depth = text, scope, types, depth
        self.position = 0
        self.bounds: list[list[str]] = []  # what is in the brackets of the current parameter
        blanked = _blanked(text)
        self.tokens = [(match[0], match.start()) for match in _TOKEN.finditer(blanked)]
        self.tokens.append(("", len(blanked.rstrip())))

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        token, offset = self.tokens[self.position if position is None else position]
        start = max(self.text.rfind("\n", 0, offset) + 1, offset - 80)
        before, after = (
            printable(part.replace("\t", " ").rstrip("\r"))
            for part in (
                self.text[start:offset],
                self.text[offset : offset + 80].partition("\n")[0],
            )
        )
        marker = " " * len(before) + "^" * min(len(token) or 1, 80)
        raise ValueError(f"{_UNSUPPORTED.get(token, message)}\n  {before}{after}\n  {marker}")

    def ahead(self, distance: int) -> str:
        return self.tokens[min(self.position + distance, len(self.tokens) - 1)][0]

    def peek(self) -> str:
        """The next token that matters, past attributes and macros that stand for nothing."""
        while True:
            token = self.ahead(0)
            if token in _IGNORED or self.types.get(token) == "":
                self.position += 1
            elif token in _IGNORED_WITH_ARGUMENTS and self.ahead(1) == "(":
                self.position += 1
                self.skip_group("(", ")")
            elif token == "[" == self.ahead(1):
                self.skip_group("[", "]")
            elif self.is_export_macro(token):
                self.position += 1
            else:
                return token

    def is_export_macro(self, token: str) -> bool:
        known = token in self.types or len(token) > 64
        return not known and self.ahead(1).isidentifier() and bool(_EXPORT_MACRO.fullmatch(token))

    def skip_group(self, opener: str, closer: str) -> list[str]:
        start, depth = self.position, 0
        while self.position == start or depth:
            if not self.ahead(0):
                self.fail(f"this {opener!r} is never closed", start)
            depth += (self.ahead(0) == opener) - (self.ahead(0) == closer)
            self.position += 1
        return [token for token, _ in self.tokens[start + 1 : self.position - 1]]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect_end(self) -> None:
        if self.peek():
            self.fail("unexpected text; declare one function at a time")

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(f"types nest more than {MAX_NESTING} deep, or one is defined by itself")

    def declaration(self) -> tuple[str, CType, bool]:
        start, depth = self.position, self.depth
        base = self.base_type()
        name, derive = self.declarator()
        self.depth = depth
        declared, const = derive(*base)
        if isinstance(declared, Signature):
            self.require_passable(declared.result.type, start)
        return name, declared, const

    def require_passable(self, type: CType, position: int) -> None:
        if reason := type.why_not_passable():
            self.fail(reason, position)

    def base_type(self) -> Qualified:
        words: list[str] = []
        named: Qualified | None = None
        const, start = False, self.position
        while True:
            token = self.peek()
            if token == "const":
                const = True
            elif token in _BASIC_WORDS and named is None:
                words.append(token)
            elif token in _SIZED_WORDS and named is None and token not in self.types:
                words += _SIZED_WORDS[token].split()
            elif token in _UNSUPPORTED and token not in self.types:
                self.fail("")
            elif words or named:
                break
            elif token in ("struct", "union", "enum"):
                self.position += 1
                named = self.tagged_type(token)
            else:
                named = self.named_type(token)
            self.position += 1
        if named:
            return named[0], const or named[1]
        base = self.scope.find_type(_canonical(words))
        if base is None:
            self.fail(f"{' '.join(words)!r} is not a C type", start)
        return base, const

    def tagged_type(self, keyword: str) -> Qualified:
        tag = self.peek()
        if not tag.isidentifier():
            self.fail(f"expected a name after {keyword!r}")
        spelling = f"{keyword} {tag}"
        if spelling in self.types:
            return self.named_type(spelling)
        if isinstance(self.types.get(tag), type):
            return self.named_type(tag)
        if keyword == "enum":
            return Enum(spelling), False
        known = self.scope.find_type(tag)
        return known if isinstance(known, Record) else Record(spelling), False

    def named_type(self, name: str) -> Qualified:
        if name not in self.types:
            if known := self.scope.find_type(name):
                return known, False
            if not name.isidentifier():
                self.fail("expected a type")
            if self.ahead(1) == "(" and self.position == 0:
                self.fail("expected the result type before the name, as in 'double cos(double)'")
            example = f"struct {name}" if self.ahead(1) == "*" else "<its C type>"
            # A near miss among typedefs is usually another type, of another width.
            typo = did_you_mean(name, _BASIC_WORDS) if name.islower() and "_" not in name else ""
            self.fail(
                f"unknown type {name!r}; define it, as in types={{{name!r}: {example!r}}}{typo}"
            )
        definition = self.types.get(name)
        if isinstance(definition, str):
            parser = _Parser(definition, self.scope, self.types, self.depth)
            parser.deeper()
            defined = parser.declaration()[1:]
            parser.expect_end()
            return defined
        from pyrtmod.cabi.from_ctypes import from_ctypes

        if not has_c_type(definition):
            raise TypeError(f"types[{name!r}] must be C text or a ctypes type, not {definition!r}")
        return from_ctypes(definition), False

    def declarator(self) -> tuple[str, Callable[[CType, bool], Qualified]]:
        """The declared name, and how its type follows from the base type."""
        stars, name, inner = [], "", None
        while self.accept("*"):
            self.deeper()
            stars.append(self.accept("const"))
        if self.peek() == "(" and self.opens_declarator():
            self.position += 1
            self.deeper()
            name, inner = self.declarator()
            if not self.accept(")"):
                self.fail("expected ')'")
        elif self.peek().isidentifier():
            name = self.peek()
            self.position += 1
        suffixes: list[int | list[Parameter]] = []
        while self.peek() in ("(", "["):
            self.deeper()
            suffixes.append(self.parameters() if self.accept("(") else self.array_length())

        def derive(type: CType, const: bool) -> Qualified:
            for is_const_pointer in stars:
                type, const = pointer_to(type, const), is_const_pointer
            for suffix in reversed(suffixes):
                if isinstance(suffix, list):
                    type, const = (
                        Signature(Parameter(decayed(type, const), "", const), suffix),
                        False,
                    )
                else:
                    type = Array(type, suffix)
            return inner(type, const) if inner else (type, const)

        return name, derive

    def opens_declarator(self) -> bool:
        first = self.ahead(1)
        is_type = self.scope.find_type(first) or first in self.types or first in _BASIC_WORDS
        wraps_name = first.isidentifier() and not is_type and self.ahead(2) + self.ahead(3) == ")("
        return first in ("*", "__cdecl") or wraps_name

    def array_length(self) -> int:
        inside = [token for token in self.skip_group("[", "]") if token not in _IGNORED]
        self.bounds.append([token for token in inside if token not in (".", "const")])
        is_number = len(inside) == 1 and re.fullmatch(r"[1-9][0-9]{0,17}", inside[0])
        return int(inside[0]) if is_number else 0

    def parameters(self) -> list[Parameter]:
        parameters: list[Parameter] = []
        bounds: list[list[list[str]]] = []
        announced: dict[str, int] = {}
        if self.accept(")"):
            return parameters
        while True:
            self.peek()
            start, outer, self.bounds = self.position, self.bounds, []
            name, type, const = self.declaration()
            bounds.append(self.bounds if isinstance(type, Array) else [])
            self.bounds = outer
            if type is VOID:
                if parameters or name or not self.accept(")"):
                    self.fail("'void' must be the only parameter, and have no name", start)
                return parameters
            type = pointer_to(type) if isinstance(type, Signature) else decayed(type, const)
            self.require_passable(type, start)
            parameters.append(Parameter(type, name, const))
            if len(parameters) > MAX_PARAMETERS:
                self.fail(f"a function may have {MAX_PARAMETERS} parameters", start)
            if self.accept(")"):
                for name in announced.keys() - {p.name for p in parameters if p.name}:
                    self.fail("expected ',' between parameters", announced[name])
                _count(parameters, bounds)
                return parameters
            if self.accept(";"):  # manual pages declare array sizes ahead of the real parameters
                announced.update((p.name, self.position - 1) for p in parameters)
                parameters, bounds = [], []
            elif not self.accept(","):
                self.fail("expected ',' or ')'")


def _count(parameters: list[Parameter], bounds: list[list[list[str]]]) -> None:
    """Note the arrays whose bounds are products of other parameters, as in `[.size * .n]`."""
    integers = {p.name: i for i, p in enumerate(parameters) if isinstance(p.type, Integer)}
    for parameter, dimensions in zip(parameters, bounds, strict=True):
        factors = [name for bound in dimensions for name in "".join(bound).split("*")]
        names = [name for name in factors if not name.isdigit()]
        if isinstance(parameter.type, Pointer) and all(name and name in integers for name in names):
            parameter.counted_by = tuple(integers[name] for name in names)


def _canonical(words: list[str]) -> str:
    """One spelling for each basic type: "long unsigned int" is "unsigned long"."""
    signs = [word for word in words if word in ("signed", "unsigned")]
    rest = sorted((word for word in words if word not in signs), key=_BASIC_WORDS.index)
    if rest[-1:] == ["int"] and rest[0] in ("short", "long"):
        rest.pop()
    name = " ".join(rest) or "int"
    is_integer = name in ("short", "int", "long", "long long")
    return name if signs == ["signed"] and is_integer else " ".join([*signs, name])
