// <stddef.h>, as a compiler provides it.
#if defined __MINGW32__ && __has_include_next(<stddef.h>)
#include_next <stddef.h>
#endif
// A C library asks for single definitions with __need_size_t and its like. Those that define a
// type themselves, as mingw's and macOS's do, say so with a macro.
#if !defined __need_size_t && !defined __need_ptrdiff_t && !defined __need_wchar_t \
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
#define NULL ((void *)0)
#undef __need_NULL
#endif

#if defined __need_ptrdiff_t && !defined _PTRDIFF_T && !defined _PTRDIFF_T_DEFINED
#define _PTRDIFF_T
#define _PTRDIFF_T_DEFINED
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#endif
#undef __need_ptrdiff_t

#if defined __need_size_t && !defined _SIZE_T && !defined _SIZE_T_DEFINED
#define _SIZE_T
#define _SIZE_T_DEFINED
typedef __SIZE_TYPE__ size_t;
#endif
#undef __need_size_t

#if defined __need_wchar_t && !defined _WCHAR_T && !defined _WCHAR_T_DEFINED
#define _WCHAR_T
#define _WCHAR_T_DEFINED
typedef __WCHAR_TYPE__ wchar_t;
#endif
#undef __need_wchar_t

#if defined __need_wint_t && !defined _WINT_T && !defined _WINT_T_DEFINED
#define _WINT_T
#define _WINT_T_DEFINED
typedef __WINT_TYPE__ wint_t;
#endif
#undef __need_wint_t
