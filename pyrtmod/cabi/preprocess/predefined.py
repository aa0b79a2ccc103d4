"""The macros that a compiler predefines: gcc 12, or MSVC 2022 for a library that it built."""

from __future__ import annotations

import sys

from pyrtmod.cabi.target import Target, this_target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_ORDER = f"__ORDER_{sys.byteorder.upper()}_ENDIAN__"
_ATOMIC_KINDS = "BOOL CHAR CHAR16_T CHAR32_T WCHAR_T SHORT INT LONG LLONG POINTER".split()
_COMPILER: dict[str, object] = {
    "__STDC__": 1, "__STDC_HOSTED__": 1, "__STDC_VERSION__": "201710L", "__STDC_UTF_16__": 1,
    "__STDC_UTF_32__": 1, "__GNUC__": 12, "__GNUC_MINOR__": 2, "__GNUC_PATCHLEVEL__": 0,
    "__VERSION__": '"12.2.0"', "__GNUC_STDC_INLINE__": 1, "__NO_INLINE__": 1,
    "__FINITE_MATH_ONLY__": 0, "__GCC_IEC_559": 2, "__GCC_IEC_559_COMPLEX": 2, "__CHAR_BIT__": 8,
    "__FLT_RADIX__": 2, "__FLT_EVAL_METHOD__": 0, "__FLT_EVAL_METHOD_TS_18661_3__": 0,
    "__BIGGEST_ALIGNMENT__": 16, "__REGISTER_PREFIX__": "", "__USER_LABEL_PREFIX__": "",
    "__ORDER_LITTLE_ENDIAN__": 1234, "__ORDER_BIG_ENDIAN__": 4321, "__ORDER_PDP_ENDIAN__": 3412,
    "__ATOMIC_RELAXED": 0, "__ATOMIC_CONSUME": 1, "__ATOMIC_ACQUIRE": 2, "__ATOMIC_RELEASE": 3,
    "__ATOMIC_ACQ_REL": 4, "__ATOMIC_SEQ_CST": 5, "__GCC_ATOMIC_TEST_AND_SET_TRUEVAL": 1,
    **{f"__GCC_HAVE_SYNC_COMPARE_AND_SWAP_{size}": 1 for size in (1, 2, 4, 8)},
    **{f"__GCC_ATOMIC_{name}_LOCK_FREE": 2 for name in _ATOMIC_KINDS},
    **dict.fromkeys(("__BYTE_ORDER__", "__FLOAT_WORD_ORDER__"), _ORDER),
    "__SIZEOF_FLOAT__": 4, "__SIZEOF_DOUBLE__": 8, "__PIC__": 2, "__pic__": 2,
}  # fmt: skip
# As -D takes them: a name by itself is defined as 1.
_OF_TARGETS = {
    "linux": "__linux__ __linux linux __unix__ __unix unix __ELF__",
    "darwin": "__APPLE__ __MACH__ __APPLE_CC__ __DYNAMIC__ __LITTLE_ENDIAN__ __USER_LABEL_PREFIX__=_"
    " __ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__=110000 __ENVIRONMENT_OS_VERSION_MIN_REQUIRED__=110000"
    " __has_extension(x)=0 __has_feature(x)=0",  # which Apple's headers ask without a guard
    "win32": "_WIN32 __WIN32 __WIN32__ WIN32 __WINNT __WINNT__ WINNT __MINGW32__ __MSVCRT__"
    " __PIC__ __pic__ _INTEGRAL_MAX_BITS=64 __declspec(x)=__attribute__((x))",
    "win64": "_WIN64 __WIN64 __WIN64__ WIN64 __MINGW64__ __SEH__",
    "x86_64": "__x86_64__ __x86_64 __amd64__ __amd64 __k8__ __k8 __MMX__ __SSE__ __SSE2__"
    " __SSE_MATH__ __SSE2_MATH__ __FXSR__ __GCC_ASM_FLAG_OUTPUTS__"
    " __SIZEOF_FLOAT80__=16 __SIZEOF_FLOAT128__=16",
    "i386": "__i386__ __i386",
    "aarch64": "__aarch64__ __AARCH64EL__ __ARM_64BIT_STATE __ARM_ARCH_ISA_A64 __ARM_ARCH_8A"
    " __ARM_NEON __ARM_PCS_AAPCS64 __ARM_FEATURE_CLZ __ARM_FEATURE_FMA __ARM_FEATURE_UNALIGNED"
    " __ARM_FP16_FORMAT_IEEE __FP_FAST_FMA __FP_FAST_FMAF __FP_FAST_FMAF32 __FP_FAST_FMAF32x"
    " __FP_FAST_FMAF64 __GCC_HAVE_SYNC_COMPARE_AND_SWAP_16 __GCC_ASM_FLAG_OUTPUTS__"
    " __ARM_ARCH=8 __ARM_ARCH_PROFILE=65 __ARM_FP=14",
}
_OF_MSVC = {
    "": "_WIN32 WIN32 _MSC_VER=1940 _MSC_FULL_VER=194033811 _MSC_BUILD _MSC_EXTENSIONS _MT _DLL _INTEGRAL_MAX_BITS=64",
    "x86_64": "_WIN64 _M_X64=100 _M_AMD64=100",
    "i386": "_M_IX86=600",
    "aarch64": "_WIN64 _M_ARM64",
}
# Of gcc's other macros, MSVC keeps those that the built-in headers need, as clang does in its place.
_ONLY_OF_GCC = ("__GNUC", "__VERSION__", "__STDC__", "__GCC_HAVE", "__PIC__", "__pic__", "__SIZEOF_INT128__")

