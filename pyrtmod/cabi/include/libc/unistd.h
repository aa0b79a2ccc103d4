// Stands in for <unistd.h> where it is not installed.
#ifndef __STAND_IN_UNISTD_H
#define __STAND_IN_UNISTD_H

#include <sys/types.h>
#define SEEK_SET 0
#define SEEK_CUR 1
#define SEEK_END 2

#endif
