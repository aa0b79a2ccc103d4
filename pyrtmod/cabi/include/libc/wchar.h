// Stands in for <wchar.h> where it is not installed.
#ifndef __STAND_IN_WCHAR_H
#define __STAND_IN_WCHAR_H

#include <stdio.h>
#define __need_wint_t
#include <stddef.h>
typedef struct __opaque_mbstate_t mbstate_t;

#endif
