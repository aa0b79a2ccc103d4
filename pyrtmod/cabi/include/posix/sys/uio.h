// Stands in for <sys/uio.h> where it is not installed.
#include <sys/types.h>
