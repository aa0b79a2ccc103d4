// Stands in for <net/if.h> where it is not installed.
#include <netinet/in.h>
