// Stands in for <errno.h> where it is not installed.
#include <sys/types.h>
