"""What the runtime records of its types. The layouts are those of tvm/ffi/c_api.h."""

from __future__ import annotations

import ctypes
import functools
import json
from ctypes import POINTER, c_int32, c_int64, c_void_p
from typing import Any

from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.ffi.runtime import loaded_runtime

# The flags of fields and methods.
WRITABLE = 1 << 0
HAS_DEFAULT = 1 << 1
STATIC = 1 << 2
NOT_IN_REPR = 1 << 6
NOT_IN_CONSTRUCTOR = 1 << 9
KEYWORD_ONLY = 1 << 10
SETTER_IS_OBJECT = 1 << 11

_PYTHON_NAMES = {
    "ffi.String": "str", "std::string": "str", "const char*": "str", "ffi.Bytes": "bytes",
    "ffi.Array": "Sequence", "ffi.List": "Sequence", "ffi.Map": "Mapping", "ffi.Dict": "Mapping",
    "ffi.Function": "Callable", "ffi.Tensor": "Tensor", "DLTensor*": "Tensor", "Variant": "Union",
    "std::optional": "Optional",
}  # fmt: skip


class _Text(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", ctypes.c_size_t))

    def __str__(self) -> str:
        return codes.text_of(codes.read_bytes(ctypes.addressof(self)))


_MEMBER = (("name", _Text), ("doc", _Text), ("metadata", _Text), ("flags", c_int64))


class FieldInfo(ctypes.Structure):
    _fields_ = (
        *_MEMBER,
        ("size", c_int64), ("alignment", c_int64), ("offset", c_int64), ("getter", c_void_p),
        ("setter", c_void_p), ("default", codes.Result), ("static_code", c_int32),
    )  # fmt: skip

    def type_name(self) -> str:
        return _spelled(_schema_of(self))


class MethodInfo(ctypes.Structure):
    _fields_ = (*_MEMBER, ("value", codes.Result))

    def help(self, name: str) -> str:
        """It begins like `name(int, str) -> bool`. The runtime records no parameter's name."""
        signature = "(...)"
        if types := _arguments_of(_schema_of(self)):
            result, *parameters = types
            if not self.flags & STATIC:
                parameters[:1] = ["self"]
            signature = f"({', '.join(parameters)}) -> {result}"
        return f"{name}{signature}\n\n{self.doc}".strip()


class TypeInfo(ctypes.Structure):
    """It stays where it is, but its arrays of members move when a library adds to them."""

    _fields_ = (
        ("code", c_int32), ("depth", c_int32), ("key", _Text), ("ancestors", POINTER(c_void_p)),
        ("key_hash", ctypes.c_uint64), ("field_count", c_int32), ("method_count", c_int32),
        ("fields", POINTER(FieldInfo)), ("methods", POINTER(MethodInfo)), ("doc", POINTER(_Text)),
    )  # fmt: skip

    def parent(self) -> TypeInfo | None:
        return TypeInfo.from_address(self.ancestors[self.depth - 1]) if self.depth else None

    def own_fields(self) -> list[FieldInfo]:
        return [FieldInfo.from_buffer_copy(self.fields[i]) for i in range(self.field_count)]

    def own_methods(self) -> list[MethodInfo]:
        return [MethodInfo.from_buffer_copy(self.methods[i]) for i in range(self.method_count)]

    def all_fields(self) -> list[FieldInfo]:
        parent = self.parent()
        return (parent.all_fields() if parent else []) + self.own_fields()


class _Column(ctypes.Structure):
    _fields_ = (("values", POINTER(codes.Result)), ("size", c_int32), ("first_code", c_int32))


@functools.cache
def type_info(code: int) -> TypeInfo:
    get = ctypes.CFUNCTYPE(c_void_p, c_int32)(loaded_runtime().address("TVMFFIGetTypeInfo") or 0)
    return TypeInfo.from_address(get(code))


def type_attribute(code: int, name: str) -> tuple[int, int]:
    """A borrowed value, which is None unless this very type has the attribute."""
    address = loaded_runtime().address("TVMFFIGetTypeAttrColumn")
    key = codes.byte_array(name.encode())
    column = address and ctypes.CFUNCTYPE(POINTER(_Column))(address)(key)
    if not column or not 0 <= code - column[0].first_code < column[0].size:
        return codes.NONE, 0
    kind, word = column[0].values[code - column[0].first_code]
    return kind, word


def _schema_of(member: FieldInfo | MethodInfo) -> dict[str, Any]:
    try:
        schema: dict[str, Any] = json.loads(json.loads(str(member.metadata))["type_schema"])
    except (ValueError, KeyError, TypeError):  # a library need not give one
        return {}
    return schema


def _arguments_of(schema: dict[str, Any]) -> list[str]:
    """A function's are its result and then its parameters, which later releases give by name."""
    named = schema.get("named_args", {})
    arguments = schema.get("args") or [*named.get("return", ()), *named.get("params", ())]
    return list(map(_spelled, arguments))


def _spelled(schema: dict[str, Any]) -> str:
    name = schema.get("type", "Any")
    arguments = _arguments_of(schema)
    if name == "ffi.Function" and arguments:
        arguments = [f"[{', '.join(arguments[1:])}]", arguments[0]]
    spelling: str = _PYTHON_NAMES.get(name, name)
    return f"{spelling}[{', '.join(arguments)}]" if arguments else spelling
