"""What gcc 12 answers to `__has_attribute` and its like, so that headers take the same branches."""

from collections.abc import Container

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
