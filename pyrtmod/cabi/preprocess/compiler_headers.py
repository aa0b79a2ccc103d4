"""The headers that come with a compiler and not with the C library."""

from __future__ import annotations

# A C library asks for single definitions with __need_size_t and its like. Those that define a
# type themselves, as mingw's and macOS's do, say so with a macro.
_STDDEF = """
#if !defined __need_size_t && !defined __need_ptrdiff_t && !defined __need_wchar_t \\
    && !defined __need_wint_t && !defined __need_NULL
#define __need_size_t
#define __need_ptrdiff_t
#define __need_wchar_t
#define __need_NULL
#define _STDDEF_H
#define offsetof(type, member) __builtin_offsetof(type, member)
#ifndef _GCC_MAX_ALIGN_T
#define _GCC_MAX_ALIGN_T
typedef struct {
    long long __max_align_ll __attribute__((__aligned__(__alignof__(long long))));
    long double __max_align_ld __attribute__((__aligned__(__alignof__(long double))));
} max_align_t;
#endif
#endif
#ifdef __need_NULL
#undef NULL
#define NULL ((void *)0)
#undef __need_NULL
#endif
"""
_STDDEF_TYPE = """
#if defined __need_{name}_t && !defined _{NAME}_T && !defined _{NAME}_T_DEFINED
#define _{NAME}_T
#define _{NAME}_T_DEFINED
typedef __{NAME}_TYPE__ {name}_t;
#endif
#undef __need_{name}_t
"""

_STDARG = """
#ifndef __GNUC_VA_LIST
#define __GNUC_VA_LIST
typedef __builtin_va_list __gnuc_va_list;
#endif
#ifdef __need___va_list
#undef __need___va_list
#elif !defined _STDARG_H
#define _STDARG_H
#define va_start(list, last) __builtin_va_start(list, last)
#define va_end(list) __builtin_va_end(list)
#define va_arg(list, type) __builtin_va_arg(list, type)
#define va_copy(target, source) __builtin_va_copy(target, source)
#define __va_copy(target, source) __builtin_va_copy(target, source)
#if !defined _VA_LIST_DEFINED && !defined _VA_LIST_T
#define _VA_LIST_DEFINED
#define _VA_LIST_T
typedef __gnuc_va_list va_list;
#endif
#endif
"""

# glibc looks for the compiler's own limits.h unless it sees _GCC_LIMITS_H_.
_LIMITS = """
#ifndef _GCC_LIMITS_H_
#define _GCC_LIMITS_H_
#include_next <limits.h>
{definitions}
#undef CHAR_MIN
#undef CHAR_MAX
#ifdef __CHAR_UNSIGNED__
#define CHAR_MIN 0
#define CHAR_MAX UCHAR_MAX
#else
#define CHAR_MIN SCHAR_MIN
#define CHAR_MAX SCHAR_MAX
#endif
#ifndef MB_LEN_MAX
#define MB_LEN_MAX 1
#endif
#endif
"""

_ATOMIC_TYPES = {
    "bool": "_Bool", "char": "char", "schar": "signed char", "uchar": "unsigned char",
    "short": "short", "ushort": "unsigned short", "int": "int", "uint": "unsigned int",
    "long": "long", "ulong": "unsigned long", "llong": "long long", "ullong": "unsigned long long",
}  # fmt: skip
_ATOMIC_TYPEDEFS = [
    "char16", "char32", "wchar", "intptr", "uintptr", "size", "ptrdiff", "intmax", "uintmax",
    *(f"{base}_{kind}{bits}" for base in ("int", "uint") for kind in ("least", "fast")
      for bits in (8, 16, 32, 64)),
]  # fmt: skip
_STDATOMIC = """
typedef enum {
    memory_order_relaxed, memory_order_consume, memory_order_acquire,
    memory_order_release, memory_order_acq_rel, memory_order_seq_cst
} memory_order;
typedef _Atomic struct { _Bool __val; } atomic_flag;
#define ATOMIC_VAR_INIT(value) (value)
#define ATOMIC_FLAG_INIT { 0 }
"""

_ISO646 = {
    "and": "&&", "and_eq": "&=", "bitand": "&", "bitor": "|", "compl": "~", "not": "!",
    "not_eq": "!=", "or": "||", "or_eq": "|=", "xor": "^", "xor_eq": "^=",
}  # fmt: skip


def defines(values: dict[str, str]) -> str:
    return "".join(
        f"#undef {head.partition('(')[0]}\n#define {head} {value}\n"
        for head, value in values.items()
    )


def guarded(guard: str, text: str) -> str:
    return f"#ifndef {guard}\n#define {guard}\n{text}\n#endif\n"


def _mingw_version(name: str) -> str:
    """mingw's C library has headers of the same names, which declare more."""
    condition = f"defined __MINGW32__ && __has_include_next(<{name}>)"
    return f"#if {condition}\n#include_next <{name}>\n#endif\n"


