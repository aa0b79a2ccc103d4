"""The C names that a module knows. Each declaration is parsed when one of its names is first used."""

from __future__ import annotations

from _weakref import ref

from pyrtmod.cabi.definitions import Definitions, SourceText
from pyrtmod.cabi.lexer import tokenize
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.declarations import has
from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.semantics.declarations import TypeResolver
from pyrtmod.cabi.symbol_table import KNOWN_TYPES, Export, SymbolTable, Unusable
from pyrtmod.cabi.types.base import CType, Unsupported
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.machine import IS_APPLE
from pyrtmod.cabi.types.pointers import Array
from pyrtmod.cabi.types.records import Placed, Record, layout_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

    from pyrtmod.cabi.parse.syntax import Attributes
    from pyrtmod.cabi.semantics.typed import Typed
    from pyrtmod.cabi.types.records import Layout
    from pyrtmod.dso.library import LibraryHandle

RENAME = "redefine_extname"  # a source holds this pragma as `redefine_extname old new`


class Scope(SymbolTable):
    """The outermost symbol table. `entities` has what has been read of the `definitions` so far."""

    def __init__(self, definitions: Definitions | None = None, library_handle: LibraryHandle | None = None) -> None:
        super().__init__()
        # Weak, since types refer to each other and would keep the library until a collection.
        self._library_handle = ref(library_handle) if library_handle else lambda: None
        self.definitions = definitions or Definitions()
        self._being_read: set[int] = set()

    def library_handle(self) -> LibraryHandle | None:
        return self._library_handle()

    def adopt(self, definitions: Definitions) -> None:
        """Go on with these, which extend the present ones. Types keep their identity."""
        with layout_lock.held():
            old, self.definitions = self.definitions.index, definitions
            for key, entity in list(self.entities.items()):
                # A function is read anew, since a type that it lacked may be defined now.
                if old[key] != definitions.index.get(key) or _may_be_function(entity):
                    del self.entities[key]

    def find(self, key: str) -> Any:
        if key not in self.definitions.index:
            return None
        with layout_lock.held():  # parsing may need a layout, and a layout parsing
            if key not in self.entities:
                for needed in self._unread_behind(key):
                    self._read(needed)
            return self.entities.get(key)

    def is_type(self, name: str) -> bool:
        return f"typedef {name}" in self.definitions.index or name in KNOWN_TYPES

    def new_record(self, spelling: str, lay_out: Callable[[], Layout | None]) -> Record:
        return Record(spelling, lay_out, self)

    def symbol_of_label(self, label: str) -> str:
        prefix = self.definitions.macros.get("__USER_LABEL_PREFIX__") if label.startswith("_") else None
        return label.removeprefix(prefix.definition.strip() if prefix else "_" * IS_APPLE)

    def analyze(self, expression: syntax.Expression, within: SymbolTable) -> Typed:
        from pyrtmod.cabi.semantics.statements import Analyzer  # which most prototypes never need

        return Analyzer(within).expression(expression)

    def expanded(self, tokens: list[str]) -> list[str]:
        """With the macros replaced. Raises ValueError."""
        if not any(token in self.definitions.macros for token in tokens):
            return tokens
        from pyrtmod.cabi.macros import expand

        return expand(tokens, self.definitions.macros)

    def real_name(self, name: str) -> str:
        """After `#define mpz_init __gmpz_init`, the second name for the first."""
        words = [word for word in self.expanded([name]) if word not in ("(", ")")]
        return words[0] if len(words) == 1 and words[0] in self.definitions.index else name

    def symbol_for(self, name: str) -> str:
        """What the library exports it as, which `__asm__("name")` changes."""
        found = self.find(name)
        return found.symbol if isinstance(found, Export) else name

    def defined_by_text(self, name: str, exports: Container[str]) -> Export | None:
        """A function or a variable that must be translated, since a library with those `exports` lacks it."""
        found = self.find(name)
        return found if isinstance(found, Export) and found.is_only_in_text(exports) else None

    def knows_tag(self, spelling: str) -> bool:
        return spelling in self.definitions.index

    def declares_function(self, name: str) -> bool:
        """A declaration that cannot be used counts, so that asking for it gives the reason."""
        return _may_be_function(self.find(name))

    def function(self, name: str) -> tuple[str, Signature, str]:
        """The symbol, type and text of one that it declares. Raises Unusable if it is no use."""
        found = self.require(name)
        if reason := found.type.why_not_callable():
            raise Unusable(f"{found.source.where}: {name}() cannot be called: {reason}")
        return found.symbol, found.type, found.source.shown

    def comment_on(self, record: Record) -> str:
        """What its header says above its typedef, or else above its body."""
        from pyrtmod.cabi.comments import comment_above

        sources = filter(None, map(self.definitions.source_of, (f"typedef {record.short_name}", record.tag)))
        return next(filter(None, (comment_above(source.file, source.line) for source in sources)), "")

    def member_alias(self, record: Record, name: str) -> Placed | None:
        """What a macro such as `st_mtime`, for `st_mtim.tv_sec`, names inside `record`."""
        if name not in self.definitions.macros:
            return None
        from pyrtmod.cabi.semantics.expressions import ExpressionAnalyzer

        try:
            parser = Parser(self.expanded([name]), self.is_type)
            placed = ExpressionAnalyzer(self).placed(record, parser.member_path())
            parser.expect("")
            placed.member.name = name
            size = 1 if placed.member.bits else placed.member.type.size
            return placed if placed.offset + size <= record.size else None
        except ValueError:
            return None

    def _unread_behind(self, key: str) -> list[str]:
        """`key` and the earlier names that it uses, in order, so that reading never recurses."""
        index, found = self.definitions.index, {key}
        pending = [key]
        for user in pending:
            source = self.definitions.source_of(user)
            text = source.text if source else ""
            # A function's body is not read along with it.
            for word in set((text.partition(") {")[0] if " " not in user and text.endswith("}") else text).split(" ")):
                for used in (word, f"typedef {word}", f"enum {word}"):
                    is_earlier = used in index and index[used] < index[user]
                    if is_earlier and used not in self.entities and used not in found:
                        found.add(used)
                        pending.append(used)
        return sorted(found, key=index.__getitem__)

    def _read(self, key: str) -> None:
        source, position = self.definitions.source_of(key), self.definitions.index[key]
        if source is None or key in self.entities or position in self._being_read:
            return
        self._being_read.add(position)
        try:
            SourceReader(self, source, position).read()
        except (ValueError, RecursionError) as error:
            self.entities.setdefault(key, Unusable(f"{source.where}: {error}"))
        finally:
            self._being_read.discard(position)


