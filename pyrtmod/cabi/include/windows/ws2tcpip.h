// Stands in for <ws2tcpip.h> where it is not installed.
#ifndef __STAND_IN_WS2TCPIP_H
#define __STAND_IN_WS2TCPIP_H

#include <winsock2.h>
typedef int socklen_t;

#endif
