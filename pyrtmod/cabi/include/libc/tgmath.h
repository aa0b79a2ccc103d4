// Stands in for <tgmath.h> where it is not installed.
#include <sys/types.h>
