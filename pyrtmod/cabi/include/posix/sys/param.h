// Stands in for <sys/param.h> where it is not installed.
#include <sys/types.h>
