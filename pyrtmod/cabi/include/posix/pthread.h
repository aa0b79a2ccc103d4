// Stands in for <pthread.h> where it is not installed.
#ifndef __STAND_IN_PTHREAD_H
#define __STAND_IN_PTHREAD_H

#include <time.h>
#ifdef __linux__
typedef unsigned long pthread_t;
#else
typedef struct __opaque_pthread *pthread_t;
#endif
typedef struct __opaque_pthread_attr_t pthread_attr_t;
typedef struct __opaque_pthread_barrier_t pthread_barrier_t;
typedef struct __opaque_pthread_cond_t pthread_cond_t;
typedef struct __opaque_pthread_condattr_t pthread_condattr_t;
typedef struct __opaque_pthread_key_t pthread_key_t;
typedef struct __opaque_pthread_mutex_t pthread_mutex_t;
typedef struct __opaque_pthread_mutexattr_t pthread_mutexattr_t;
typedef struct __opaque_pthread_once_t pthread_once_t;
typedef struct __opaque_pthread_rwlock_t pthread_rwlock_t;

#endif
