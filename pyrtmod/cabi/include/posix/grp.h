// Stands in for <grp.h> where it is not installed.
#include <sys/types.h>
