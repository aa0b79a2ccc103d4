// Stands in for <winsock2.h> where it is not installed.
#ifndef __STAND_IN_WINSOCK2_H
#define __STAND_IN_WINSOCK2_H

#include <windows.h>
#include <sys/select.h>
typedef UINT_PTR SOCKET;

#endif
