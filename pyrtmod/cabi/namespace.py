"""`mod.c`: a library's C names as attributes, and nothing else."""

from __future__ import annotations

from pyrtmod.cabi.definitions import BUILT_IN
from pyrtmod.cabi.ffi.convert import class_of
from pyrtmod.cabi.symbol_table import Export, Qualified, Unusable
from pyrtmod.cabi.types.scalars import Number
from pyrtmod.errors import NotFoundError, did_you_mean, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.types.base import CType

    class Named(Protocol):
        """What is needed of the module whose names these are."""

        declared: set[str]
        c_values: dict[str, Any]
        c_variables: dict[str, Any]

        @property
        def label(self) -> str: ...
        @property
        def scope(self) -> Scope: ...
        def __contains__(self, name: object) -> bool: ...
        def __getitem__(self, name: str) -> Any: ...
        def require_open(self) -> None: ...
        def usable_names(self) -> list[str]: ...
        def require_variable(self, name: str) -> None: ...
        def variable(self, name: str) -> Any: ...
        def macro(self, name: str) -> Callable[..., Any]: ...
        def make_macro(self, name: str, is_setter: bool) -> Callable[..., Any]: ...


_UNKNOWN = object()


class NameUnusableError(NotFoundError, AttributeError):
    """An AttributeError too, so that `hasattr` works."""


class Variable:
    """Stands in `resolve`'s answer for what must be read anew each time."""

    def __init__(self, name: str, type: CType, is_const: bool, compute: Callable[[], Any] | None = None) -> None:
        self.name = name
        self.type = type
        self.is_const = is_const
        self.compute = compute  # if it is a macro


class Namespace:
    # Its __dict__ is the module's own table of resolved names, so a second look-up is a plain one.
    # The module does not refer back, or dropping it would wait for the cycle collector.
    __slots__ = ("__module", "__dict__")
    __module: Named

    def __init__(self, module: Named) -> None:
        object.__setattr__(self, "_Namespace__module", module)
        object.__setattr__(self, "__dict__", module.c_values)

    def __getattr__(self, name: str) -> Any:
        module = self.__module
        found = module.c_variables.get(name) or resolve(module, name)
        if isinstance(found, Variable):
            module.c_variables[name] = found
            return found.compute() if found.compute else module.variable(found.name).get()
        return module.c_values.setdefault(name, found)

    def __setattr__(self, name: str, value: object) -> None:
        found = resolve(self.__module, name)
        if not isinstance(found, Variable) or (found.compute and found.is_const):
            raise AttributeError(f"{name} is not a variable, so it cannot be set")
        if found.compute:
            self.__module.make_macro(name, is_setter=True)(value)
        else:
            self.__module.variable(found.name).set(value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{name} cannot be deleted")

    def __dir__(self) -> list[str]:
        return list(usable_names(self.__module))

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        found = usable_names(self.__module)
        lines = (f"{name}: {_summary(value)}" for name, value in found.items())
        return "\n".join([f"The C names of {self.__module.label}.", "", *lines])

    def __repr__(self) -> str:
        return f"<C names of {self.__module.label!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__module, "c")


def _summary(value: Any) -> str:
    if isinstance(value, Variable):
        return f"a variable of type {value.type}"
    if isinstance(value, type):
        return "a type"
    return str(value.__doc__).partition("\n\n")[0] if callable(value) else repr(value)


def usable_names(module: Named) -> dict[str, Any]:
    """What `resolve` gives for each name that it can, less those reserved for the compiler."""
    found = {}
    for name in _candidates(module):
        try:
            if (value := _meaning(module, name)) is not _UNKNOWN:
                found[name] = value
        except (ValueError, NotFoundError):
            continue
    return found


def _candidates(module: Named) -> list[str]:
    definitions = module.scope.definitions
    names = {key.removeprefix("typedef ") for key in definitions.index}
    names.update(name for name, macro in definitions.macros.items() if macro.file != BUILT_IN)
    names.update(module.declared, module.usable_names())
    return sorted(name for name in names if name.isidentifier() and not name.startswith("__"))


def resolve(module: Named, name: str) -> Any:
    module.require_open()
    try:
        found = _meaning(module, name)
    except (ValueError, NotFoundError) as error:
        raise NameUnusableError(f"{name} cannot be used: {error}") from None
    if found is not _UNKNOWN:
        return found
    tags = (f"{keyword} {name}" for keyword in ("struct", "union", "enum"))
    if tag := next(filter(module.scope.knows_tag, tags), None):
        hint = f"; mod.type({tag!r}) gives that type"
    elif name in module and module.scope.definitions.index:
        hint = (
            "; the library exports it, but the C text that was read does not declare it. Another header may, "
            "or a macro such as _GNU_SOURCE in defines=; or give its prototype to mod.declare()"
        )
    elif name in module:
        hint = (
            "; the library exports it, but no header or declaration says what it takes. "
            'Load it with header="its.h", or give its prototype to mod.declare()'
        )
    else:
        hint = "" if name.startswith("__") else did_you_mean(name, _candidates(module))
    raise NameUnusableError(f"{printable(module.label)} has no C name {name!r}{hint}")


def _meaning(module: Named, name: str) -> Any:
    """A macro hides any other meaning, as in C, unless it only stands in for an exported function."""
    macro = module.scope.definitions.macros.get(name)
    if macro is None or name in module.declared or (macro.parameters is not None and _is_exported(module, name)):
        return _declared(module, name)
    try:
        return _of_macro(module, name)
    except Unusable:
        raise
    except ValueError as error:
        raise Unusable(f"{macro.file}:{macro.line}: {error}") from None


def _is_exported(module: Named, name: str) -> bool:
    found = module.scope.find(name)
    return isinstance(found, Export) and not found.is_static and name in module


def _of_macro(module: Named, name: str) -> Any:
    scope = module.scope
    tokens = scope.expanded([name])
    while tokens[:1] == ["("] and len(tokens) == 3:
        tokens = tokens[1:-1]
    is_name = len(tokens) == 1 and tokens[0].isidentifier()  # an alias, or the macro itself
    target = scope.definitions.macros.get(tokens[0]) if is_name else None
    is_callable = target is not None and target.parameters is not None
    if is_name and not is_callable and (found := _declared(module, tokens[0])) is not _UNKNOWN:
        return found
    if is_callable:
        return module.macro(tokens[0])
    from pyrtmod.cabi.translate.names import Computed, value_of_macro

    if not isinstance(value := value_of_macro(name, scope), Computed):
        return value
    compute = module.make_macro(name, is_setter=False)
    return compute() if value.type is None else Variable(name, value.type, not value.can_be_set, compute)


def _declared(module: Named, name: str) -> Any:
    scope = module.scope
    found = None
    if name not in module.declared:
        found = scope.require(name) or scope.require(f"typedef {name}")
    if found is None:
        function = module[name] if name in module else None
        return function if getattr(function, "declaration", None) else _UNKNOWN
    if isinstance(found, Qualified):
        return class_of(found.type, name, may_be_opaque=True)
    if not isinstance(found, Export):
        return found.value
    if found.type.is_function:
        return module[name]
    if found.is_static and found.const and isinstance(found.type, Number):
        from pyrtmod.cabi.constants import static_constant

        if (number := static_constant(name, scope)) is not None:
            return number
    module.require_variable(name)
    return Variable(name, found.type, found.const)
