"""What all objects of the tvm-ffi runtime have in common, and their fields."""

from __future__ import annotations

import reprlib
from ctypes import c_void_p
from typing import TYPE_CHECKING, Any, ClassVar

from pyrtmod.arrays import loans
from pyrtmod.errors import ARGUMENT_ERRORS, CallError, did_you_mean, in_context
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm import reflection
from pyrtmod.tvm.codec import Outgoing, Reference

if TYPE_CHECKING:
    from pyrtmod.tvm.objects import RuntimeHost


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

    __slots__ = ("_reference", "__weakref__")

    _reference: Reference
    type_key: ClassVar[str] = "ffi.Object"

    def __getattr__(self, name: str) -> Any:
        if name == "_reference":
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
        return (
            isinstance(other, NativeObject) and other._reference.address == self._reference.address
        )

    def __hash__(self) -> int:
        return self._reference.address

    def __repr__(self) -> str:
        return _Summary().repr(self)

    def __reduce__(self) -> str:
        raise TypeError(f"a native {self.type_key} cannot be pickled or copied")


def reference_of(instance: NativeObject) -> Reference:
    return instance._reference


def attach(instance: NativeObject, reference: Reference) -> NativeObject:
    instance._reference = reference
    return instance


def require_instance(value: object, owner: type[NativeObject], member: str) -> None:
    if not isinstance(value, owner):
        raise TypeError(f"{member} belongs to a {owner.type_key}, not to {type(value).__name__}")


class Field:
    """Reads and writes one field through the accessors that its library registered."""

    def __init__(
        self, host: RuntimeHost, owner: type[NativeObject], info: reflection.FieldInfo
    ) -> None:
        self._host = host
        self._owner = owner
        self._label = f"{owner.type_key}.{info.name}"
        self._getter = codes.NativeFunction(info.getter)
        self.info = info
        access = "" if info.flags & reflection.WRITABLE else ", read-only"
        self.__doc__ = f"{reflection.field_type(info)}{access}\n\n{info.doc}".strip()

    def __get__(self, instance: NativeObject | None, owner: type | None = None) -> Any:
        if instance is None:
            return self
        result = codes.Result()
        self._check(self._getter(self._place_in(instance), result))
        return self._host.decode((result[0], result[1]), instance._reference.claim, owned=True)

    def __set__(self, instance: NativeObject, value: Any) -> None:
        if not self.info.flags & reflection.WRITABLE:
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
        if self.info.flags & reflection.SETTER_IS_OBJECT:
            self._host.call_encoded(self.info.setter, [(codes.POINTER, place.value or 0), value])
        else:
            self._check(codes.NativeFunction(self.info.setter)(place, codes.Result(*value)))

    def _place_in(self, instance: NativeObject) -> c_void_p:
        require_instance(instance, self._owner, self._label)
        return c_void_p(instance._reference.address + self.info.offset)

    def _check(self, status: int) -> None:
        if status:
            raise self._host.take_error() or CallError(f"{self._label} failed without a reason")


class _Summary(reprlib.Repr):
    """Short, and finite for objects that refer to each other."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, NativeObject):
            fields = self._fields_of(x, level - 1) if level > 0 else []
            return f"<{' '.join([x.type_key, *fields])} at {x._reference.address:#x}>"
        if isinstance(x, tuple) and not hasattr(x, "_asdict"):
            return self.repr_tuple(x, level)
        return self.repr_dict(x, level) if isinstance(x, dict) else super().repr1(x, level)

    def _fields_of(self, instance: NativeObject, level: int) -> list[str]:
        members = {n: m for cls in reversed(type(instance).__mro__) for n, m in vars(cls).items()}
        return [
            f"{name}={self.repr1(member.__get__(instance), level)}"
            for name, member in members.items()
            if isinstance(member, Field) and not member.info.flags & reflection.NOT_IN_REPR
        ]
