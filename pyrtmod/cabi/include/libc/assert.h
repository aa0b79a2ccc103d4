// Stands in for <assert.h> where it is not installed.
#ifndef __STAND_IN_ASSERT_H
#define __STAND_IN_ASSERT_H

#define assert(condition) ((void)0)
#define static_assert _Static_assert

#endif
