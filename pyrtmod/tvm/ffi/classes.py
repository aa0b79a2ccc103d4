"""A Python class for each type of the tvm-ffi runtime, made from what the runtime records."""

from __future__ import annotations

import ctypes
import itertools
import reprlib
from collections.abc import Callable
from ctypes import c_int32, c_void_p
from typing import Any, ClassVar

from pyrtmod.arrays import loans
from pyrtmod.errors import ARGUMENT_ERRORS, CallError, did_you_mean, in_context
from pyrtmod.function import Function
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import ObjectReference, Outgoing
from pyrtmod.tvm.ffi.reflection import (
    HAS_DEFAULT,
    KEYWORD_ONLY,
    NOT_IN_CONSTRUCTOR,
    NOT_IN_REPR,
    SETTER_IS_OBJECT,
    STATIC,
    WRITABLE,
    FieldInfo,
    MethodInfo,
    TypeInfo,
    type_attribute,
    type_info,
)
from pyrtmod.tvm.ffi.runtime_host import RuntimeHost

_CONSTRUCTOR = "__ffi_init__"


def _missing(owner: Any, name: str) -> AttributeError:
    message = f"{owner.type_key} has no field or method {name!r}"
    if not name.startswith("_"):  # protocols probe for those all the time
        message += did_you_mean(name, (known for known in dir(owner) if not known.startswith("_")))
    return AttributeError(message)


class NativeType(type):
    def __getattr__(cls, name: str) -> Any:
        raise _missing(cls, name)


class NativeObject(metaclass=NativeType):
    """An object of the tvm-ffi runtime. `type_key` names its type."""

    __slots__ = ("_object_ref", "__weakref__")

    _object_ref: ObjectReference
    type_key: ClassVar[str] = "ffi.Object"

    def __getattr__(self, name: str) -> Any:
        if name == "_object_ref":
            raise TypeError(f"{type(self).__name__}.__init__() did not call super().__init__()")
        raise _missing(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            super().__setattr__(name, value)
        except AttributeError:
            if name in dir(self):
                raise
            raise _missing(self, name) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NativeObject) and other._object_ref.address == self._object_ref.address

    def __hash__(self) -> int:
        return self._object_ref.address

    def __repr__(self) -> str:
        return _Summary().repr(self)

    def __reduce__(self) -> str:
        raise TypeError(f"a native {self.type_key} cannot be pickled or copied")


_RESERVED = {*dir(NativeObject), _CONSTRUCTOR}


def reference_of(instance: NativeObject) -> ObjectReference:
    return instance._object_ref


def _require_instance(value: object, owner: type[NativeObject], member: str) -> None:
    if not isinstance(value, owner):
        raise TypeError(f"{member} belongs to a {owner.type_key}, not to {type(value).__name__}")


class NativeField:
    """Reads and writes one field through the accessors that its library registered."""

    def __init__(self, host: RuntimeHost, owner: type[NativeObject], info: FieldInfo) -> None:
        self._host = host
        self._owner = owner
        self._label = f"{owner.type_key}.{info.name}"
        self._getter = codes.NativeFunction(info.getter)
        self.info = info
        access = "" if info.flags & WRITABLE else ", read-only"
        self.__doc__ = f"{info.type_name()}{access}\n\n{info.doc}".strip()

    def __get__(self, instance: NativeObject | None, owner: type | None = None) -> Any:
        if instance is None:
            return self
        result = codes.Result()
        self._check(self._getter(self._place_in(instance), result))
        return self._host.decode((result[0], result[1]), instance._object_ref.reference, owned=True)

    def __set__(self, instance: NativeObject, value: Any) -> None:
        if not self.info.flags & WRITABLE:
            raise AttributeError(f"{self._label} is read-only")
        place, outgoing = self._place_in(instance), Outgoing(self._host, None)
        try:
            self._store(place, self._host.as_owned(outgoing.encode(value), outgoing))
        except ARGUMENT_ERRORS as error:
            raise in_context(error, self._label) from None
        finally:
            outgoing.kept.clear()
            loans.collect()

    def __delete__(self, instance: NativeObject) -> None:
        raise AttributeError(f"{self._label} cannot be deleted")

    def _store(self, place: c_void_p, value: tuple[int, int]) -> None:
        if self.info.flags & SETTER_IS_OBJECT:
            self._host.call_encoded(self.info.setter, [(codes.POINTER, place.value or 0), value])
        else:
            self._check(codes.NativeFunction(self.info.setter)(place, codes.Result(*value)))

    def _place_in(self, instance: NativeObject) -> c_void_p:
        _require_instance(instance, self._owner, self._label)
        return c_void_p(instance._object_ref.address + self.info.offset)

    def _check(self, status: int) -> None:
        if status:
            raise self._host.take_error() or CallError(f"{self._label} failed without a reason")


class _Constant:
    def __init__(self, host: RuntimeHost, value: tuple[int, int]) -> None:
        self._host = host
        self._value = value

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._host.decode(self._value, None, owned=False)


