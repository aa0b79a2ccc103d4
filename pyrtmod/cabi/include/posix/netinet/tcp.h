// Stands in for <netinet/tcp.h> where it is not installed.
#include <netinet/in.h>
