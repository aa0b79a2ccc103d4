// Stands in for <sys/select.h> where it is not installed.
#ifndef __STAND_IN_SYS_SELECT_H
#define __STAND_IN_SYS_SELECT_H

#include <sys/types.h>
struct timeval;
typedef struct __opaque_fd_set fd_set;

#endif
