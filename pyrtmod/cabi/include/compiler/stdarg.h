// <stdarg.h>, as a compiler provides it.
#if defined __MINGW32__ && __has_include_next(<stdarg.h>)
#include_next <stdarg.h>
#endif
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
