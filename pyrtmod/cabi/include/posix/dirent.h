// Stands in for <dirent.h> where it is not installed.
#ifndef __STAND_IN_DIRENT_H
#define __STAND_IN_DIRENT_H

#include <sys/types.h>
typedef struct __opaque_DIR DIR;

#endif