def _stddef() -> str:
    names = ("ptrdiff", "size", "wchar", "wint")
    types = "".join(_STDDEF_TYPE.format(name=name, NAME=name.upper()) for name in names)
    return _mingw_version("stddef.h") + _STDDEF + types


def _limits() -> str:
    values = {"CHAR_BIT": "__CHAR_BIT__"}
    for name, unsigned, largest, u, suffix in [
        ("SCHAR", "UCHAR", "__SCHAR_MAX__", "", ""),
        ("SHRT", "USHRT", "__SHRT_MAX__", "", ""),
        ("INT", "UINT", "__INT_MAX__", "U", ""),
        ("LONG", "ULONG", "__LONG_MAX__", "U", "L"),
        ("LLONG", "ULLONG", "__LONG_LONG_MAX__", "U", "LL"),
    ]:
        values[f"{name}_MAX"] = largest
        values[f"{name}_MIN"] = f"(-{name}_MAX - 1{suffix})"
        values[f"{unsigned}_MAX"] = f"({name}_MAX * 2{u}{suffix} + 1{u}{suffix})"
    gnu = {"LONG_LONG_MAX": "LLONG_MAX", "LONG_LONG_MIN": "LLONG_MIN"}
    gnu["ULONG_LONG_MAX"] = "ULLONG_MAX"
    optional = f"#if defined __USE_GNU || !defined __GNU_LIBRARY__\n{defines(gnu)}#endif"
    return _LIMITS.format(definitions=defines(values) + optional)


def _float() -> str:
    facts = "MANT_DIG DIG DECIMAL_DIG MIN_EXP MAX_EXP MIN_10_EXP MAX_10_EXP MAX MIN EPSILON".split()
    values = {name: f"__{name}__" for name in ("FLT_RADIX", "FLT_EVAL_METHOD", "DECIMAL_DIG")}
    values["FLT_ROUNDS"] = "1"
    for kind in ("FLT", "DBL", "LDBL"):
        values |= {f"{kind}_{fact}": f"__{kind}_{fact}__" for fact in facts}
        values[f"{kind}_TRUE_MIN"] = f"__{kind}_DENORM_MIN__"
        values[f"{kind}_HAS_SUBNORM"] = f"__{kind}_HAS_DENORM__"
    return guarded("_FLOAT_H___", defines(values) + _mingw_version("float.h"))


def _stdatomic() -> str:
    types = _ATOMIC_TYPES | {f"{name}_t": f"__{name.upper()}_TYPE__" for name in _ATOMIC_TYPEDEFS}
    typedefs = "".join(f"typedef _Atomic {base} atomic_{name};\n" for name, base in types.items())
    kinds = "BOOL CHAR CHAR16_T CHAR32_T WCHAR_T SHORT INT LONG LLONG POINTER".split()
    lock_free = {f"ATOMIC_{kind}_LOCK_FREE": f"__GCC_ATOMIC_{kind}_LOCK_FREE" for kind in kinds}
    return guarded("_STDATOMIC_H", _STDATOMIC + typedefs + defines(lock_free))


_HEADERS = {
    "stddef.h": _stddef(),
    "stdarg.h": _mingw_version("stdarg.h") + _STDARG,
    "stdint.h": "#include_next <stdint.h>",
    "limits.h": _limits(),
    "float.h": _float(),
    "stdatomic.h": _stdatomic(),
    "iso646.h": guarded("_ISO646_H", defines(_ISO646)),
    "stdnoreturn.h": guarded("_STDNORETURN_H", "#define noreturn _Noreturn"),
    "stdbool.h": guarded(
        "_STDBOOL_H",
        defines({"bool": "_Bool", "true": "1", "false": "0", "__bool_true_false_are_defined": "1"}),
    ),
    "stdalign.h": guarded(
        "_STDALIGN_H",
        defines({"alignas": "_Alignas", "alignof": "_Alignof"})
        + defines({"__alignas_is_defined": "1", "__alignof_is_defined": "1"}),
    ),
    # No library exports an intrinsic, so these keep only the includes that headers rely on.
    **dict.fromkeys(["arm_neon.h", "arm_acle.h", "arm_fp16.h", "arm_sve.h"], "#include <stdint.h>"),
    **dict.fromkeys(["cpuid.h", "mm3dnow.h"], ""),
    "mm_malloc.h": "#include <stdlib.h>",
}


def compiler_header(name: str) -> str | None:
    # Plain intrin.h belongs to Windows' C library.
    if name.endswith("intrin.h") and name != "intrin.h" and name.removesuffix(".h").isalnum():
        guard = f"_{name.removesuffix('.h').upper()}_H_INCLUDED"
        return guarded(guard, "#include <stddef.h>\n#include <mm_malloc.h>")
    return _HEADERS.get(name)
