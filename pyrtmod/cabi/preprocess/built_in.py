"""What stands in for an installed gcc 12: its features, its headers and the C library's."""

import re
from collections.abc import Container, Iterable

from pyrtmod.cabi.preprocess.platform import ATOMIC_KINDS, FLOAT_FACTS

# What gcc answers to `__has_attribute` and its like, so that headers take the same branches.

_ATTRIBUTES = """
    access alias aligned alloc_align alloc_size always_inline artificial assume_aligned cleanup cold
    common const constructor copy designated_init destructor error externally_visible flatten format
    format_arg gnu_inline hot ifunc leaf malloc may_alias mode no_address_safety_analysis no_icf
    no_instrument_function no_profile_instrument_function no_reorder no_sanitize no_sanitize_address
    no_sanitize_coverage no_sanitize_thread no_sanitize_undefined no_split_stack no_stack_limit
    no_stack_protector noclone nocommon noinit noinline noipa nonnull nonstring noplt noreturn
    nothrow optimize packed patchable_function_entry persistent pure retain returns_nonnull
    returns_twice scalar_storage_order section sentinel simd stack_protect symver target
    target_clones tls_model transparent_union unavailable unused used vector_size visibility
    volatile warn_if_not_aligned warn_unused warn_unused_result warning weak weakref
    zero_call_used_regs
""".split()
_X86_ATTRIBUTES = """
    cdecl fastcall force_align_arg_pointer gcc_struct interrupt ms_abi ms_struct naked regparm
    stdcall sysv_abi thiscall
""".split()
_WINDOWS_ATTRIBUTES = ["dllexport", "dllimport", "selectany", "shared"]
_STANDARD_ATTRIBUTES = {
    "deprecated": 201904, "fallthrough": 201904, "maybe_unused": 201904, "nodiscard": 202003,
}  # fmt: skip
_BUILTINS = """
    FILE FUNCTION LINE abort abs add_overflow add_overflow_p alloca assume_aligned bswap16 bswap32
    bswap64 bswap128 choose_expr classify_type clear_padding clrsb clz clzl clzll constant_p
    convertvector copysign copysignf ctz ctzl ctzll dynamic_object_size expect
    expect_with_probability fabs fabsf ffs ffsl ffsll fpclassify frame_address free has_attribute
    huge_val huge_valf huge_vall inf inff infl isfinite isinf isinf_sign isnan isnormal malloc
    memchr memcmp memcpy memmove memset mul_overflow mul_overflow_p nan nanf nanl object_size
    offsetof parity parityl parityll popcount popcountl popcountll prefetch return_address
    sadd_overflow saddl_overflow saddll_overflow shuffle shufflevector signbit smul_overflow
    smull_overflow smulll_overflow speculation_safe_value sqrt sqrtf ssub_overflow ssubl_overflow
    ssubll_overflow strchr strcmp strcpy strlen strncmp strncpy sub_overflow sub_overflow_p trap
    types_compatible_p uadd_overflow uaddl_overflow uaddll_overflow umul_overflow umull_overflow
    umulll_overflow unreachable usub_overflow usubl_overflow usubll_overflow va_arg_pack
    va_arg_pack_len va_copy va_end va_start
""".split()


def has_attribute(macros: Container[str], name: str) -> int:
    is_x86 = "__x86_64__" in macros or "__i386__" in macros
    name = _bare(name.removeprefix("gnu::").removeprefix("__gnu__::"))
    return has_c_attribute(name) or int(
        name in _ATTRIBUTES
        or (is_x86 and name in _X86_ATTRIBUTES)
        or ("_WIN32" in macros and name in _WINDOWS_ATTRIBUTES)
    )


def has_c_attribute(name: str) -> int:
    scope, _, attribute = name.rpartition("::")
    if scope:
        return int(_bare(scope) == "gnu" and _bare(attribute) in _ATTRIBUTES)
    return _STANDARD_ATTRIBUTES.get(_bare(name), 0)


def has_builtin(name: str) -> int:
    if name.startswith("__builtin_"):
        return int(name.removeprefix("__builtin_") in _BUILTINS)
    return int(name.startswith(("__atomic_", "__sync_")))


def _bare(name: str) -> str:
    return name.removeprefix("__").removesuffix("__")


def _each(template: str, names: Iterable[str]) -> str:
    """The template for each name, which it spells `{name}`, or `{NAME}` for capitals."""
    return "\n".join(template.format(name=name, NAME=name.upper()) for name in names)


def _opaque(names: str) -> str:
    return _each("typedef struct __opaque_{name} {name};", names.split())


def _mingw_version(name: str) -> str:
    """mingw's C library has headers of the same names, which declare more."""
    condition = f"defined __MINGW32__ && __has_include_next(<{name}>)"
    return f"#if {condition}\n#include_next <{name}>\n#endif"


