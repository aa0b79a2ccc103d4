// <stdint.h>, as a compiler provides it.
#include_next <stdint.h>
