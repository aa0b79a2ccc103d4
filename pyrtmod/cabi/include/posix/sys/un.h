// Stands in for <sys/un.h> where it is not installed.
#include <netinet/in.h>
