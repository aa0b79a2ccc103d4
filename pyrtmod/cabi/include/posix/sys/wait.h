// Stands in for <sys/wait.h> where it is not installed.
#include <sys/types.h>
