// Stands in for <time.h> where it is not installed.
#ifndef __STAND_IN_TIME_H
#define __STAND_IN_TIME_H

#include <sys/types.h>
struct tm;
struct timespec;

#endif
