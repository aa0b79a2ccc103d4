// Stands in for <semaphore.h> where it is not installed.
#ifndef __STAND_IN_SEMAPHORE_H
#define __STAND_IN_SEMAPHORE_H

#include <sys/types.h>
typedef struct __opaque_sem_t sem_t;

#endif
