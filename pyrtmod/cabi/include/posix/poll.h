// Stands in for <poll.h> where it is not installed.
#include <sys/types.h>
