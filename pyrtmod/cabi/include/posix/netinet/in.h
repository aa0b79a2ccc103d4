// Stands in for <netinet/in.h> where it is not installed.
#ifndef __STAND_IN_NETINET_IN_H
#define __STAND_IN_NETINET_IN_H

#include <sys/socket.h>
typedef uint16_t in_port_t;
typedef uint32_t in_addr_t;

#endif
