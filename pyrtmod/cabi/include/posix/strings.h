// Stands in for <strings.h> where it is not installed.
#include <sys/types.h>
