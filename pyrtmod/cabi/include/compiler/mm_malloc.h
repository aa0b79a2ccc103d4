// <mm_malloc.h>, as a compiler provides it.
#include <stdlib.h>
