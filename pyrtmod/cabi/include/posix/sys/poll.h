// Stands in for <sys/poll.h> where it is not installed.
#include <sys/types.h>
