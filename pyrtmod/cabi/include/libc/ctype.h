// Stands in for <ctype.h> where it is not installed.
#include <sys/types.h>
