"""A Python class for each type of the tvm-ffi runtime, made from what the runtime records."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyrtmod.errors import did_you_mean
from pyrtmod.function import Function
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm import reflection
from pyrtmod.tvm.codec import Reference
from pyrtmod.tvm.native_object import (
    Field,
    NativeObject,
    NativeType,
    attach,
    reference_of,
    require_instance,
)
from pyrtmod.tvm.reflection import FieldInfo, MethodInfo, TypeInfo

if TYPE_CHECKING:
    from pyrtmod.tvm.objects import RuntimeHost

_CONSTRUCTOR = "__ffi_init__"
_RESERVED = {*dir(NativeObject), _CONSTRUCTOR}


class Classes:
    """Neither types nor the libraries that register them ever go away."""

    def __init__(self, host: RuntimeHost) -> None:
        self._host = host
        self._classes: dict[int, type[NativeObject]] = {}
        self._member_counts: dict[int, tuple[int, int]] = {}

    def wrap(self, code: int, reference: Reference) -> NativeObject:
        return attach(object.__new__(self.class_of(reflection.type_info(code))), reference)

    def class_of(self, info: TypeInfo) -> type[NativeObject]:
        parent = info.parent()
        base = self.class_of(parent) if parent else NativeObject
        cls = self._classes.get(info.code) or self._new_class(info, base)
        counts = info.field_count, info.method_count
        if self._member_counts.get(info.code) != counts:  # a later library may add members
            self._add_members(cls, info)
            self._member_counts[info.code] = counts
        return cls

    def _new_class(self, info: TypeInfo, base: type[NativeObject]) -> type[NativeObject]:
        key = str(info.key)
        prefix, _, name = key.rpartition(".")
        namespace = {"__slots__": (), "__module__": prefix or "ffi", "type_key": key}
        cls: Any = NativeType(name, (base,), namespace)
        return self._classes.setdefault(info.code, cls)

    def _add_members(self, cls: type[NativeObject], info: TypeInfo) -> None:
        methods = {str(method.name): method for method in info.own_methods()}
        members: dict[str, Any] = {
            "__doc__": (info.doc and str(info.doc[0])) or f"The tvm-ffi type {cls.type_key}.",
            "__init__": self._initializer(cls, info, methods.get(_CONSTRUCTOR)),
        }
        for field in info.own_fields():
            if str(field.name) not in _RESERVED:
                members[str(field.name)] = Field(self._host, cls, field)
        for name, method in methods.items():
            if name not in _RESERVED:
                members[name] = self._method(cls, method)
        for name, member in members.items():
            setattr(cls, name, member)

    def _function(self, name: str, address: int) -> Function:
        self._host.retain(address)
        return self._host.as_function(name, Reference(self._host.release, address, None))

    def _method(self, cls: type[NativeObject], info: MethodInfo) -> Any:
        code, word = info.value
        if code != codes.FUNCTION:  # a constant, perhaps of this very class, which is not ready
            return _Constant(self._host, (code, word))
        name = f"{cls.type_key}.{info.name}"
        function = self._function(name, word)
        doc = f"{info.name}{reflection.signature(info)}\n\n{info.doc}".strip()
        if info.flags & reflection.STATIC:
            function.__doc__ = doc
            return staticmethod(function)

        def method(self: NativeObject, /, *arguments: Any, **keywords: Any) -> Any:
            require_instance(self, cls, name)
            return function(self, *arguments, **keywords)

        return _named(method, cls, str(info.name), doc)

    def _initializer(
        self, cls: type[NativeObject], info: TypeInfo, explicit: MethodInfo | None
    ) -> Callable[..., None]:
        """Every class gets its own, since a parent's would make an object of the parent's type."""
        key = cls.type_key
        code, word = (
            explicit.value if explicit else reflection.type_attribute(info.code, _CONSTRUCTOR)
        )
        construct = self._function(key, word) if code == codes.FUNCTION else None
        fields = [f for f in info.all_fields() if not f.flags & reflection.NOT_IN_CONSTRUCTOR]
        if explicit:
            doc = f"{cls.__name__}{reflection.signature(explicit)}\n\n{explicit.doc}".strip()
        else:
            doc = (
                f"{cls.__name__}({_parameters(fields)})" if construct else "It has no constructor."
            )

        def initialize(instance: NativeObject, /, *arguments: Any, **keywords: Any) -> None:
            if construct is None:
                raise TypeError(f"{key} has no constructor; get one from a function of its library")
            if instance.type_key != key:
                raise TypeError(f"the constructor of {key} cannot make a {instance.type_key}")
            if keywords and not explicit:
                arguments, keywords = (*arguments, *self._by_name(key, fields, keywords)), {}
            made = construct(*arguments, **keywords)
            require_instance(made, cls, "the constructor")
            attach(instance, reference_of(made))

        return _named(initialize, cls, "__init__", doc)

    def _by_name(self, key: str, fields: list[FieldInfo], keywords: dict[str, Any]) -> list[Any]:
        """A constructor that the runtime made takes a marker, and then names and values in turn."""
        known = [str(field.name) for field in fields]
        for name in keywords:
            if name not in known:
                raise TypeError(f"{key}() has no parameter {name!r}{did_you_mean(name, known)}")
        marker = self._host.call_own("ffi.GetKwargsObject")
        return [marker, *itertools.chain.from_iterable(keywords.items())]


class _Constant:
    def __init__(self, host: RuntimeHost, value: tuple[int, int]) -> None:
        self._host = host
        self._value = value

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._host.decode(self._value, None, owned=False)


def _named(function: Callable[..., Any], cls: type, name: str, doc: str) -> Callable[..., Any]:
    function.__name__, function.__qualname__ = name, f"{cls.__name__}.{name}"
    function.__module__, function.__doc__ = cls.__module__, doc
    function.__annotations__ = {}  # help() shows the native types instead
    return function


def _parameters(fields: list[FieldInfo]) -> str:
    """In the order of a constructor that the runtime made: those with defaults come later."""
    positional: list[str] = []
    by_name: list[str] = []
    for field in sorted(fields, key=lambda field: field.flags & reflection.HAS_DEFAULT):
        default = " = ..." if field.flags & reflection.HAS_DEFAULT else ""
        group = by_name if field.flags & reflection.KEYWORD_ONLY else positional
        group.append(f"{field.name}: {reflection.field_type(field)}{default}")
    return ", ".join([*positional, "*", *by_name] if by_name else positional)