def _guarded(guard: str, text: str) -> str:
    return f"#ifndef {guard}\n#define {guard}\n{text}\n#endif\n"


def _headers(text: str) -> dict[str, str]:
    """Each header's text follows a line of `==` and its names."""
    parts = re.findall(r"\n==(.*)((?:\n(?!==).*)*)", text)
    return {name: body for names, body in parts for name in names.split()}


_BITS = (8, 16, 32, 64)
_EXACT = ["intmax", *(f"int{bits}" for bits in _BITS)]
_INEXACT = ["intptr", *(f"int_{kind}{bits}" for kind in ("least", "fast") for bits in _BITS)]
_FROM_PREDEFINED = "#define {NAME} __{NAME}__"
_STDDEF_TYPE = """#if defined __need_{name}_t && !defined _{NAME}_T && !defined _{NAME}_T_DEFINED
#define _{NAME}_T
#define _{NAME}_T_DEFINED
typedef __{NAME}_TYPE__ {name}_t;
#endif
#undef __need_{name}_t"""
_STDINT_TYPE = """typedef __{NAME}_TYPE__ {name}_t;
typedef __U{NAME}_TYPE__ u{name}_t;
#define {NAME}_MIN (-{NAME}_MAX - 1)
#define {NAME}_MAX __{NAME}_MAX__
#define U{NAME}_MAX __U{NAME}_MAX__"""
_STDINT_CONSTANTS = "#define {NAME}_C(c) __{NAME}_C(c)\n#define U{NAME}_C(c) __U{NAME}_C(c)"
_FLOAT = _each("#define {{NAME}}_{NAME} __{{NAME}}_{NAME}__", [*FLOAT_FACTS, "MAX", "MIN", "EPSILON"])
_FLOAT += """
#define {NAME}_TRUE_MIN __{NAME}_DENORM_MIN__
#define {NAME}_HAS_SUBNORM __{NAME}_HAS_DENORM__"""
_ATOMIC = "typedef _Atomic __{NAME}_TYPE__ atomic_{name}_t;"
_ATOMIC_PAIR = f"{_ATOMIC}\ntypedef _Atomic __U{{NAME}}_TYPE__ atomic_u{{name}}_t;"

_OF_THE_COMPILER = _headers(f"""
== stddef.h
{_mingw_version("stddef.h")}
// A C library asks for single definitions with __need_size_t and its like. Those that define a
// type themselves, as mingw's and macOS's do, say so with a macro.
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
typedef struct {{
    long long __max_align_ll __attribute__((__aligned__(__alignof__(long long))));
    long double __max_align_ld __attribute__((__aligned__(__alignof__(long double))));
}} max_align_t;
#endif
#endif
#ifdef __need_NULL
#define NULL ((void *)0)
#undef __need_NULL
#endif
{_each(_STDDEF_TYPE, ["ptrdiff", "size", "wchar", "wint"])}
== stdarg.h
{_mingw_version("stdarg.h")}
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
== stdint.h
#include_next <stdint.h>
== limits.h
// glibc looks for the compiler's own limits.h unless it sees this guard.
#ifndef _GCC_LIMITS_H_
#define _GCC_LIMITS_H_
#include_next <limits.h>
{_each(_FROM_PREDEFINED, "CHAR_BIT SCHAR_MAX SHRT_MAX INT_MAX LONG_MAX".split())}
#define LLONG_MAX __LONG_LONG_MAX__
#define SCHAR_MIN (-SCHAR_MAX - 1)
#define UCHAR_MAX (SCHAR_MAX * 2 + 1)
#define SHRT_MIN (-SHRT_MAX - 1)
#define USHRT_MAX (SHRT_MAX * 2 + 1)
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (INT_MAX * 2U + 1U)
#define LONG_MIN (-LONG_MAX - 1L)
#define ULONG_MAX (LONG_MAX * 2UL + 1UL)
#define LLONG_MIN (-LLONG_MAX - 1LL)
#define ULLONG_MAX (LLONG_MAX * 2ULL + 1ULL)
#if defined __USE_GNU || !defined __GNU_LIBRARY__
#define LONG_LONG_MAX LLONG_MAX
#define LONG_LONG_MIN LLONG_MIN
#define ULONG_LONG_MAX ULLONG_MAX
#endif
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
== float.h
#ifndef _FLOAT_H___
#define _FLOAT_H___
#define FLT_ROUNDS 1
{_each(_FROM_PREDEFINED, ["FLT_RADIX", "FLT_EVAL_METHOD", "DECIMAL_DIG"])}
{_each(_FLOAT, ["FLT", "DBL", "LDBL"])}
{_mingw_version("float.h")}
#endif
== stdatomic.h
#ifndef _STDATOMIC_H
#define _STDATOMIC_H
typedef enum {{
    memory_order_relaxed, memory_order_consume, memory_order_acquire,
    memory_order_release, memory_order_acq_rel, memory_order_seq_cst
}} memory_order;
typedef _Atomic struct {{ _Bool __val; }} atomic_flag;
#define ATOMIC_VAR_INIT(value) (value)
#define ATOMIC_FLAG_INIT {{ 0 }}
typedef _Atomic _Bool atomic_bool;
typedef _Atomic signed char atomic_schar;
typedef _Atomic long long atomic_llong;
typedef _Atomic unsigned long long atomic_ullong;
{_each("typedef _Atomic {name} atomic_{name};", ["char", "short", "int", "long"])}
{_each("typedef _Atomic unsigned {name} atomic_u{name};", ["char", "short", "int", "long"])}
{_each(_ATOMIC, ["char16", "char32", "wchar", "size", "ptrdiff"])}
{_each(_ATOMIC_PAIR, ["intmax", *_INEXACT])}
{_each("#define ATOMIC_{NAME}_LOCK_FREE __GCC_ATOMIC_{NAME}_LOCK_FREE", ATOMIC_KINDS)}
#endif
== iso646.h
#ifndef _ISO646_H
#define _ISO646_H
#define and &&
#define and_eq &=
#define bitand &
#define bitor |
#define compl ~
#define not !
#define not_eq !=
#define or ||
#define or_eq |=
#define xor ^
#define xor_eq ^=
#endif
== stdnoreturn.h
#ifndef _STDNORETURN_H
#define _STDNORETURN_H
#define noreturn _Noreturn
#endif
== stdbool.h
#ifndef _STDBOOL_H
#define _STDBOOL_H
#define bool _Bool
#define true 1
#define false 0
#define __bool_true_false_are_defined 1
#endif
== stdalign.h
#ifndef _STDALIGN_H
#define _STDALIGN_H
#define alignas _Alignas
#define alignof _Alignof
#define __alignas_is_defined 1
#define __alignof_is_defined 1
#endif
== arm_neon.h arm_acle.h arm_fp16.h arm_sve.h
// No library exports an intrinsic, so their headers keep only the includes that others rely on.
#include <stdint.h>
== mm_malloc.h
#include <stdlib.h>
== cpuid.h mm3dnow.h
""")

