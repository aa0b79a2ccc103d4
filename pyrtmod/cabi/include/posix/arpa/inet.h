// Stands in for <arpa/inet.h> where it is not installed.
#include <netinet/in.h>