_FLOAT_FACTS = "MANT_DIG DIG DECIMAL_DIG MIN_EXP MAX_EXP MIN_10_EXP MAX_10_EXP".split()
_FLOAT_VALUES = "MAX MIN EPSILON DENORM_MIN".split()
_SINGLE = """24 6 9 (-125) 128 (-37) 38
    3.40282346638528859811704183484516925e+38 1.17549435082228750796873653722224568e-38
    1.19209289550781250000000000000000000e-7 1.40129846432481707092372958328991613e-45"""
_DOUBLE = """53 15 17 (-1021) 1024 (-307) 308
    1.79769313486231570814527423731704357e+308 2.22507385850720138309023271733240406e-308
    2.22044604925031308084726333618164062e-16 4.94065645841246544176568792868221372e-324"""
_EXTENDED = """64 18 21 (-16381) 16384 (-4931) 4932
    1.18973149535723176502126385303097021e+4932 3.36210314311209350626267781732175260e-4932
    1.08420217248550443400745280086994171e-19 3.64519953188247460252840593361941982e-4951"""
_QUADRUPLE = """113 33 36 (-16381) 16384 (-4931) 4932
    1.18973149535723176508575932662800702e+4932 3.36210314311209350626267781732175260e-4932
    1.92592994438723585305597794258492732e-34 6.47517511943802511092443895822764655e-4966"""


def predefined(target: Target | None = None) -> dict[str, str]:
    """Each macro's name, and its definition as `Macro` takes it."""
    target = target or this_target()
    values = dict(_COMPILER)
    for part in (_system_macros, _integer_macros, _float_macros):
        values.update(part(target))
    definitions = {}
    for head, value in values.items():
        name, opening, parameters = head.partition("(")
        if not (target.is_msvc and name.startswith(_ONLY_OF_GCC)):
            definitions[name] = f"{opening}{parameters} {value}"
    return definitions


def _system_macros(target: Target) -> Iterator[tuple[str, object]]:
    of_msvc = f"{_OF_MSVC['']} {_OF_MSVC.get(target.processor, '')}".split()
    for word in of_msvc if target.is_msvc else _words_of_gcc(target):
        name, _, value = word.partition("=")
        yield name, value or 1


def _words_of_gcc(target: Target) -> list[str]:
    words = _OF_TARGETS.get(target.system, "__unix__ __ELF__").split()
    words += _OF_TARGETS.get(target.processor, f"__{target.processor}__").split()
    if target.system == "linux" and not target.is_musl:
        words.append("__gnu_linux__")
    if target.long == 8:
        words += ["__LP64__", "_LP64"]
    if target.processor == "aarch64":
        words += {"linux": ["__CHAR_UNSIGNED__"], "darwin": ["__arm64__", "__arm64"]}.get(target.system, [])
    if target.system == "win32":
        words += _OF_TARGETS["win64"].split() if target.pointer == 8 else ["_X86_"]
        for convention in ("cdecl", "stdcall", "fastcall", "thiscall"):
            words += (f"{prefix}{convention}=__attribute__((__{convention}__))" for prefix in ("_", "__"))
    return words