# For a machine with no headers of the C library. These give the standard scalar types and no
# functions. Structures stay opaque: pointers to them work, and what needs their layout is refused.
_STANDARD = _headers(f"""
== limits.h
== stdint.h
{_each(_STDINT_TYPE, _EXACT + _INEXACT)}
{_each(_STDINT_CONSTANTS, _EXACT)}
{_each(_FROM_PREDEFINED, "SIZE_MAX PTRDIFF_MAX WCHAR_MIN WCHAR_MAX WINT_MIN WINT_MAX".split())}
#define PTRDIFF_MIN (-PTRDIFF_MAX - 1)
== sys/types.h
#include <stddef.h>
#include <stdint.h>
typedef __PTRDIFF_TYPE__ ssize_t;
typedef unsigned char u_char;
typedef unsigned short u_short;
typedef unsigned int u_int;
typedef unsigned long u_long;
typedef uint8_t u_int8_t;
typedef uint16_t u_int16_t;
typedef uint32_t u_int32_t;
typedef uint64_t u_int64_t;
typedef char *caddr_t;
typedef int64_t off64_t;
#if defined _FILE_OFFSET_BITS && _FILE_OFFSET_BITS == 64 || defined __APPLE__
typedef int64_t off_t;
#else
typedef long off_t;
#endif
#ifdef _WIN32
typedef long long time_t;
typedef long clock_t;
typedef intptr_t pid_t;
typedef unsigned short mode_t, ino_t;
typedef unsigned int dev_t;
#else
typedef long time_t;
typedef int pid_t, key_t;
typedef unsigned int uid_t, gid_t, id_t, useconds_t, socklen_t;
#ifdef __APPLE__
typedef unsigned long clock_t;
typedef unsigned short mode_t;
typedef int dev_t, suseconds_t;
typedef uint64_t ino_t;
#else
typedef long clock_t, suseconds_t;
typedef unsigned int mode_t;
typedef uint64_t dev_t;
typedef unsigned long ino_t;
typedef int clockid_t;
#endif
#endif
== ctype.h errno.h fcntl.h fenv.h inttypes.h malloc.h memory.h stdlib.h string.h sys/stat.h tgmath.h
#include <sys/types.h>
== assert.h
#define assert(condition) ((void)0)
#define static_assert _Static_assert
== complex.h
#define complex _Complex
== locale.h
#include <sys/types.h>
{_opaque("locale_t")}
== math.h
typedef float float_t;
typedef double double_t;
#define HUGE_VAL (__builtin_huge_val())
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
== setjmp.h
// An array, so a parameter of that type is a pointer.
typedef struct __opaque_jmp_buf jmp_buf[1], sigjmp_buf[1];
== signal.h
#include <sys/types.h>
typedef int sig_atomic_t;
{_opaque("sigset_t siginfo_t")}
== stdio.h
#include <sys/types.h>
#include <stdarg.h>
#define SEEK_SET 0
#define SEEK_CUR 1
#define SEEK_END 2
#define EOF (-1)
{_opaque("FILE fpos_t")}
== time.h
#include <sys/types.h>
struct tm;
struct timespec;
== uchar.h
#include <wchar.h>
typedef __CHAR16_TYPE__ char16_t;
typedef __CHAR32_TYPE__ char32_t;
== wchar.h
#include <stdio.h>
#define __need_wint_t
#include <stddef.h>
{_opaque("mbstate_t")}
== wctype.h
#include <wchar.h>
== unistd.h
#include <sys/types.h>
#define SEEK_SET 0
#define SEEK_CUR 1
#define SEEK_END 2
== sys/time.h
#include <time.h>
#include <sys/select.h>
== sys/select.h
#include <sys/types.h>
struct timeval;
{_opaque("fd_set")}
""")
_OF_POSIX = _STANDARD | _headers(f"""
== alloca.h dlfcn.h grp.h poll.h pwd.h strings.h termios.h
#include <sys/types.h>
== sys/file.h sys/ioctl.h sys/mman.h sys/param.h sys/poll.h sys/resource.h sys/uio.h sys/wait.h
#include <sys/types.h>
== arpa/inet.h netdb.h netinet/tcp.h net/if.h sys/un.h
#include <netinet/in.h>
== dirent.h
#include <sys/types.h>
{_opaque("DIR")}
== netinet/in.h
#include <sys/socket.h>
typedef uint16_t in_port_t;
typedef uint32_t in_addr_t;
== pthread.h
#include <time.h>
#ifdef __linux__
typedef unsigned long pthread_t;
#else
typedef struct __opaque_pthread *pthread_t;
#endif
{_opaque("pthread_attr_t pthread_barrier_t pthread_cond_t pthread_condattr_t pthread_key_t")}
{_opaque("pthread_mutex_t pthread_mutexattr_t pthread_once_t pthread_rwlock_t")}
== semaphore.h
#include <sys/types.h>
{_opaque("sem_t")}
== sys/socket.h
#include <sys/select.h>
struct sockaddr;
""")
_OF_WINDOWS = _STANDARD | _headers("""
== direct.h intrin.h io.h process.h
#include <sys/types.h>
== basetsd.h windef.h
#include <windows.h>
== windows.h
#include <sys/types.h>
#include <stdarg.h>
#define WINAPI __stdcall
#define CALLBACK __stdcall
#define APIENTRY __stdcall
#define WINAPIV __cdecl
#define TRUE 1
#define FALSE 0
#define MAX_PATH 260
typedef int BOOL, INT;
typedef char CHAR, *LPSTR;
typedef const char *LPCSTR;
typedef wchar_t WCHAR, *LPWSTR;
typedef const wchar_t *LPCWSTR;
typedef unsigned char BYTE, UCHAR;
typedef short SHORT;
typedef unsigned short WORD, USHORT;
typedef unsigned int UINT;
typedef long LONG, HRESULT;
typedef unsigned long DWORD, ULONG, *LPDWORD;
typedef long long LONGLONG;
typedef unsigned long long ULONGLONG;
typedef intptr_t INT_PTR, LONG_PTR;
typedef uintptr_t UINT_PTR, ULONG_PTR, DWORD_PTR, SIZE_T;
typedef void *HANDLE, *PVOID, *LPVOID;
typedef const void *LPCVOID;
typedef struct HINSTANCE__ *HINSTANCE, *HMODULE;
typedef struct HWND__ *HWND;
== winsock2.h
#include <windows.h>
#include <sys/select.h>
typedef UINT_PTR SOCKET;
== ws2tcpip.h
#include <winsock2.h>
typedef int socklen_t;
""")


def compiler_header(name: str) -> str | None:
    if re.fullmatch(r"[^\W_]+intrin\.h", name):  # plain intrin.h belongs to Windows' C library
        guard = f"_{name.removesuffix('.h').upper()}_H_INCLUDED"
        return _guarded(guard, "#include <stddef.h>\n#include <mm_malloc.h>")
    return _OF_THE_COMPILER.get(name)


def libc_header(name: str, is_windows: bool) -> str | None:
    text = (_OF_WINDOWS if is_windows else _OF_POSIX).get(name)
    return None if text is None else _guarded("__STAND_IN_" + re.sub(r"\W", "_", name.upper()), text)
