// Stands in for <netdb.h> where it is not installed.
#include <netinet/in.h>
