// Stands in for <process.h> where it is not installed.
#include <sys/types.h>
