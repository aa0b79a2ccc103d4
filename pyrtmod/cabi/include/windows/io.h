// Stands in for <io.h> where it is not installed.
#include <sys/types.h>