class SourceReader(SymbolTable):
    """Reads one source. Of the names that this defines, the scope gets those that its index has at `position`."""

    def __init__(self, scope: Scope, source: SourceText, position: int) -> None:
        super().__init__(scope)
        self._scope = scope
        self._source = source
        self._position = position
        self._types = TypeResolver(self, source)
        self._attributes: dict[str, Attributes] = {}  # of each function and variable so far
        self._symbols: dict[str, str] = {}  # that pragmas gave

    def define(self, key: str, entity: object) -> None:
        self.entities[key] = entity
        if self._scope.definitions.index.get(key) == self._position:
            if isinstance(entity, Export) or key not in self._scope.entities:
                self._scope.entities[key] = entity

    def tag(self, spelling: str) -> CType:
        return self._scope.tag(spelling)

    def read(self) -> None:
        """Raises ValueError if the last of its declarations is wrong."""
        parser = Parser(tokenize(self._source.text), self._scope.is_type)
        while parser.token:
            start = parser.position
            try:
                self._read_next(parser)
            except ValueError:
                parser.move_to(start)
                parser.until(";")
                if not parser.token:
                    raise
            parser.accept(";")

    def _read_next(self, parser: Parser) -> None:
        if parser.accept(RENAME):
            name, symbol = parser.take(), parser.take()
            self._symbols[name] = symbol
            if isinstance(earlier := self.entities.get(name), Export):
                earlier.symbol = symbol
            return
        start, declaration = parser.position, parser.declaration()
        tokens = parser.tokens[start : parser.position - len(declaration.body or ())]
        source = SourceText(self._source.file, self._source.line, self._source.pack, " ".join(tokens))
        base = self._types.specified(declaration.specifiers)
        for declarator in declaration.declarators:
            attributes = declaration.specifiers.attributes + declarator.attributes
            declared = self._types.declared(base, declarator, attributes)
            if has(attributes, "typedef"):
                self._types.define_typedef(declarator.name, declared, attributes)
                continue
            export = self._types.export(declarator.name, declared, attributes, source)
            export.initializer, export.body = declarator.initializer, declaration.body
            is_tentative = not export.type.is_function and not has(attributes, "extern")
            export.is_defined = bool(export.initializer or export.body or is_tentative)
            last = declarator.steps[-1] if declarator.steps else None
            if isinstance(last, syntax.FunctionOf) and export.body:
                export.parameters = self._types.parameters_of(last)
            is_silent = isinstance(last, syntax.FunctionOf) and not last.is_prototype and not export.body
            self._merge(export, attributes, is_silent)
            if isinstance(export.type, Array) and export.type.length is None and export.initializer:
                self._complete(export)

    def _merge(self, export: Export, attributes: Attributes, is_silent: bool) -> None:
        """The later declaration counts, but as in C it keeps what it is silent about."""
        name, earlier = export.name, self.entities.get(export.name)
        if export.symbol == name:
            export.symbol = earlier.symbol if isinstance(earlier, Export) else self._symbols.get(name, name)
        if isinstance(earlier, Export) and earlier.type.is_function == export.type.is_function:
            export.is_static |= earlier.is_static
            export.alignment = max(export.alignment, earlier.alignment)
            if is_silent or (isinstance(export.type, Array) and export.type.length is None):
                export.type, export.source = earlier.type, earlier.source
            elif export.type.name == earlier.type.name:
                attributes = self._attributes[name] + attributes
                export.type = self._types.with_attributes(export.type, attributes)
            if earlier.is_defined and not (export.body or export.initializer) and export.type.name == earlier.type.name:
                export.is_defined, export.body, export.parameters = True, earlier.body, earlier.parameters
                export.initializer = earlier.initializer
        self._attributes[name] = attributes
        self.define(name, export)

    def _complete(self, export: Export) -> None:
        """An array without a length gets that of its initializer."""
        from pyrtmod.cabi.semantics.statements import Analyzer

        try:
            export.type = Analyzer(self._scope).started(export)[0].type
        except ValueError as error:
            export.type = Unsupported(export.type.name, str(error))


def _may_be_function(entity: object) -> bool:
    return entity.type.is_function if isinstance(entity, Export) else isinstance(entity, Unusable)