class _Summary(reprlib.Repr):
    """Short, and finite for objects that refer to each other."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, NativeObject):
            fields = self._fields_of(x, level - 1) if level > 0 else []
            return f"<{' '.join([x.type_key, *fields])} at {x._object_ref.address:#x}>"
        if isinstance(x, tuple) and not hasattr(x, "_asdict"):
            return self.repr_tuple(x, level)
        return self.repr_dict(x, level) if isinstance(x, dict) else super().repr1(x, level)

    def _fields_of(self, instance: NativeObject, level: int) -> list[str]:
        members = {n: m for cls in reversed(type(instance).__mro__) for n, m in vars(cls).items()}
        return [
            f"{name}={self.repr1(member.__get__(instance), level)}"
            for name, member in members.items()
            if isinstance(member, NativeField) and not member.info.flags & NOT_IN_REPR
        ]


class Classes:
    """Neither types nor the libraries that register them ever go away."""

    def __init__(self, host: RuntimeHost) -> None:
        self._host = host
        self._classes: dict[int, type[NativeObject]] = {}
        self._member_counts: dict[int, tuple[int, int]] = {}

    def wrap(self, code: int, object_ref: ObjectReference) -> NativeObject:
        instance = object.__new__(self._class_of(type_info(code)))
        instance._object_ref = object_ref
        return instance

    def named(self, type_key: str) -> type[NativeObject]:
        code, key = c_int32(), codes.byte_array(type_key.encode())
        self._host.runtime.call("TVMFFITypeKeyToIndex", key, ctypes.byref(code))
        return self._class_of(type_info(code.value))

    def _class_of(self, info: TypeInfo) -> type[NativeObject]:
        parent = info.parent()
        base = self._class_of(parent) if parent else NativeObject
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
                members[str(field.name)] = NativeField(self._host, cls, field)
        for name, method in methods.items():
            if name not in _RESERVED:
                members[name] = self._method(cls, method)
        for name, member in members.items():
            setattr(cls, name, member)

    def _function(self, name: str, address: int) -> Function:
        self._host.retain(address)
        return self._host.as_function(name, ObjectReference(self._host.release, address, None))

    def _method(self, cls: type[NativeObject], info: MethodInfo) -> Any:
        code, word = info.value
        if code != codes.FUNCTION:  # a constant, perhaps of this very class, which is not ready
            return _Constant(self._host, (code, word))
        name = f"{cls.type_key}.{info.name}"
        function = self._function(name, word)
        doc = info.help(info.name)
        if info.flags & STATIC:
            function.__doc__ = doc
            return staticmethod(function)

        def method(self: NativeObject, /, *arguments: Any, **keywords: Any) -> Any:
            _require_instance(self, cls, name)
            return function(self, *arguments, **keywords)

        return _named(method, cls, str(info.name), doc)

    def _initializer(self, cls: type[NativeObject], info: TypeInfo, explicit: MethodInfo | None) -> Callable[..., None]:
        """Every class gets its own, since a parent's would make an object of the parent's type."""
        key = cls.type_key
        code, word = explicit.value if explicit else type_attribute(info.code, _CONSTRUCTOR)
        construct = self._function(key, word) if code == codes.FUNCTION else None
        fields = [f for f in info.all_fields() if not f.flags & NOT_IN_CONSTRUCTOR]
        doc = "It has no constructor."
        if explicit:
            doc = explicit.help(cls.__name__)
        elif construct:
            doc = f"{cls.__name__}({_parameters(fields)})"

        def initialize(instance: NativeObject, /, *arguments: Any, **keywords: Any) -> None:
            if construct is None:
                raise TypeError(f"{key} has no constructor; get one from a function of its library")
            if instance.type_key != key:
                raise TypeError(f"the constructor of {key} cannot make a {instance.type_key}")
            if keywords and not explicit:
                arguments, keywords = (*arguments, *self._by_name(key, fields, keywords)), {}
            made = construct(*arguments, **keywords)
            _require_instance(made, cls, "the constructor")
            instance._object_ref = made._object_ref

        return _named(initialize, cls, "__init__", doc)

    def _by_name(self, key: str, fields: list[FieldInfo], keywords: dict[str, Any]) -> list[Any]:
        """A constructor that the runtime made takes a marker, and then names and values in turn."""
        known = [str(field.name) for field in fields]
        for name in keywords:
            if name not in known:
                raise TypeError(f"{key}() has no parameter {name!r}{did_you_mean(name, known)}")
        marker = self._host.call_own("ffi.GetKwargsObject")
        return [marker, *itertools.chain.from_iterable(keywords.items())]


def _named(function: Callable[..., Any], cls: type, name: str, doc: str) -> Callable[..., Any]:
    function.__name__, function.__qualname__ = name, f"{cls.__name__}.{name}"
    function.__module__, function.__doc__ = cls.__module__, doc
    function.__annotations__ = {}  # help() shows the native types instead
    return function


def _parameters(fields: list[FieldInfo]) -> str:
    """In the order of a constructor that the runtime made: those with defaults come later."""
    positional: list[str] = []
    by_name: list[str] = []
    for field in sorted(fields, key=lambda field: field.flags & HAS_DEFAULT):
        default = " = ..." if field.flags & HAS_DEFAULT else ""
        group = by_name if field.flags & KEYWORD_ONLY else positional
        group.append(f"{field.name}: {field.type_name()}{default}")
    return ", ".join([*positional, "*", *by_name] if by_name else positional)
