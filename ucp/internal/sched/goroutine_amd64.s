#include "textflag.h"

// func getGoroutineID() uint64
TEXT ·getGoroutineID(SB), NOSPLIT, $0-8
	MOVQ (TLS), AX
	MOVQ AX, ret+0(FP)
	RET
