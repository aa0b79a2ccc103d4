// Stands in for <sys/socket.h> where it is not installed.
#ifndef __STAND_IN_SYS_SOCKET_H
#define __STAND_IN_SYS_SOCKET_H

#include <sys/select.h>
struct sockaddr;

#endif