def _integer_macros(target: Target) -> Iterator[tuple[str, object]]:
    sizes = {"char": 1, "short": 2, "int": 4, "long": target.long, "long long": 8}
    widest = "long" if target.long == 8 else "long long"
    word = widest if target.pointer == 8 else "int"
    exact = {8: "char", 16: "short", 32: "int", 64: widest}
    if target.system == "darwin":
        exact[64] = "long long"
    fastest = "int" if target.is_musl else word
    fast = {**exact, 16: fastest, 32: fastest} if target.system == "linux" else exact
    if target.system == "win32":
        wchar = wint = "unsigned short"
    elif target.system == "linux":
        wchar, wint = "unsigned int" if target.processor == "aarch64" else "int", "unsigned int"
    else:
        wchar = wint = "int"

    signed = {"INTMAX": widest, "INTPTR": word}
    for bits in exact:
        signed |= {f"INT{bits}": exact[bits], f"INT_LEAST{bits}": exact[bits]}
        signed[f"INT_FAST{bits}"] = fast[bits]
    types = {
        **signed, **{f"U{name}": f"unsigned {base}" for name, base in signed.items()},
        "SCHAR": "char", "SHRT": "short", "INT": "int", "LONG": "long", "LONG_LONG": "long long",
        "SIZE": f"unsigned {word}", "PTRDIFF": word, "WCHAR": wchar, "WINT": wint,
        "SIG_ATOMIC": "int", "CHAR16": "unsigned short", "CHAR32": "unsigned int",
    }  # fmt: skip
    for name, spelling in types.items():
        base = spelling.removeprefix("unsigned ")
        is_unsigned, bits = base != spelling, 8 * sizes[base]
        suffix = {"long": "L", "long long": "LL"}.get(base, "")
        if is_unsigned and bits >= 32:
            suffix = f"U{suffix}"
        is_exact = name.removeprefix("U").removeprefix("INT").isdigit()
        if name not in ("SCHAR", "SHRT", "INT", "LONG", "LONG_LONG"):
            yield f"__{name}_TYPE__", _as_gcc_spells(base, is_unsigned)
        if name in ("CHAR16", "CHAR32"):
            continue
        yield f"__{name}_MAX__", f"{2 ** (bits if is_unsigned else bits - 1) - 1:#x}{suffix}"
        if not is_exact and not name.startswith("U"):
            yield f"__{name}_WIDTH__", bits
        if name in ("WCHAR", "WINT", "SIG_ATOMIC"):
            yield f"__{name}_MIN__", f"0{suffix}" if is_unsigned else f"(-__{name}_MAX__ - 1)"
        if is_exact or name.endswith("INTMAX"):
            yield f"__{name}_C(c)", f"c ## {suffix}" if suffix else "c"
        if name in ("SIZE", "PTRDIFF", "WCHAR", "WINT"):
            yield f"__SIZEOF_{name}_T__", sizes[base]
    for base in ("short", "int", "long", "long long"):
        yield f"__SIZEOF_{base.upper().replace(' ', '_')}__", sizes[base]
    yield "__SIZEOF_POINTER__", target.pointer
    if target.pointer == 8:
        yield "__SIZEOF_INT128__", 16


def _as_gcc_spells(base: str, is_unsigned: bool) -> str:
    if base == "char":
        return "unsigned char" if is_unsigned else "signed char"
    kind = "unsigned int" if is_unsigned else "int"
    return kind if base == "int" else f"{base} {kind}"


def _float_macros(target: Target) -> Iterator[tuple[str, object]]:
    widest = _EXTENDED if target.processor in ("x86_64", "i386") else _QUADRUPLE
    formats = {
        "FLT": (_SINGLE, "{}F"),
        "DBL": (_DOUBLE, "((double){}L)"),
        "LDBL": (_DOUBLE if target.long_double == 8 else widest, "{}L"),
        "FLT32": (_SINGLE, "{}F32"),
        "FLT64": (_DOUBLE, "{}F64"),
        "FLT128": (_QUADRUPLE, "{}F128"),
        "FLT32X": (_DOUBLE, "{}F32x"),
        "FLT64X": (widest, "{}F64x"),
    }
    for name, (row, literal) in formats.items():
        for fact, value in zip(_FLOAT_FACTS + _FLOAT_VALUES, row.split(), strict=True):
            yield f"__{name}_{fact}__", literal.format(value) if fact in _FLOAT_VALUES else value
            if (name, fact) == ("LDBL", "DECIMAL_DIG"):
                yield "__DECIMAL_DIG__", value
        for fact in ("DENORM", "INFINITY", "QUIET_NAN"):
            yield f"__{name}_HAS_{fact}__", 1
    yield "__SIZEOF_LONG_DOUBLE__", target.long_double
