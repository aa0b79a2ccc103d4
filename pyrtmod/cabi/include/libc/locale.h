// Stands in for <locale.h> where it is not installed.
#ifndef __STAND_IN_LOCALE_H
#define __STAND_IN_LOCALE_H

#include <sys/types.h>
typedef struct __opaque_locale_t locale_t;

#endif
