#include_next <stdint.h>
