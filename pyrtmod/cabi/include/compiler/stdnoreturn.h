// <stdnoreturn.h>, as a compiler provides it.
#ifndef _STDNORETURN_H
#define _STDNORETURN_H

#define noreturn _Noreturn

#endif
