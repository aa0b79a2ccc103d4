#ifndef __STAND_IN_SYS_SOCKET_H
#define __STAND_IN_SYS_SOCKET_H
#include <sys/select.h>
struct sockaddr;
#endif
